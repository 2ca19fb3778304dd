#include "engine/plugins/plugin_tuner.h"

#include <algorithm>
#include <map>
#include <sstream>

#include "core/fail.h"
#include "core/log.h"
#include "core/system/disk_cache.h"
#include "engine/plugins/plugin_trial.h"
#include "engine/plugins/plugin_vote.h"
#include "engine/plugins/stored_plugins.h"
#include "plan/fusion.h"
#include "plugin/candidates.h"
#include "plugin/lower.h"
#include "tiercel/tiercel.h"

namespace tiercel::detail {
namespace {

using plugin::Call;

class PluginTuner {
 public:
  PluginTuner(const Target& target, plan::Backend& backend, const plan::CompileOptions& options,
              const plugin::Calls& stored)
      : target_(target),
        backend_(backend),
        options_(options),
        stored_(stored),
        architecture_(target.platform ? target.platform->architecture() : target.architecture),
        cache_(options.cache_directory, "plugins") {}

  std::shared_ptr<const Call> tune(const ir::Graph& graph, const ir::Node& node) {
    const Call& imported = *std::get<ir::Plugin>(node.op).call;
    const Call* stored = find_stored(imported);
    auto call = std::make_shared<Call>(stored != nullptr ? *stored : choose(imported, site_of(graph, node)));
    call->definition = imported.definition;
    const auto is_same = [&](const auto& other) {
      return is_for_same_node(*other, *call) && other->choice == call->choice;
    };
    if (std::ranges::none_of(chosen_, is_same)) chosen_.push_back(call);
    return call;
  }

  plugin::Calls calls() && {
    for (const auto& call : stored_) {
      if (!is_for_this_kind_of_device(*call)) chosen_.push_back(call);
    }
    return std::move(chosen_);
  }

 private:
  static bool is_for_same_node(const Call& a, const Call& b) {
    return a.signature == b.signature && a.wants_aot == b.wants_aot;
  }
  [[nodiscard]] bool is_gpu() const { return architecture_ > 0; }
  [[nodiscard]] bool is_for_this_kind_of_device(const Call& call) const { return (call.architecture > 0) == is_gpu(); }
  /// A reference runs on the CPU, with the engine's own choices where it has made them, and times nothing.
  [[nodiscard]] bool is_reference() const { return target_.is_reference(); }

  [[nodiscard]] const Call* find_stored(const Call& imported) const {
    const plugin::Definition* definition = imported.definition.get();
    for (const auto& call : stored_) {
      if (call->signature != imported.signature || !(is_reference() || is_for_this_kind_of_device(*call))) continue;
      if (is_reference() && call->kernel) {
        fail(ErrorCode::unsupported,
             "the reference runs on the CPU, and the AOT plugin '{}' cannot; build it without aot", call->signature.id);
      }
      if (!call->kernel) {
        if (call->wants_aot == imported.wants_aot && definition != nullptr && definition->impl) return call.get();
      } else if (definition == nullptr || !definition->aot_impl) {
        if (imported.wants_aot.value_or(true)) return call.get();
      } else if (call->wants_aot == imported.wants_aot && call->architecture == architecture_) {
        return call.get();
      }
    }
    return nullptr;
  }

  [[nodiscard]] bool takes_aot(const Call& imported) const {
    const std::string& id = imported.signature.id;
    if (!imported.definition) plugin::refuse_unregistered(ErrorCode::unavailable, id);
    const plugin::Definition& definition = *imported.definition;
    const bool is_aot = !is_reference() && imported.wants_aot.value_or(is_gpu() && definition.aot_impl);
    if (is_aot && !is_gpu()) {
      fail(ErrorCode::unsupported, "the plugin '{}' is asked for with aot, which needs a GPU; leave aot out", id);
    }
    if (is_aot ? !definition.aot_impl : !definition.impl) {
      const char* why = is_gpu() ? (imported.wants_aot ? "its node asks for" : "it needs") : "the CPU needs";
      fail(ErrorCode::unavailable, "the plugin '{}' has no {}, which {}", id, is_aot ? "aot_impl" : "impl", why);
    }
    return is_aot;
  }

