#include "core/log.h"

#include <cstdio>
#include <memory>
#include <mutex>

#include "tiercel/log.h"

namespace tiercel {
namespace {

struct Sink {
  std::mutex mutex;
  std::shared_ptr<const LogHandler> handler;
};

Sink& sink() {
  static auto* const instance = new Sink;  // Never destroyed: other threads may log while the process exits.
  return *instance;
}

void write(LogLevel level, std::string_view message) {
  std::shared_ptr<const LogHandler> handler;
  {
    const std::lock_guard lock(sink().mutex);
    handler = sink().handler;
  }
  if (handler) {
    (*handler)(level, message);
  } else if (level == LogLevel::warning) {
    std::fprintf(stderr, "tiercel: warning: %.*s\n", static_cast<int>(message.size()), message.data());
  }
}

}  // namespace

void set_log_handler(LogHandler handler) {
  auto replacement = handler ? std::make_shared<const LogHandler>(std::move(handler)) : nullptr;
  const std::lock_guard lock(sink().mutex);
  sink().handler.swap(replacement);
}

void log_warning(std::string_view message) { write(LogLevel::warning, message); }
void log_info(std::string_view message) { write(LogLevel::info, message); }

}  // namespace tiercel
