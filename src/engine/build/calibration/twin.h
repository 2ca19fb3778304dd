#pragma once

#include <functional>
#include <map>
#include <memory>

#include "engine/build/model.h"

namespace tiercel::detail {

/// A model compiled once more, for the host, that knows what another back end makes of each of its segments.
class Twin {
 public:
  /// `source` is a segment as imported, and `planned` is the other back end's optimised form of it.
  using Compile = std::function<std::unique_ptr<plan::Executable>(const ir::Graph& source, const ir::Graph& planned,
                                                                  const plan::CompileOptions&)>;

  /// `portable` must hold its external files, and `other` must outlive the twin.
  /// It has the segments that an engine for `device` has.
  Twin(const Portable& portable, const plan::Backend& other, const Compile& compile,
       DeviceKind device = DeviceKind::cpu);

  [[nodiscard]] const std::shared_ptr<Model>& model() const { return model_; }
  [[nodiscard]] Outputs infer(const Inputs& inputs) const;

  struct Segment {
    ir::Graph planned;
    plan::CompileOptions options;
  };
  /// For one of the model's executables.
  [[nodiscard]] const Segment& segment(const plan::Executable& executable) const { return segments_->at(&executable); }

  using Segments = std::map<const plan::Executable*, Segment>;

 private:
  std::shared_ptr<Segments> segments_ = std::make_shared<Segments>();
  std::shared_ptr<Model> model_;
};

/// Copies on the host, which a plugin that works in place may change.
Inputs copies_of(const Inputs& inputs);

/// By id. The ids of dead values have null.
std::vector<const ir::Value*> values_of(const ir::Graph& graph);

}  // namespace tiercel::detail