  [[nodiscard]] PluginSite site_of(const ir::Graph& graph, const ir::Node& node) const {
    const auto& op = std::get<ir::Plugin>(node.op);
    // Between kernels a GPU keeps float32 in the engine's precision, so a plugin in that type converts nothing.
    const auto stored_as = [&](const ir::Value& value, bool is_inner) {
      const bool is_narrowed = is_gpu() && is_inner && value.dtype == DType::float32;
      return is_narrowed ? plan::storage_type(options_.precision) : value.dtype;
    };
    PluginSite site{evaluate(std::span(op.sizes).first(op.call->signature.input_sizes), options_.typical_sizes)};
    for (const ir::Value* operand : node.operands) {
      const auto* constant = operand->made_by<ir::Constant>();
      site.constants.push_back(constant != nullptr ? std::optional(constant->data) : std::nullopt);
      site.stored_as.push_back(stored_as(*operand, !operand->node->operands.empty()));
    }
    for (const ir::Value& result : node.results) {
      const int alias = op.results[result.result].alias;
      const DType dtype = stored_as(result, std::ranges::count(graph.outputs, &result) == 0);
      site.stored_as.push_back(alias >= 0 ? site.stored_as[alias] : dtype);
    }
    return site;
  }

  /// Runs `step` for each candidate, and drops those for which it fails. That all do is an error.
  static void keep_working(std::vector<Call>& candidates, const std::function<bool(Call&)>& step) {
    std::vector<Call> working;
    std::optional<Error> first_failure;
    for (Call& call : candidates) {
      try {
        const bool goes_on = step(call);
        working.push_back(std::move(call));
        if (!goes_on) break;
      } catch (const Error& error) {
        if (error.code() == ErrorCode::cancelled || call.candidates == 1) throw;
        log_warning(fmt::format("the plugin '{}' is not used as {}: {}", call.signature.id, call.choice.to_string(),
                                error.what()));
        if (!first_failure) first_failure = error;
      }
    }
    if (working.empty()) {
      fail(first_failure->code(), "every combination of the plugin '{}' failed, the first because {}",
           candidates[0].signature.id, first_failure->what());
    }
    candidates = std::move(working);
  }

  Call choose(const Call& imported, const PluginSite& site) {
    const bool is_aot = takes_aot(imported);
    const DType allowed = is_reference() ? DType::float32 : plan::storage_type(options_.precision);
    const std::vector<plugin::Choice> choices = plugin::candidates_for(imported, site.sizes, architecture_, allowed);
    std::vector<Call> candidates(choices.size(), imported);
    for (std::size_t i = 0; i < choices.size(); ++i) {
      candidates[i].choice = choices[i];
      candidates[i].architecture = architecture_;
      candidates[i].candidates = static_cast<int>(choices.size());
    }
    const bool is_timed = target_.platform && !is_reference();
    keep_working(candidates, [&](Call& call) {
      implement(call, site.sizes, is_aot);
      if (!is_timed && is_aot && call.candidates > 1) static_cast<void>(trial_of(call, site));
      return is_timed;
    });
    if (candidates.size() == 1) return candidates[0];

    const std::string key = key_of(candidates, site);
    if (const std::optional<Call> known = recall(key, candidates)) return *known;
    const std::vector<Call> offered = candidates;
    const Call best = measure(std::move(candidates), site, allowed);
    const auto position = std::ranges::find(offered, best.choice, &Call::choice) - offered.begin();
    cache_.keep(key, timed_[key] = fmt::format("{} {}", position, best.microseconds));
    return best;
  }

  Program trial_of(const Call& call, const PluginSite& site, bool gives_results = false) {
    const plan::CompileOptions quiet{.precision = options_.precision, .cache_directory = options_.cache_directory};
    return compile_trial(
        call, site, [&](const ir::Graph& segment, bool) { return backend_.compile(segment, quiet); }, gives_results);
  }

