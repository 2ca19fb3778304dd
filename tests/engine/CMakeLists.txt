tiercel_tests(engine tiercel_diagnostics)
target_compile_options(engine_tests PRIVATE -O0)
