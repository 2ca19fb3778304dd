#include <gtest/gtest.h>

#include <limits>

#include "onnx/file/draft.h"
#include "onnx/import.h"

namespace tiercel::onnx {
namespace {

/// A NonMaxSuppression with no limit, whose result is "kept", and whatever a test puts behind it.
class EarlyStop : public testing::TestWithParam<int> {
 protected:
  using Name = std::string;

  EarlyStop() {
    draft_.set_input("boxes", {DType::float32, Dims{1, 500, 4}});
    draft_.set_input("scores", {DType::float32, Dims{1, GetParam(), 500}});
    draft_.add_node("", "NonMaxSuppression", {"boxes", "scores", number(kEnd)}, {"kept"}, {});
  }

  Name add(std::string_view op, const std::vector<Name>& inputs, const Attributes& attributes = {}) {
    Name name = draft_.new_name(op);
    draft_.add_node("", op, inputs, {name}, attributes);
    return name;
  }
  Name number(std::int64_t value) { return add("Constant", {}, {{"value_ints", Dims{value}}}); }
  Name rows(const Name& x, std::int64_t first, std::int64_t end) {
    return add("Slice", {x, number(first), number(end)});
  }
  /// As PyTorch exports torchvision's nms.
  Name box_numbers() { return add("Squeeze", {add("Gather", {"kept", number(2)}, {{"axis", 1}}), number(1)}); }

  /// After how many boxes the suppression stops, in a model with these outputs.
  std::int64_t enough_for(const std::vector<Name>& outputs) {
    Draft model = draft_;
    for (const Name& output : outputs) model.set_output(output, std::nullopt);
    const std::vector<std::byte> bytes = model.encode();
    const ImportedModel imported = import_model({"test.onnx", {bytes, nullptr}, nullptr});
    for (const auto& node : imported.graph.nodes()) {
      if (const auto* nms = std::get_if<ir::Nms>(&node->op)) return nms->enough;
    }
    return -1;
  }

  static constexpr std::int64_t kEnd = std::numeric_limits<std::int64_t>::max();

 private:
  Draft draft_{18};
};

TEST_P(EarlyStop, FollowsTheLastRowThatIsUsed) {
  EXPECT_EQ(enough_for({rows("kept", 0, 20)}), 20);
  EXPECT_EQ(enough_for({rows("kept", 0, 20), rows("kept", 5, 30)}), 30);
  EXPECT_EQ(enough_for({add("Gather", {"boxes", rows(box_numbers(), 0, 40)}, {{"axis", 1}})}), 40);
  EXPECT_EQ(enough_for({rows(add("Gather", {add("Squeeze", {"boxes"}), box_numbers()}), 0, 50)}), 50);
}

TEST_P(EarlyStop, IsOffWhereLaterRowsMatter) {
  const Name start = rows("kept", 0, 20);
  for (const Name& other : {Name("kept"), add("Shape", {"kept"}), add("ReduceMax", {"kept"}), rows("kept", -5, kEnd),
                            rows(add("CumSum", {"kept", number(0)}, {{"reverse", 1}}), 0, 5),
                            rows(add("Add", {"kept", add("Size", {"kept"})}), 0, 5),
                            add("Gather", {"kept", add("ArgMax", {"scores"}, {{"axis", 2}})})}) {
    EXPECT_EQ(enough_for({start, other}), ir::Nms::kMostBoxes) << other;
  }
}

INSTANTIATE_TEST_SUITE_P(Classes, EarlyStop, testing::Values(1, 3));

}  // namespace
}  // namespace tiercel::onnx
