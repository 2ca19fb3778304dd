#pragma once

#include <vector>

#include "vision/stage.h"

namespace tiercel::vision {

/// What a Tracker knows of its objects. On the device, each tensor has a row for each object.
///
/// An object's memories and pointers each start with a ring of its latest tracked frames, and end with the frames on
/// which it was prompted. Nothing moves: the attention is told each slot's age, and ignores those that are empty.
class Bank {
 public:
  struct Sizes {
    std::int64_t recent_memories, recent_pointers;
    Dims memory, pointer, features, logits;  ///< Of one each.
  };

  /// What the latest frame is to an object. A corrected frame counts as tracked.
  enum class Role : std::uint8_t { none, tracked, prompted };

  struct Object {
    int id;
    Role role = Role::none;
    bool has_prompt = false;
    /// The frame in each slot, or -1.
    std::vector<std::int64_t> memory_frames, pointer_frames, prompted_frames;
  };

  /// The first two last; the rest are the latest frame's.
  enum Part : std::uint8_t { memories, pointers, features, logits, scores, presences, memory, pointer };

  Bank(Sizes sizes, Stream stream) : sizes_(std::move(sizes)), stream_(std::move(stream)) {}

  [[nodiscard]] const Sizes& sizes() const { return sizes_; }
  [[nodiscard]] std::vector<Object>& objects() { return objects_; }
  [[nodiscard]] std::int64_t row_of(int id) const;  ///< -1 for one that is not there.
  [[nodiscard]] const Tensor& all(Part part) const { return parts_[part]; }
  /// It keeps its first axis.
  [[nodiscard]] TensorView row(Part part, std::int64_t number) const;
  /// For `memories` or `pointers`, on the host: how many frames ago each slot was filled, or -1 for none to attend to.
  /// A prompted frame's memory has the age 0.
  [[nodiscard]] Tensor ages(Part part, std::int64_t now) const;

  /// Keeps these objects, in this order. Those that are new start empty.
  void keep(const std::vector<int>& ids);
  [[nodiscard]] std::vector<int> ids() const;
  /// Stores the latest frame's memories and pointers, and forgets objects that got nothing from any frame.
  void remember(std::int64_t frame);

 private:
  Sizes sizes_;
  Stream stream_;
  std::vector<Object> objects_;
  std::vector<Tensor> parts_;
  std::int64_t prompted_slots_ = 0;
};

}  // namespace tiercel::vision
