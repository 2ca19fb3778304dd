find_package(nlohmann_json REQUIRED)

tiercel_module(quantize tiercel_onnx)
target_link_libraries(tiercel_quantize PRIVATE nlohmann_json::nlohmann_json)
