add_executable(bench_calls calls.cpp)
target_link_libraries(bench_calls PRIVATE tiercel::core)
set_target_properties(bench_calls PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
