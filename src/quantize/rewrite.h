#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "onnx/file/draft.h"
#include "quantize/observe.h"

namespace tiercel::quantizer {

/// How weights are written. Both give the same values.
enum class WeightForm : std::uint8_t {
  codes,    ///< In 8 bits, with a DequantizeLinear.
  rounded,  ///< As floats, which spares each trial of a search the folding.
};

/// Writes the model with any choice of its layers quantised.
class Rewriter {
 public:
  /// The layers and the encodings must outlive it.
  Rewriter(onnx::Draft model, std::span<const Layer> layers, const std::map<std::string, Encoding>& encodings);

  /// `chosen` is by layer.
  [[nodiscard]] onnx::Draft with(const std::vector<bool>& chosen, WeightForm form) const;

  /// Symmetric, with a scale for each output channel.
  struct Weights {
    DType code;
    Array codes;  ///< As bytes.
    Array scales;
    int axis;
  };

 private:
  onnx::Draft model_;
  std::span<const Layer> layers_;
  const std::map<std::string, Encoding>* encodings_;
  std::vector<Weights> weights_;
  std::vector<std::size_t> weights_of_;  ///< By layer. Layers that shared their weights still do, unless smoothed.
};

}  // namespace tiercel::quantizer