  Call measure(std::vector<Call> candidates, const PluginSite& site, DType allowed) {
    std::string report = fmt::format("the plugin '{}'", candidates[0].signature.id);
    std::size_t done = 0;
    const std::size_t total = candidates.size();
    std::vector<Ballot> ballots;
    std::exception_ptr interruption;  // One from the progress callback is no fault of a tactic.
    keep_working(candidates, [&](Call& call) {
      try {
        if (options_.progress) options_.progress("timing plugins", done++, total);
      } catch (...) {
        interruption = std::current_exception();
        return false;
      }
      call.microseconds = time_trial(trial_of(call, site), *target_.platform);
      ballots.push_back({results_of_trial(trial_of(call, site, true), *target_.platform),
                         std::ranges::any_of(call.choice.types, is_16_bit_float) ||
                             std::ranges::any_of(site.stored_as, is_16_bit_float)});
      const bool loses = plugin::loses_precision(call.signature, call.choice, allowed);
      report += fmt::format("\n  {:8.1f} us  {}{}", call.microseconds, call.choice.to_string(),
                            loses ? " (below the engine's precision)" : "");
      return true;
    });
    if (interruption) std::rethrow_exception(interruption);
    if (options_.progress) options_.progress("timing plugins", total, total);
    log_info(report);
    const std::vector<bool> agrees = find_agreeing(ballots);
    std::size_t position = 0;
    keep_working(candidates, [&](const Call& /*call*/) {
      if (!agrees[position++]) fail(ErrorCode::invalid_argument, "its results differ from the other combinations'");
      return true;
    });
    return std::ranges::min(candidates, {}, [&](const Call& call) {
      return std::pair(plugin::loses_precision(call.signature, call.choice, allowed), call.microseconds);
    });
  }

  /// The encoded candidates hold the attributes, the shapes, the choices and the kernels.
  [[nodiscard]] std::string key_of(const std::vector<Call>& candidates, const PluginSite& site) const {
    std::string facts =
        fmt::format("{} {} {} {} {} {}", version(), target_.platform->processor(), target_.threads,
                    to_string(options_.precision), to_string(to_shape(site.sizes)), candidates[0].definition->version);
    for (const Call& call : candidates) facts += digest(encode_calls(std::array{std::make_shared<const Call>(call)}));
    for (const DType dtype : site.stored_as) facts += to_string(dtype);
    for (const std::optional<Array>& constant : site.constants) {
      facts += constant ? digest(std::span(constant->data(), constant->bytes())) : "-";
    }
    return digest(facts);
  }

  [[nodiscard]] std::optional<Call> recall(const std::string& key, const std::vector<Call>& candidates) const {
    std::istringstream entry(timed_.contains(key) ? timed_.at(key) : cache_.find(key).value_or(""));
    entry.imbue(std::locale::classic());
    std::size_t position = 0;
    double microseconds = 0;
    if (!(entry >> position >> microseconds) || position >= candidates.size()) return std::nullopt;
    Call call = candidates[position];
    call.microseconds = microseconds;
    return call;
  }

  const Target& target_;
  plan::Backend& backend_;
  const plan::CompileOptions& options_;
  const plugin::Calls& stored_;
  int architecture_;
  DiskCache cache_;
  std::map<std::string, std::string> timed_;  ///< This build's entries, so that equal nodes are timed once.
  plugin::Calls chosen_;
};

}  // namespace

TunedPlugins tune_plugins(const ir::Graph& graph, const Target& target, plan::Backend& backend,
                          const plan::CompileOptions& options, const plugin::Calls& stored) {
  PluginTuner tuner(target, backend, options, stored);
  plugin::Lowered lowered =
      plugin::lower(graph, [&](const ir::Graph& around, const ir::Node& node) { return tuner.tune(around, node); });
  TunedPlugins result{std::move(lowered.graph), {}, std::move(tuner).calls()};
  for (const auto& [input, output] : lowered.updates) result.updates.push_back({input, output});
  return result;
}

}  // namespace tiercel::detail
