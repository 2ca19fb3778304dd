find_package(nlohmann_json REQUIRED)
find_program(FLATC flatc REQUIRED)
find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)

tiercel_module(engine tiercel_device tiercel_onnx tiercel_cpu)
target_link_libraries(tiercel_engine PRIVATE nlohmann_json::nlohmann_json)
target_include_directories(tiercel_engine SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR} ${XXHASH_INCLUDE_DIR})
if(TIERCEL_WITH_CUDA)
  target_link_libraries(tiercel_engine PUBLIC tiercel_cuda)
  set_source_files_properties(build/backends.cpp PROPERTIES COMPILE_DEFINITIONS TIERCEL_WITH_CUDA)
endif()

foreach(schema file/engine_file file/stored_plan plugins/stored_plugins)
  cmake_path(GET schema FILENAME name)
  add_custom_command(
    OUTPUT ${name}_generated.h
    COMMAND ${FLATC} --cpp ${CMAKE_CURRENT_SOURCE_DIR}/${schema}.fbs
    DEPENDS ${schema}.fbs)
  target_sources(tiercel_engine PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/${name}_generated.h)
endforeach()

set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS file/stored_plan.fbs)
file(SHA256 ${CMAKE_CURRENT_SOURCE_DIR}/file/stored_plan.fbs schema_hash)
string(SUBSTRING ${schema_hash} 0 8 schema_hash)
set_source_files_properties(file/stored_plan.cpp PROPERTIES COMPILE_DEFINITIONS TIERCEL_PLAN_SCHEMA_HASH="${schema_hash}")
set_source_files_properties(build/engine.cpp PROPERTIES COMPILE_DEFINITIONS TIERCEL_VERSION="${PROJECT_VERSION}")
