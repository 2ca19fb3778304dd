#pragma once

#include <cstddef>
#include <map>
#include <span>
#include <string>
#include <vector>

namespace tiercel::detail {

/// By the name of each input and output of an ONNX model, its axes' `dim_param`s. An axis without one has "".
std::map<std::string, std::vector<std::string>> dimension_names_of(std::span<const std::byte> model);

}  // namespace tiercel::detail
