#pragma once

#include <string>
#include <vector>

#include "onnx/file/model.h"

namespace tiercel::quantizer {

/// An Add that joins a convolution's result to a tensor that bypassed it.
struct Shortcut {
  std::string sum;
  int position;
  std::string tensor;
};

/// A Conv, ConvTranspose, MatMul or Gemm of the main graph whose weights are constant.
struct Layer {
  std::string node, input, weight, output;
  int axis = 0;  ///< Of the weights' output channels.
  bool is_matrix_product = false;
  bool contracts_last_axis = false;  ///< Of its input.
  bool follows_selection = false;
  bool follows_clamp = false;  ///< A Relu or a Clip, with only movement in between.
  std::vector<Shortcut> shortcuts;
  Array weights;  ///< Filled in later.
};

struct Structure {
  std::vector<Layer> layers;  ///< In an order in which they can run.
  /// The tensors whose error counts: the outputs, but where one follows a selection such as NMS, what is selected from.
  /// A small error there changes which rows an output has, so no distance would mean anything.
  std::vector<std::string> judged;
};

Structure find_structure(const onnx::proto::Graph& graph);

}  // namespace tiercel::quantizer
