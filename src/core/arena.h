#pragma once

#include <cstddef>
#include <functional>
#include <memory>

namespace tiercel {

/// While it lives, a back end's instance on this thread is lent its arena, instead of allocating one.
class ArenaScope {
 public:
  /// Gives null to leave it to the back end.
  using Lender = std::function<std::shared_ptr<std::byte>(std::size_t bytes)>;

  explicit ArenaScope(const Lender& lender);
  ArenaScope(const ArenaScope&) = delete;
  ArenaScope& operator=(const ArenaScope&) = delete;
  ~ArenaScope();

  /// Null outside a scope. It may be the memory that was lent before, and keeps no contents from run to run.
  static std::shared_ptr<std::byte> borrow(std::size_t bytes);

 private:
  const Lender* outer_;
};

}  // namespace tiercel
