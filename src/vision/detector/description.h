#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "vision/models.h"

namespace tiercel::vision {

/// What a detector's file shows of it, with what its user has added.
struct Description {
  Description(const Network& network, const DetectorOptions& options);

  /// A number or a list of them from the metadata. Empty where there is no such entry.
  [[nodiscard]] std::vector<double> numbers(const std::string& key) const;
  /// Empty where there is no such entry.
  [[nodiscard]] std::string text(const std::string& key) const;
  /// The image input's shape for a network of this size.
  [[nodiscard]] Dims image_shape(Size of) const;

  std::map<std::string, std::string> metadata;
  std::vector<TensorInfo> inputs, outputs;
  TensorInfo image;
  std::size_t row_axis = 0;
  std::optional<Size> size;        ///< The network's, unless it follows each picture.
  std::vector<std::string> names;  ///< By class. It may be empty.
};

}  // namespace tiercel::vision
