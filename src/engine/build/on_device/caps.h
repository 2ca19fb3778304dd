#pragma once

#include <map>
#include <string>

#include "onnx/import.h"

namespace tiercel::detail {

/// The user's caps by the number of their size. A name that gives no size is an error.
std::map<int, std::int64_t> caps_by_size(const onnx::ImportedModel& model,
                                         const std::map<std::string, std::int64_t>& caps);

}  // namespace tiercel::detail
