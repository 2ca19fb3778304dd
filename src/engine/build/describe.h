#pragma once

#include <string>

#include "engine/build/model.h"

namespace tiercel::detail {

/// The JSON of `Engine::describe`.
std::string describe(const Model& model);

}  // namespace tiercel::detail
