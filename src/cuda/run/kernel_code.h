#pragma once

#include <optional>
#include <string_view>

/// What can be read from a plugin's code without a driver.
namespace tiercel::cuda {

/// False for PTX, a cubin or a fat binary, which the driver loads as they are.
bool is_cuda_source(std::string_view code);

/// How many parameters a kernel in PTX or a cubin has. Nothing where it has none or that cannot be read, as in a fat
/// binary.
std::optional<std::size_t> count_parameters(std::string_view code, std::string_view entry);

}  // namespace tiercel::cuda
