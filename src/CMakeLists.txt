tiercel_add_folders(core device ir plugin onnx quantize passes plan cpu)
if(TIERCEL_WITH_CUDA)
  tiercel_add_folders(cuda)
endif()
tiercel_add_folders(engine diagnostics capi)

set(exports ${CMAKE_CURRENT_BINARY_DIR}/exports.map)
configure_file(exports.map.in ${exports} @ONLY)

# tiercel_shared_library(TARGET FILE_NAME EXPORT_NAME) makes a library that exports only the public interface.
function(tiercel_shared_library target file_name export_name)
  add_library(${target} SHARED)
  add_library(tiercel::${export_name} ALIAS ${target})
  # The headers need C++17. A program that names no standard gets C++20, and so the coroutines.
  target_compile_features(${target} INTERFACE $<IF:$<BOOL:$<TARGET_PROPERTY:CXX_STANDARD>>,cxx_std_17,cxx_std_20>)
  target_include_directories(${target} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
  target_link_options(${target} PRIVATE LINKER:--no-undefined LINKER:--version-script=${exports})
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${file_name} EXPORT_NAME ${export_name} SOVERSION ${TIERCEL_ABI}
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib LINK_DEPENDS ${exports} INSTALL_RPATH $ORIGIN)
endfunction()

# The compiler and the runtime. Nothing calls their public functions from inside, so those archives are linked whole.
tiercel_shared_library(tiercel_core_library tiercel_core core)
foreach(module core device plugin engine diagnostics capi)
  target_sources(tiercel_core_library PRIVATE $<TARGET_OBJECTS:tiercel_${module}>)
endforeach()
target_link_libraries(tiercel_core_library PRIVATE tiercel_engine)

add_subdirectory(vision)

# Both under one name, so that -ltiercel and dlopen find everything. It is an ELF filter: it lists their functions for
# the linker, and the loader takes each from the library that defines it. They are listed in the order in which they
# load, since glibc can abort in dlopen where libraries with thread-local data change places.
tiercel_shared_library(tiercel tiercel tiercel)
add_custom_command(
  OUTPUT filter.cpp
  COMMAND ${CMAKE_COMMAND} -D NM=${CMAKE_NM} -D OUTPUT=filter.cpp
    -D "LIBRARIES=$<TARGET_FILE:tiercel_core_library>;$<TARGET_FILE:tiercel_vision>"
    -P ${PROJECT_SOURCE_DIR}/cmake/WriteFilter.cmake
  DEPENDS tiercel_core_library tiercel_vision ${PROJECT_SOURCE_DIR}/cmake/WriteFilter.cmake
  VERBATIM)
target_sources(tiercel PRIVATE filter.cpp)
target_link_libraries(tiercel PUBLIC tiercel_core_library tiercel_vision)
target_link_options(tiercel PRIVATE LINKER:--no-as-needed
  LINKER:--auxiliary=$<TARGET_SONAME_FILE_NAME:tiercel_vision>,--auxiliary=$<TARGET_SONAME_FILE_NAME:tiercel_core_library>)

tiercel_add_folders(cli)
