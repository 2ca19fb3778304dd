#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/build/on_device/padded_lists.h"
#include "engine/build/program.h"
#include "engine/run/runner.h"
#include "onnx/import.h"
#include "tiercel/engine.h"

namespace tiercel::detail {

class Probe;

/// The model compiled under some facts about its inputs. Nearly every model has one variant, which needs no facts.
struct Variant {
  std::vector<TensorInfo> inputs;
  std::vector<TensorInfo> outputs;
  /// Where this is not empty the program is empty, or is the probe's.
  std::vector<onnx::Need> needs;
  Program program;
  std::size_t size_count = 0;
  /// Finds the one fact that `needs` come down to, where there is one.
  std::shared_ptr<Probe> probe;
  /// As in `PaddedLists`, where the program is made from one. Otherwise all are empty.
  std::vector<int> counts;
  std::vector<Shape> real_shapes;
  std::vector<Room> rooms;

  /// An output's shape as the caller sees it. The program may write more.
  [[nodiscard]] const Shape& output_shape(std::size_t position) const {
    return counts.empty() ? program.output(position).shape : real_shapes[position];
  }

  /// The sizes that these input shapes give. Shapes that break a requirement, or disagree, are an error.
  [[nodiscard]] Sizes sizes_for(std::span<const Dims> shapes) const;
  /// An output's shape before the run, with -1 for each dimension that depends on data.
  [[nodiscard]] Dims predict_output(std::size_t position, const Sizes& sizes) const;
  /// The most bytes that the profiles allow in an input or output, or zero where they set no limit.
  [[nodiscard]] std::size_t largest_bytes(const ir::Type& type) const;
  [[nodiscard]] bool depends_on_data(const Expr& dim) const;
};

/// Sets the size of each room to what is `wanted` for it, or to its first where that is empty, but within its bound.
void fit_rooms(std::span<const Room> rooms, std::span<const std::int64_t> wanted, Sizes& sizes);

/// Checks a shape against a tensor's rank, its fixed dimensions and its profile.
void check_shape(const TensorInfo& info, const Dims& shape);

/// For an input's dynamic dimension: the number of its size, and what that is multiplied by.
std::pair<int, std::int64_t> size_behind(const Expr& dim);

/// "input 'x'".
std::string label(const TensorInfo& info);

}  // namespace tiercel::detail
