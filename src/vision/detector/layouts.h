#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "vision/detector/description.h"
#include "vision/detector/nodes.h"

namespace tiercel::vision {

/// A model's answer as matrices with a row for each box.
struct Candidates {
  std::string boxes;  ///< Left, top, right and bottom.
  std::string scores;
  std::string classes;
  std::vector<std::string> sources;  ///< The model's outputs that they come from.
  std::string count;                 ///< An output that says how many rows are real, if there is one.
};

/// How well a model's outputs suit a layout. A user may name one that is `possible`.
enum class Suits : std::uint8_t { no, possible, likely };

/// How one family of detectors gives its answer, and what its own pipeline does around it.
struct Layout {
  std::string_view name;
  std::string_view form;  ///< Its outputs, for messages.
  Suits (*suits)(const Description& model);
  Candidates (*decode)(Nodes& nodes, const Description& model, int most);
  std::optional<Preprocess> preprocess;
  float threshold = 0.25F;
  std::optional<float> iou;    ///< Set where the boxes still need suppressing.
  bool is_normalised = false;  ///< Whether coordinates run from 0 to 1, and not in pixels.
};

/// The layout that `name` or the metadata says, or else the only likely one. All else is an error that lists choices.
const Layout& choose_layout(const Description& model, const std::string& name);
/// The family's own, where the file or the user has made the family certain.
Preprocess choose_preprocess(const Description& model, const Layout& layout, const DetectorOptions& options);

}  // namespace tiercel::vision
