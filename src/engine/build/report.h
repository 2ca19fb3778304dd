#pragma once

#include <nlohmann/json.hpp>
#include <string>

#include "engine/build/model.h"

namespace tiercel::detail {

using Json = nlohmann::ordered_json;

/// A model's names need not be valid UTF-8.
inline std::string to_text(const Json& json) { return json.dump(2, ' ', false, Json::error_handler_t::replace); }

/// Of the reports that docs/reports.md describes. It changes when a key goes or changes its meaning, not when one
/// comes.
constexpr int kReportSchema = 1;

/// What every report says of the engine, and of one of its kernels.
inline Json report_on(const Model& model) {
  return {{"schema", kReportSchema},
          {"model", model.portable().name},
          {"device", to_string(model.target().device())},
          {"precision", to_string(model.portable().precision)}};
}

inline Json report_on(const plan::StepInfo& step, std::size_t segment) {
  return {{"name", step.name()},
          {"segment", segment},
          {"kind", step.kind},
          {"tactic", step.tactic},
          {"shape", to_string(step.shape)},
          {"dtype", to_string(step.dtype)},
          {"nodes", step.origins}};
}

}  // namespace tiercel::detail
