#pragma once

#include <deque>
#include <stdexcept>
#include <string>
#include <unordered_map>
#include <vector>

#include "ir/builder.h"
#include "onnx/lang/facts.h"

namespace tiercel::onnx {

/// Thrown where the graph's structure depends on something that is known only at run time. It names that thing.
class Undecided : public std::runtime_error {
 public:
  Undecided(const std::string& what, std::vector<const ir::Value*> values, Shape expressions = {})
      : std::runtime_error(what), values(std::move(values)), expressions(std::move(expressions)) {}
  Undecided(const std::string& what, ir::Value* question)
      : std::runtime_error(what), values{question}, question(question) {}

  std::vector<const ir::Value*> values;
  Shape expressions;
  /// A tensor outside any branch or loop, whose value would take the import further.
  ir::Value* question = nullptr;
};

/// What is known about a run-time size when it is made.
struct SizeInfo {
  std::int64_t lower = 0;
  std::int64_t upper = Expr::kUnbounded;
  Expr typical;  ///< In terms of earlier sizes.
  /// The values that decide it. Empty for a dimension of an input.
  std::vector<const ir::Value*> sources;
  /// Of the model's node that made it, and of that node's outputs.
  std::vector<std::string> names;
};

/// The model's whole graph, a branch or a loop's body. All are built in one flat graph, so that constants and symbolic
/// values are seen across them, and each is copied out when it is complete.
struct Region {
  ir::Builder builder;  ///< Its own, so that it shares no node with a region that may not run.
  int first_value;      ///< Values with lower ids lie outside.
  int first_size;
  std::vector<ir::Value*> inputs;
  std::vector<ir::Value*> outputs;
  /// Control nodes. They are kept even if no value of theirs is used, since they may define sizes.
  std::vector<const ir::Node*> controls;
  std::vector<ir::Requirement> requirements;
  /// By value id, the sizes that were bound to it.
  std::unordered_map<int, Expr> bound;
  /// As given to `note_list`.
  std::unordered_map<const ir::Node*, int> list_sizes;
};

/// The state of one import: the graph, its sizes, and what is known about its values.
class ImportContext {
 public:
  /// As in `ImportOptions`.
  explicit ImportContext(bool assumes_equal_sizes, std::int64_t most_recurrent_weights = Expr::kUnbounded);
  ImportContext(const ImportContext&) = delete;
  ImportContext& operator=(const ImportContext&) = delete;
  ImportContext(ImportContext&&) = delete;
  ImportContext& operator=(ImportContext&&) = delete;
  ~ImportContext() = default;

  ir::Builder& builder() { return regions_.back().builder; }
  Facts& facts() { return facts_; }

  [[nodiscard]] std::int64_t most_recurrent_weights() const { return most_recurrent_weights_; }
  [[nodiscard]] bool is_in_branch_or_loop() const { return regions_.size() > 1; }

  ir::Value* add_input(DType dtype, Shape shape);
  std::vector<ir::Value*> add_control(ir::Op op, std::vector<ir::Value*> operands);

  Expr new_size(SizeInfo info);
  /// A size that takes the value of an int64 scalar.
  Expr bind_size(ir::Value* value, std::int64_t lower, std::int64_t upper, const Expr& typical);
  /// Says that all which an NMS node keeps goes into one list, whose length is this size, and nowhere else.
  /// The node then stops early if only the start of that list turns out to be used.
  void note_list(const ir::Node* nms, int size) { regions_.back().list_sizes.emplace(nms, size); }
  /// Gives these names to the sizes from `first` on that have none.
  void name_sizes(std::size_t first, const std::vector<std::string>& names);
  [[nodiscard]] const std::vector<SizeInfo>& sizes() const { return sizes_; }

  /// Takes two dimensions that are broadcast to be equal, although one might be 1, if the engine can fall back on
  /// another import when they are not. False where it cannot.
  bool assume_equal(const Expr& a, const Expr& b);
  /// The same for any condition on the inputs' sizes that nearly always holds.
  bool assume(const Expr& non_negative);
  /// The dimension that two others broadcast to.
  Expr broadcast_dimension(const Expr& a, const Expr& b);

  /// Runs `build` in a new region. It gives the region's outputs.
  Region build_region(const std::function<std::vector<ir::Value*>()>& build);
  /// Adds the values that a region takes from outside, other than constants.
  void collect_captures(const Region& region, std::vector<ir::Value*>& captures);
  /// A graph whose inputs are the region's own, and then the captures.
  ir::Graph outline(const Region& region, const std::vector<ir::Value*>& captures);

 private:
  std::vector<const ir::Node*> nodes_of(const Region& region);
  [[nodiscard]] bool may_assume(const Expr& non_negative) const;
  [[nodiscard]] Shape members_of(const Expr& dim) const;
  void hide_later_sizes(ir::Requirement& requirement, const Region& region) const;
  bool is_captured(const Region& region, const ir::Value* value);

  bool assumes_equal_sizes_;
  std::int64_t most_recurrent_weights_;
  ir::Graph graph_;
  Facts facts_{graph_};
  std::vector<SizeInfo> sizes_;
  std::deque<Region> regions_;
  /// They belong to the outermost region, wherever they were made.
  std::vector<ir::Requirement> assumptions_;
  /// By hash, each dimension that `broadcast_dimension` made, with the plain ones that it stands for.
  std::unordered_multimap<std::size_t, std::pair<Expr, Shape>> broadcasts_;
};

}  // namespace tiercel::onnx
