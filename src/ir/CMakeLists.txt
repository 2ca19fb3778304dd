tiercel_module(ir tiercel_core)
