#pragma once

#include <span>
#include <vector>

#include "engine/file/portable.h"
#include "onnx/import.h"
#include "plan/backend.h"

namespace tiercel::detail {

/// Whether the inputs' shapes decide every size, and the graph runs in one piece. Only then are there tuning points.
bool takes_tuning_points(const onnx::ImportedModel& model);

/// The sizes of each of `tuned_shapes`. A shape that does not suit the model is an error.
std::vector<Dims> sizes_of(const onnx::ImportedModel& model, std::span<const InputShapes> tuned_shapes);

/// An exact point for each of `exact`. Where profiles bound every size, there is one for `opt` too, and a ladder of
/// points from there toward `min` and `max`.
std::vector<plan::TuningPoint> tuning_points(const onnx::ImportedModel& model, std::span<const Dims> exact);

}  // namespace tiercel::detail
