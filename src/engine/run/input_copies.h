#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "engine/build/model.h"
#include "tiercel/context.h"

namespace tiercel::detail {

/// Copies requests' inputs into memory that later requests use again. For a GPU, the copy of a host tensor is pinned,
/// and so takes the place of the one that `infer` would make. Any thread may use it.
class InputCopies {
 public:
  explicit InputCopies(std::shared_ptr<const Model> model);

  /// Inputs that a plugin changes in place are left as they are.
  [[nodiscard]] Inputs of(const Inputs& inputs) const;

 private:
  struct Spare {
    std::shared_ptr<std::byte> memory;
    std::size_t bytes = 0;
  };
  struct Shelves {
    std::mutex mutex;
    std::map<std::pair<std::size_t, DeviceKind>, std::vector<Spare>> by_input;
  };

  [[nodiscard]] std::shared_ptr<std::byte> borrow(std::size_t input, DeviceKind place, std::size_t bytes) const;

  std::shared_ptr<const Model> model_;
  const Platform& platform_;
  OwnedStream stream_;
  std::shared_ptr<Shelves> shelves_ = std::make_shared<Shelves>();
};

}  // namespace tiercel::detail
