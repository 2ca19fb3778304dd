#include "plan/fault_word.h"

#include <algorithm>

namespace tiercel::plan {

FaultWord::FaultWord(std::shared_ptr<std::byte> memory) : memory_(std::move(memory)) { clear(); }

std::uint32_t FaultWord::enrol(std::span<const ir::Fault> faults) {
  const std::lock_guard lock(mutex_);
  const auto first = std::ranges::search(faults_, faults).begin() - faults_.begin();
  if (first == std::ssize(faults_)) faults_.insert(faults_.end(), faults.begin(), faults.end());
  return static_cast<std::uint32_t>(first) + 1;
}

void FaultWord::report(const ir::Fault& fault) {
  const std::atomic_ref target = half(fault.kind == ir::Fault::Kind::overflow ? 0 : 1);
  if (target.load() == 0) target.store(enrol({&fault, 1}));
}

std::optional<ir::Fault> FaultWord::read() const {
  for (const int which : {0, 1}) {
    if (const std::uint32_t number = half(which).load(); number != 0) {
      const std::lock_guard lock(mutex_);
      return faults_.at(number - 1);
    }
  }
  return std::nullopt;
}

void FaultWord::clear() {
  for (const int which : {0, 1}) half(which).store(0);
}

}  // namespace tiercel::plan
