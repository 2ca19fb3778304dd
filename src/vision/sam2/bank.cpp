#include "vision/sam2/bank.h"

#include <algorithm>
#include <cstring>

namespace tiercel::vision {
namespace {

/// Each costs a seventh more of the attention. The oldest makes way for the next.
constexpr std::int64_t kMostPromptedFrames = 4;

Dims with_leading(Dims leading, const Dims& rest) {
  leading.insert(leading.end(), rest.begin(), rest.end());
  return leading;
}

std::int64_t row_length(const Tensor& part) { return element_count(part.shape()) / part.shape()[0]; }

}  // namespace

std::int64_t Bank::row_of(int id) const {
  const auto found = std::ranges::find(objects_, id, &Object::id);
  return found == objects_.end() ? -1 : found - objects_.begin();
}

std::vector<int> Bank::ids() const {
  std::vector<int> ids(objects_.size());
  std::ranges::transform(objects_, ids.begin(), &Object::id);
  return ids;
}

TensorView Bank::row(Part part, std::int64_t number) const {
  Dims shape = parts_[part].shape();
  shape[0] = 1;
  return part_of(parts_[part], number * row_length(parts_[part]), std::move(shape));
}

Tensor Bank::ages(Part part, std::int64_t now) const {
  Tensor ages(DType::float32, {std::ssize(objects_), parts_[part].shape()[1]});
  auto* next = ages.data<float>();
  for (const Object& object : objects_) {
    const std::vector<std::int64_t>& ring = part == memories ? object.memory_frames : object.pointer_frames;
    for (const std::int64_t frame : ring) {
      *next++ = frame >= 0 && now - frame <= std::ssize(ring) ? static_cast<float>(now - frame) : -1;
    }
    for (const std::int64_t frame : object.prompted_frames)
      *next++ = part == memories ? 0 : static_cast<float>(now - frame);
    next = std::fill_n(next, prompted_slots_ - std::ssize(object.prompted_frames), -1);
  }
  return ages;
}

void Bank::keep(const std::vector<int>& ids) {
  std::vector<Object> objects;
  std::int64_t prompted_slots = 1;
  for (const int id : ids) {
    const Object fresh{.id = id,
                       .memory_frames = Dims(sizes_.recent_memories, -1),
                       .pointer_frames = Dims(sizes_.recent_pointers, -1)};
    const Object& object = objects.emplace_back(row_of(id) < 0 ? fresh : objects_[row_of(id)]);
    prompted_slots =
        std::max(prompted_slots, std::ssize(object.prompted_frames) + (object.role == Role::prompted ? 1 : 0));
  }
  prompted_slots = std::min(prompted_slots, kMostPromptedFrames);
  if (ids == this->ids() && prompted_slots <= prompted_slots_) return;

  const auto count = std::ssize(ids);
  std::vector<Tensor> parts;
  for (const Dims& shape :
       {with_leading({count, sizes_.recent_memories + prompted_slots}, sizes_.memory),
        with_leading({count, sizes_.recent_pointers + prompted_slots}, sizes_.pointer),
        with_leading({count}, sizes_.features), with_leading({count, 1}, sizes_.logits), Dims{count, 1}, Dims{count, 1},
        with_leading({count}, sizes_.memory), with_leading({count}, sizes_.pointer)}) {
    // An empty slot has no weight, but must still be finite.
    const Tensor zeros(DType::float32, shape);
    std::memset(zeros.data(), 0, zeros.bytes());
    const Tensor& part = parts.emplace_back(zeros.to(stream_.device()));
    for (std::int64_t number = 0; number < count; ++number) {
      const std::int64_t old_row = row_of(ids[number]);
      if (old_row < 0) continue;
      const Tensor& old = parts_[parts.size() - 1];
      const Dims shared{std::min(row_length(part), row_length(old))};
      stream_.copy(part_of(part, number * row_length(part), shared), part_of(old, old_row * row_length(old), shared));
    }
  }
  objects_ = std::move(objects);
  parts_ = std::move(parts);
  prompted_slots_ = prompted_slots;
}

void Bank::remember(std::int64_t frame) {
  std::vector<int> known;
  for (const Object& object : objects_) {
    if (object.role != Role::none || !object.prompted_frames.empty()) known.push_back(object.id);
  }
  keep(known);
  for (std::int64_t number = 0; number < std::ssize(objects_); ++number) {
    Object& object = objects_[number];
    const auto store = [&](Part into, std::int64_t slot, Part from) {
      const TensorView latest = row(from, number);
      stream_.copy(part_of(row(into, number), slot * element_count(latest.shape), latest.shape), latest);
    };
    if (object.role == Role::prompted) {
      std::vector<std::int64_t>& frames = object.prompted_frames;
      if (std::ssize(frames) < kMostPromptedFrames) frames.push_back(-1);
      const std::int64_t slot = std::ranges::min_element(frames) - frames.begin();
      frames[slot] = frame;
      store(memories, sizes_.recent_memories + slot, memory);
      store(pointers, sizes_.recent_pointers + slot, pointer);
    } else if (object.role == Role::tracked) {
      object.memory_frames[frame % sizes_.recent_memories] = frame;
      object.pointer_frames[frame % sizes_.recent_pointers] = frame;
      store(memories, frame % sizes_.recent_memories, memory);
      store(pointers, frame % sizes_.recent_pointers, pointer);
    }
    object.role = Role::none;
    object.has_prompt = false;
  }
}

}  // namespace tiercel::vision
