#include "core/arena.h"

#include <utility>

namespace tiercel {
namespace {

thread_local const ArenaScope::Lender* current_lender = nullptr;

}  // namespace

ArenaScope::ArenaScope(const Lender& lender) : outer_(std::exchange(current_lender, &lender)) {}
ArenaScope::~ArenaScope() { current_lender = outer_; }

std::shared_ptr<std::byte> ArenaScope::borrow(std::size_t bytes) {
  return current_lender != nullptr ? (*current_lender)(bytes) : nullptr;
}

}  // namespace tiercel
