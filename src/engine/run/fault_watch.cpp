#include "engine/run/fault_watch.h"

#include <algorithm>
#include <utility>

#include "core/errors.h"

namespace tiercel::detail {

/// What became of some runs in a row that cannot be told apart.
class FaultWatch::Verdict {
 public:
  Verdict(std::shared_ptr<plan::FaultWord> word, bool has_state) : word_(std::move(word)), has_state_(has_state) {}

  /// That run has ended.
  void look(std::uint64_t run) {
    const std::lock_guard lock(mutex_);
    if (word_ && !fault_) fault_ = word_->read();
    if (!fault_) last_clean_ = std::max(last_clean_, run);
  }

  void throw_if_failed(std::uint64_t run) {
    look(run);
    const std::lock_guard lock(mutex_);
    if (!fault_ || run <= last_clean_) return;
    is_told_ = true;
    throw error();
  }

  /// None of its runs is in flight. Clears the word for the next ones, and says whether there was a fault.
  bool close() {
    const std::lock_guard lock(mutex_);
    if (const std::optional<ir::Fault> last = word_->read()) fault_ = last;
    std::exchange(word_, nullptr)->clear();
    return fault_.has_value();
  }

  [[nodiscard]] Finding finding() {
    const std::lock_guard lock(mutex_);
    if (is_told_) return {fault_.value(), std::nullopt};
    return {fault_.value(), Error(error().code(), fmt::format("an earlier run failed: {}", error().what()))};
  }

 private:
  [[nodiscard]] Error error() const {
    const Error bare = fault_->error();
    return {bare.code(),
            fmt::format("{}{}{}{}", bare.what(),
                        fault_->kind == ir::Fault::Kind::overflow ? "; the context's next run widens it to fp32" : "",
                        fault_->kind == ir::Fault::Kind::room
                            ? "; the context's next run has more, and caps can give it from the start"
                            : "",
                        has_state_ ? "; the context's state starts again from zeros" : "")};
  }

  std::mutex mutex_;
  std::shared_ptr<plan::FaultWord> word_;  ///< Null once it is closed.
  bool has_state_;
  std::uint64_t last_clean_ = 0;
  std::optional<ir::Fault> fault_;
  bool is_told_ = false;
};

/// A run on the CPU, whose thread can look at the word as soon as it ends.
class FaultWatch::JudgedRun final : public Work {
 public:
  JudgedRun(std::shared_ptr<Work> inner, std::uint64_t number, std::shared_ptr<Verdict> verdict,
            std::shared_ptr<Ended> ended)
      : inner_(std::move(inner)), number_(number), verdict_(std::move(verdict)), ended_(std::move(ended)) {}

  void run(StreamHandle stream) override {
    try {
      inner_->run(stream);
    } catch (...) {
      judge();
      throw;
    }
    judge();
  }

 private:
  void judge() {
    if (!ended_) return verdict_->look(number_);
    if (!verdict_->close()) return;
    const std::lock_guard lock(ended_->mutex);
    ended_->verdicts.push_back(verdict_);
    ended_->is_filled = true;
  }

  std::shared_ptr<Work> inner_;
  std::uint64_t number_;
  std::shared_ptr<Verdict> verdict_;
  std::shared_ptr<Ended> ended_;  ///< Null where the verdict is shared.
};

class FaultWatch::JudgedSignal final : public Signal {
 public:
  JudgedSignal(std::shared_ptr<Signal> inner, std::uint64_t number, std::shared_ptr<Verdict> verdict)
      : inner_(std::move(inner)), number_(number), verdict_(std::move(verdict)) {}

  bool poll() override {
    return judged([&] { return inner_->poll(); });
  }
  bool wait_a_while() override {
    return judged([&] { return inner_->wait_a_while(); });
  }
  void wait() override {
    judged([&] { return inner_->wait(), true; });
  }
  void subscribe(Callback callback) override {
    inner_->subscribe([self = shared_from_this(), callback = std::move(callback)](const Error* /*failure*/) {
      std::optional<Error> failure;
      try {
        self->wait();
      } catch (...) {
        failure = current_error();
      }
      callback(failure ? &*failure : nullptr);
    });
  }
  [[nodiscard]] double milliseconds_since(const Signal& earlier) const override {
    return inner_->milliseconds_since(earlier);
  }
  [[nodiscard]] std::shared_ptr<Signal> underlying() override { return inner_; }

 private:
  /// A fault comes before any other failure, which it may have caused.
  template <typename HasEnded>
  bool judged(const HasEnded& has_ended) {
    try {
      if (!has_ended()) return false;
    } catch (const Error& error) {
      if (error.code() == ErrorCode::invalid_argument) verdict_->throw_if_failed(number_);
      throw;
    }
    verdict_->throw_if_failed(number_);
    return true;
  }

  std::shared_ptr<Signal> inner_;
  std::uint64_t number_;
  std::shared_ptr<Verdict> verdict_;
};

FaultWatch::FaultWatch(std::shared_ptr<plan::FaultWord> word, DeviceKind device, bool has_state)
    : word_(std::move(word)),
      is_on_host_(device == DeviceKind::cpu),
      has_state_(has_state),
      is_exact_(is_on_host_ && !has_state),
      open_(std::make_shared<Verdict>(word_, has_state)) {}

std::shared_ptr<Signal> FaultWatch::submit(Lane& lane, StreamHandle stream, const std::shared_ptr<Work>& run) {
  const std::uint64_t number = runs_ + 1;
  if (is_exact_) open_ = std::make_shared<Verdict>(word_, has_state_);
  // Asking the driver has a price, which only a caller who keeps the completion and is not queueing ahead pays.
  constexpr std::chrono::microseconds kPause{100};
  if (const std::shared_ptr<Signal> previous = is_on_host_ ? nullptr : previous_.lock()) {
    const auto now = std::chrono::steady_clock::now();
    if (now - std::exchange(previous_time_, now) > kPause && previous->underlying()->has_ended()) open_->look(runs_);
  }
  std::shared_ptr<Signal> signal =
      is_on_host_ ? lane.submit(stream, std::make_shared<JudgedRun>(run, number, open_, is_exact_ ? ended_ : nullptr))
                  : lane.submit(stream, run);
  if (signal->is_captured()) return signal;
  runs_ = number;
  signal = std::make_shared<JudgedSignal>(std::move(signal), number, open_);
  previous_ = signal;
  return signal;
}

std::vector<FaultWatch::Finding> FaultWatch::take_findings(Lane& lane) {
  std::vector<std::shared_ptr<Verdict>> verdicts;
  if (is_exact_) {
    const std::lock_guard lock(ended_->mutex);
    verdicts.swap(ended_->verdicts);
    ended_->is_filled = false;
  } else {
    lane.drain();
    if (open_->close()) verdicts.push_back(open_);
    open_ = std::make_shared<Verdict>(word_, has_state_);
  }
  std::vector<Finding> findings;
  findings.reserve(verdicts.size());
  for (const auto& verdict : verdicts) findings.push_back(verdict->finding());
  return findings;
}

}  // namespace tiercel::detail
