#pragma once

#include "tiercel_nvinfer/bridge.h"

namespace nvinfer1 {
namespace detail {

/// Converts between the int32 that a program for TensorRT 8 binds and the int64 that the engine has. It is itself an
/// engine, of one Cast.
class Caster {
 public:
  /// Null after a failure.
  static std::unique_ptr<Caster> make(const Reporter& reporter, tiercel_device device, bool widens) {
    const std::string model =
        widens ? cast_model(TIERCEL_INT32, TIERCEL_INT64) : cast_model(TIERCEL_INT64, TIERCEL_INT32);
    const std::string device_name = device.kind == TIERCEL_CPU ? "cpu" : "cuda:" + std::to_string(device.index);
    tiercel_options* options = nullptr;
    tiercel_engine* engine = nullptr;
    tiercel_context* context = nullptr;
    const bool is_made = reporter.check(tiercel_options_create(&options)) &&
                         reporter.check(tiercel_options_set_device(options, device_name.c_str())) &&
                         reporter.check(tiercel_build_bytes(model.data(), model.size(), options, &engine)) &&
                         reporter.check(tiercel_context_create(engine, nullptr, &context));
    tiercel_options_destroy(options);
    tiercel_engine_destroy(engine);
    return std::unique_ptr<Caster>(is_made ? new Caster(context, device) : nullptr);
  }

  /// Room for that many int64s, which replaces the last if that is too small. Null after a failure.
  const tiercel_view* room_for(const Reporter& reporter, int64_t count) {
    if (!wide_ || tiercel_tensor_view(wide_.get())->shape[0] < count) {
      tiercel_tensor* grown = nullptr;
      reporter.check(tiercel_tensor_create(TIERCEL_INT64, &count, 1, device_, &grown));
      wide_.reset(grown);
    }
    return tiercel_tensor_view(wide_.get());
  }

  /// Gives the context, ready to be queued. Null after a failure.
  tiercel_context* aim(const Reporter& reporter, void* to, void* from, int64_t count) {
    const bool is_bound = reporter.check(tiercel_context_set_shape(context_.get(), 0, &count, 1)) &&
                          reporter.check(tiercel_context_bind_address(context_.get(), 0, from)) &&
                          reporter.check(tiercel_context_bind_address(context_.get(), 1, to));
    return is_bound ? context_.get() : nullptr;
  }

 private:
  Caster(tiercel_context* context, tiercel_device device)
      : context_(context, tiercel_context_destroy), wide_(nullptr, tiercel_tensor_destroy), device_(device) {}

  // Protobuf's encoding, for field numbers below 16 and values and lengths below 128.
  static std::string number(int field, int value) { return {static_cast<char>(field << 3), static_cast<char>(value)}; }
  static std::string nested(int field, const std::string& body) {
    return std::string{static_cast<char>(field << 3 | 2), static_cast<char>(body.size())} + body;
  }

  /// `y = Cast(x)` for a vector of any length. The numbers are those of the fields in onnx.proto.
  static std::string cast_model(tiercel_dtype from, tiercel_dtype to) {
    const auto vector = [](const char* name, tiercel_dtype dtype) {
      return nested(1, name) + nested(2, nested(1, number(1, dtype) + nested(2, nested(1, nested(2, "n")))));
    };
    const std::string type_is_int = "\xa0\x01\x02";
    const std::string node =
        nested(1, "x") + nested(2, "y") + nested(4, "Cast") + nested(5, nested(1, "to") + number(3, to) + type_is_int);
    const std::string graph = nested(1, node) + nested(11, vector("x", from)) + nested(12, vector("y", to));
    return number(1, 8) + nested(8, number(2, 13)) + nested(7, graph);
  }

  Handle<tiercel_context> context_;
  Handle<tiercel_tensor> wide_;
  tiercel_device device_;
};

}  // namespace detail
}  // namespace nvinfer1
