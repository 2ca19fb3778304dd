// What a run costs through C, beside C++. The two take turns, so that both meet the same noise.
// rust/benches/calls.rs does the same for Rust beside C.
//
//     python examples/languages/model.py MODEL.onnx && bench_calls MODEL.onnx [DEVICE [RUNS]]

#include <tiercel/c_api.h>
#include <tiercel/tiercel.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <stdexcept>

namespace {

void check(tiercel_error* error) {
  if (error == nullptr) return;
  const std::unique_ptr<tiercel_error, void (*)(tiercel_error*)> held(error, tiercel_error_destroy);
  throw std::runtime_error(tiercel_error_message(error));
}

template <typename Call>
double microseconds_of(const Call& call) {
  const auto start = std::chrono::steady_clock::now();
  call();
  return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
}

double median_of(std::vector<double> times) {
  std::ranges::sort(times);
  return times[times.size() / 2];
}

template <typename Cpp, typename C, typename Afterwards>
void compare(const char* title, int runs, const Cpp& cpp, const C& c, const Afterwards& afterwards) {
  std::vector<double> cpp_times, c_times;
  for (int run = 0; run < runs; ++run) {
    cpp_times.push_back(microseconds_of(cpp));
    afterwards();
    c_times.push_back(microseconds_of(c));
    afterwards();
  }
  const double base = median_of(cpp_times), through_c = median_of(c_times);
  std::printf("%-18s C++ %7.2f us   C %7.2f us   more %+.2f\n", title, base, through_c, through_c - base);
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 2) throw std::invalid_argument("usage: bench_calls MODEL.onnx [DEVICE [RUNS]]");
  const char* device = argc > 2 ? argv[2] : "auto";
  const int runs = std::max(argc > 3 ? std::stoi(argv[3]) : 10000, 1);
  const tiercel::Dims shape{1, 4};
  std::vector<float> values{1, 2, 3, 4};
  const tiercel::TensorView on_host(values.data(), tiercel::DType::float32, shape);

  const tiercel::Engine engine =
      tiercel::build(argv[1], {.device = device, .shapes = {{"x", tiercel::Profile::fixed(shape)}}});
  const tiercel::Tensor x = tiercel::Tensor(on_host).to(engine.device());
  const tiercel::Stream stream(engine.device());
  const tiercel::StreamHandle handle = stream.handle();
  tiercel::Context cpp = engine.create_context();
  cpp.bind("x", x);

  const std::vector<std::byte> file = engine.serialize();
  tiercel_options* options = nullptr;
  tiercel_engine* c_engine = nullptr;
  tiercel_context* c = nullptr;
  check(tiercel_options_create(&options));
  check(tiercel_options_set_device(options, device));
  check(tiercel_load_bytes(file.data(), file.size(), options, &c_engine));
  check(tiercel_context_create(c_engine, nullptr, &c));
  check(tiercel_context_bind_address(c, 0, x.data()));

  const auto enqueue_in_c = [&](bool waits) {
    tiercel_completion* done = nullptr;
    check(tiercel_context_enqueue_on(c, handle, &done));
    if (waits) check(tiercel_completion_wait(done));
    tiercel_completion_destroy(done);
  };
  const auto infer_in_c = [&] {
    const tiercel_view input{.data = values.data(), .shape = shape.data(), .rank = 2, .dtype = TIERCEL_FLOAT32};
    tiercel_tensor* output = nullptr;
    check(tiercel_context_infer(c, &input, 1, &output, 1));
    tiercel_tensor_destroy(output);
  };
  compare("enqueue", runs, [&] { cpp.enqueue(handle); }, [&] { enqueue_in_c(false); }, [&] { stream.synchronize(); });
  compare("enqueue and wait", runs, [&] { cpp.enqueue(handle).wait(); }, [&] { enqueue_in_c(true); }, [] {});
  compare("infer", runs, [&] { cpp.infer({{"x", on_host}}); }, infer_in_c, [] {});

  tiercel_context_destroy(c);
  tiercel_engine_destroy(c_engine);
  tiercel_options_destroy(options);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
