#pragma once

#include <map>

#include "vision/stage.h"

namespace tiercel::vision {

/// Makes Segments of a decoder's logits.
class MaskMaker {
 public:
  MaskMaker(BuildOptions options, Stream stream)
      : options_(std::move(options)), stream_(std::move(stream)), empty_(DType::uint8, {1}, stream_.device()) {}

  /// Makes room for the scores of so many segments.
  void begin(std::size_t count);
  /// Queues the work of taking the best of `logits` [M, H, W] by `scores` [M], and bringing it to the picture's size.
  void add(std::size_t position, const TensorView& logits, const TensorView& scores, Size size, MaskPlace place);
  /// Once the stream has passed that work.
  std::vector<Segment> finish();

 private:
  BuildOptions options_;
  Stream stream_;
  Tensor empty_;
  std::map<Dims, Stage> stages_;  ///< By the shape of the logits.
  std::map<std::size_t, Segment> segments_;
  std::optional<Tensor> scores_;  ///< Pinned.
  Room mask_on_device_;
  Recycler given_masks_, given_logits_;
};

}  // namespace tiercel::vision
