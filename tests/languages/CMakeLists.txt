# The C interface's own sources are compiled in, under AddressSanitizer, which also watches all that the library
# allocates. test_c.py gives the program its models.
enable_language(C)
find_package(nlohmann_json REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/capi/*.cpp)
add_executable(capi_tests c_api_test.c ${sources})
target_include_directories(capi_tests PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(capi_tests PRIVATE tiercel::core fmt::fmt nlohmann_json::nlohmann_json Threads::Threads)
target_compile_options(capi_tests PRIVATE -O0 -g1 -fsanitize=address $<$<COMPILE_LANGUAGE:C>:-pedantic-errors>)
target_link_options(capi_tests PRIVATE -fsanitize=address)
set_source_files_properties(c_api_test.c PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
set_target_properties(capi_tests PROPERTIES
  C_STANDARD 11 C_EXTENSIONS OFF UNITY_BUILD_BATCH_SIZE 0 RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
