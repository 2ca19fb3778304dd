find_package(nlohmann_json REQUIRED)

tiercel_module(capi fmt::fmt nlohmann_json::nlohmann_json)
