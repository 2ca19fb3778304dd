find_package(nlohmann_json REQUIRED)
find_program(FLATC flatc REQUIRED)
find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)

tiercel_module(engine tiercel_device tiercel_onnx tiercel_quantize tiercel_cpu)
target_link_libraries(tiercel_engine PRIVATE nlohmann_json::nlohmann_json)
target_include_directories(tiercel_engine SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR} ${XXHASH_INCLUDE_DIR})
if(TIERCEL_WITH_CUDA)
  target_link_libraries(tiercel_engine PUBLIC tiercel_cuda)
  set_source_files_properties(build/backends.cpp PROPERTIES COMPILE_DEFINITIONS TIERCEL_WITH_CUDA)
endif()

# Every weight goes through their loops at load, and GCC vectorises those only at -O3.
set_source_files_properties(file/recipes/conversion.cpp file/recipes/transpose.cpp
  PROPERTIES COMPILE_OPTIONS "$<$<NOT:$<CONFIG:Debug>>:-O3>")

foreach(schema file/engine_file file/stored_plan plugins/stored_plugins)
  cmake_path(GET schema FILENAME name)
  add_custom_command(
    OUTPUT ${name}_generated.h
    COMMAND ${FLATC} --cpp ${CMAKE_CURRENT_SOURCE_DIR}/${schema}.fbs
    DEPENDS ${schema}.fbs)
  target_sources(tiercel_engine PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/${name}_generated.h)
endforeach()

# The digest has a source file to itself, so that an edit elsewhere costs next to nothing here.
set(source_root ${PROJECT_SOURCE_DIR}/src)
set(patterns core/* ir/* plugin/* onnx/* passes/* plan/* cuda/* engine/build/* engine/plugins/*
  engine/file/engine_file.* engine/file/recipes/* engine/file/stored_plan.*)
list(TRANSFORM patterns PREPEND ${source_root}/)
file(GLOB_RECURSE deciders CONFIGURE_DEPENDS RELATIVE ${source_root} ${patterns})
list(JOIN deciders "\n" lines)
file(CONFIGURE OUTPUT plan_sources.txt CONTENT "${lines}\n")
list(TRANSFORM deciders PREPEND ${source_root}/)
set(digest_script ${PROJECT_SOURCE_DIR}/cmake/PlanDigest.cmake)
add_custom_command(
  OUTPUT plan_digest.cpp
  COMMAND ${CMAKE_COMMAND} -DROOT=${source_root} -DLIST=plan_sources.txt -DOUTPUT=plan_digest.cpp -P ${digest_script}
  DEPENDS ${deciders} ${digest_script} ${CMAKE_CURRENT_BINARY_DIR}/plan_sources.txt)
target_sources(tiercel_engine PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/plan_digest.cpp)

set_source_files_properties(build/engine.cpp PROPERTIES COMPILE_DEFINITIONS TIERCEL_VERSION="${PROJECT_VERSION}")
