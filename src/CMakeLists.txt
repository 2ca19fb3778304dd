tiercel_add_folders(core device ir plugin onnx passes plan cpu)
if(TIERCEL_WITH_CUDA)
  tiercel_add_folders(cuda)
endif()
tiercel_add_folders(engine diagnostics)

# The one shared library. Nothing calls its public functions from inside, so their archives are linked whole.
add_library(tiercel SHARED)
add_library(tiercel::tiercel ALIAS tiercel)
foreach(module core device plugin engine diagnostics)
  target_sources(tiercel PRIVATE $<TARGET_OBJECTS:tiercel_${module}>)
endforeach()
target_link_libraries(tiercel PRIVATE tiercel_engine)
target_compile_features(tiercel PUBLIC cxx_std_20)
target_include_directories(tiercel PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_options(tiercel PRIVATE LINKER:--no-undefined LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(tiercel PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib
  LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)

tiercel_add_folders(vision cli)
