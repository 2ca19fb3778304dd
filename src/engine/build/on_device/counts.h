#pragma once

#include <map>
#include <optional>
#include <vector>

#include "ir/builder.h"

namespace tiercel::detail {

/// The run-time sizes that stay on the device, as scalars of the graph that is being built.
class Counts {
 public:
  /// A bool scalar that must be true, and what `check_size` says otherwise.
  struct Condition {
    ir::Value* holds;
    std::string complaint;
  };

  explicit Counts(ir::Builder& builder) : builder_(builder) {}

  /// One with a `capacity` is a list's length, and never exceeds that. Any other is checked against its size's range.
  void add(int size, ir::Value* value, std::optional<Expr> capacity);
  [[nodiscard]] bool has(int size) const { return counts_.contains(size); }
  [[nodiscard]] ir::Value* value(int size) const { return counts_.at(size).value; }

  /// An index does not depend on its extent.
  [[nodiscard]] bool are_in(const Expr& expr) const;
  [[nodiscard]] bool are_in(std::span<const Expr> expressions) const;

  /// The most that each dimension can be, in terms of other sizes. Nothing where one has no bound.
  [[nodiscard]] std::optional<Shape> capacity(Shape shape) const;
  /// The real value of an expression at each index of `space`, as int64.
  ir::Value* computed(const Expr& expr, const Shape& space = {});

  void require(const Expr& non_negative, std::string complaint);
  [[nodiscard]] const std::vector<Condition>& conditions() const { return conditions_; }

 private:
  struct Count {
    ir::Value* value;
    std::optional<Expr> capacity;
    bool is_in_range;
    std::string node;
  };

  [[nodiscard]] bool are_in(const Atom& atom) const;
  [[nodiscard]] std::optional<Expr> bound(const Expr& expr, bool is_upper) const;
  [[nodiscard]] std::optional<Expr> bound(const std::shared_ptr<const Atom>& atom, bool is_upper) const;
  ir::Value* computed(const std::shared_ptr<const Atom>& atom, const Shape& space);
  ir::Value* in_range(const Atom& size);

  ir::Builder& builder_;
  std::map<int, Count> counts_;
  std::vector<Condition> conditions_;
};

}  // namespace tiercel::detail
