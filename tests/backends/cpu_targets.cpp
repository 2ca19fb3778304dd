#include "backends/suite.h"
#include "cpu/backend.h"

namespace tiercel::test {
namespace {

/// Each instruction set on three threads, which cuts the work unevenly, and the best on one thread and in bands too.
std::vector<Target> cpu_targets() {
  std::vector<Target> targets = {{.name = "OneThread", .make_backend = [] { return cpu::make_backend(1); }},
                                 {.name = "Banded", .make_backend = [] {
                                    return cpu::make_backend({.threads = 2, .banding = cpu::Banding::always});
                                  }}};
  for (const std::string_view name : cpu::instruction_sets()) {
    targets.push_back({.name = std::string(name), .make_backend = [name] { return cpu::make_backend({3, name}); }});
  }
  targets.push_back({.name = "ImitatedFp16", .precision = Precision::fp16, .tolerance = 8e-3, .make_backend = [] {
                       return cpu::make_backend({.threads = 2, .imitates_rounding = true});
                     }});
  return targets;
}

INSTANTIATE_TEST_SUITE_P(Cpu, Backends, testing::ValuesIn(cpu_targets()), Backends::name_of);

}  // namespace
}  // namespace tiercel::test
