tiercel_module(plugin tiercel_ir)
set_source_files_properties(builtins/warp.cpp PROPERTIES COMPILE_OPTIONS -ffp-contract=off)
