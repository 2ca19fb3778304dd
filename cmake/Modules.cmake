# With CMAKE_UNITY_BUILD, compiles each folder of a target as one unit. Headers are most of what the compiler and
# clang-tidy read, so that is several times as quick from nothing. Private names must differ within a folder.
function(tiercel_unite_folders target)
  get_target_property(sources ${target} SOURCES)
  foreach(source ${sources})
    cmake_path(ABSOLUTE_PATH source)
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(GET folder FILENAME name)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${name})
  endforeach()
  set_target_properties(${target} PROPERTIES UNITY_BUILD_MODE GROUP)
endfunction()

# tiercel_module(NAME [LIBRARY...]) makes the static library tiercel_NAME from every source below the calling folder.
function(tiercel_module name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
  add_library(tiercel_${name} STATIC ${sources})
  target_include_directories(tiercel_${name} PUBLIC ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(tiercel_${name} PUBLIC ${ARGN})
  tiercel_unite_folders(tiercel_${name})
  # In a unity build, GCC takes each source for a header.
  target_compile_options(tiercel_${name} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
endfunction()

# tiercel_tests(NAME [LIBRARY...]) makes the program NAME_tests from every source in the calling folder.
# Where `test_shards` is set, CTest runs it in that many parts.
function(tiercel_tests name)
  file(GLOB sources CONFIGURE_DEPENDS *.cpp)
  add_executable(${name}_tests ${sources})
  target_include_directories(${name}_tests PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(${name}_tests PRIVATE tiercel_test_main ${ARGN})
  set_target_properties(${name}_tests PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
  tiercel_unite_folders(${name}_tests)
  if(NOT test_shards)
    add_test(NAME ${name} COMMAND ${name}_tests)
    return()
  endif()
  math(EXPR last "${test_shards} - 1")
  foreach(shard RANGE ${last})
    add_test(NAME ${name}_${shard} COMMAND ${name}_tests)
    set_tests_properties(${name}_${shard} PROPERTIES
      ENVIRONMENT "GTEST_TOTAL_SHARDS=${test_shards};GTEST_SHARD_INDEX=${shard}")
  endforeach()
endfunction()

# Adds each of the named folders that has a CMakeLists.txt.
function(tiercel_add_folders)
  foreach(folder ${ARGN})
    file(GLOB present CONFIGURE_DEPENDS ${folder}/CMakeLists.txt)
    if(present)
      add_subdirectory(${folder})
    endif()
  endforeach()
endfunction()
