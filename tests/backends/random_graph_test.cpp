#include "support/random_graph.h"
#include "backends/suite.h"

namespace tiercel::test {
namespace {

std::uint64_t setting(const char* name, std::uint64_t otherwise) {
  const char* text = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): no test sets the environment.
  return text != nullptr ? std::stoull(text) : otherwise;
}

std::optional<std::string> try_recipe(const Target& target, const Recipe& recipe) {
  Sample sample;
  const std::vector<Sizes> runs = build_random_graph(recipe, sample);
  const std::optional<std::string> fault = find_fault(target, sample, runs, Match::close);
  return fault ? std::optional(*fault + "\n" + sample.graph().to_string()) : std::nullopt;
}

/// TIERCEL_RANDOM_GRAPHS sets how many graphs are tried, and TIERCEL_RANDOM_SEED the first one's number.
TEST_P(Backends, RandomGraphs) {
  const std::uint64_t first = setting("TIERCEL_RANDOM_SEED", 0);
  const std::uint64_t count =
      setting("TIERCEL_RANDOM_GRAPHS", GetParam().compile_only && GetParam().products_only ? 20 : 100);
  const auto fails = [](const Recipe& recipe) { return try_recipe(GetParam(), recipe).has_value(); };
  for (std::uint64_t seed = first; seed < first + count; ++seed) {
    const Recipe recipe = make_recipe(seed);
    ASSERT_FALSE(fails(recipe))
        << "TIERCEL_RANDOM_SEED=" << seed << " shrinks to this: "
        << try_recipe(GetParam(), shrink(recipe, fails)).value_or("a fault that comes and goes");
  }
}

}  // namespace
}  // namespace tiercel::test
