#include "plan/backend.h"

#include "plan/recording.h"

#include "core/fail.h"

namespace tiercel::plan {

std::string StepInfo::name() const {
  if (origins.empty()) return kind;
  return origins.size() == 1 ? fmt::format("{} {}", kind, origins.front())
                             : fmt::format("{} {} .. {}", kind, origins.front(), origins.back());
}

std::unique_ptr<Recording> Executable::start_recording(std::uintptr_t /*stream*/) const { return nullptr; }

}  // namespace tiercel::plan
