#include "engine/build/adapters/stored.h"

#include <algorithm>

#include "core/fail.h"
#include "engine/file/stored_numbers.h"

namespace tiercel::detail {
namespace {

using flatbuffers::FlatBufferBuilder;

auto write(FlatBufferBuilder& builder, const std::string& input, const std::string& output) {
  return index::CreateState(builder, builder.CreateString(input), builder.CreateString(output));
}

auto write(FlatBufferBuilder& builder, const std::string& input, const Preprocess& how) {
  const Size size = how.size.value_or(Size());
  return index::CreatePreprocess(builder, builder.CreateString(input), static_cast<std::uint8_t>(how.format),
                                 static_cast<std::uint8_t>(how.encoding), size.width, size.height,
                                 static_cast<std::uint8_t>(how.fit), how.padding, how.model_takes_bgr, how.scale,
                                 builder.CreateVector(how.mean.data(), 3), builder.CreateVector(how.std.data(), 3),
                                 how.antialias, how.rounds);
}

auto write(FlatBufferBuilder& builder, const std::string& input, const CameraWarp& how) {
  std::vector<int> layout;
  if (how.layout) layout = {how.layout->width, how.layout->height, how.layout->stride, how.layout->uv_offset};
  std::vector<std::uint8_t> fill;
  if (how.fill) fill.assign(how.fill->begin(), how.fill->end());
  return index::CreateCameraWarp(builder, builder.CreateString(input), builder.CreateVector(layout), how.history,
                                 static_cast<std::uint8_t>(how.sampling), builder.CreateVector(fill),
                                 how.keeps_history);
}

template <typename Value>
auto write(FlatBufferBuilder& builder, const std::map<std::string, Value>& by_input) {
  std::vector<decltype(write(builder, "", std::declval<Value>()))> tables;
  tables.reserve(by_input.size());
  for (const auto& [input, value] : by_input) tables.push_back(write(builder, input, value));
  return builder.CreateVector(tables);
}

class Reader {
 public:
  explicit Reader(const std::string& engine) : engine_(engine) {}

  [[nodiscard]] Preprocess read(const index::Preprocess& stored) const {
    Preprocess how{.format = choice(stored.format(), PixelFormat::nv12),
                   .encoding = choice(stored.encoding(), YuvEncoding::bt709_full),
                   .fit = choice(stored.fit(), Fit::top_left),
                   .padding = stored.padding(),
                   .model_takes_bgr = stored.model_takes_bgr(),
                   .scale = stored.scale(),
                   .mean = numbers<3>(*stored.mean()),
                   .std = numbers<3>(*stored.deviation()),
                   .antialias = stored.antialias(),
                   .rounds = stored.rounds()};
    if (stored.width() != 0) how.size = {stored.width(), stored.height()};
    return how;
  }

  [[nodiscard]] CameraWarp read(const index::CameraWarp& stored) const {
    require(stored.history() >= 1);
    CameraWarp how{.history = stored.history(),
                   .sampling = choice(stored.sampling(), Sampling::bilinear),
                   .keeps_history = stored.keeps_history()};
    if (stored.fill()->size() > 0) how.fill = numbers<3>(*stored.fill());
    if (stored.layout()->size() > 0) {
      const auto [width, height, stride, uv_offset] = numbers<4>(*stored.layout());
      how.layout = {width, height, stride, uv_offset};
    }
    return how;
  }

 private:
  void require(bool holds) const {
    if (!holds) {
      fail(ErrorCode::invalid_engine, "the engine {} has an input format that this release lacks; upgrade Tiercel",
           engine_);
    }
  }

  template <typename Enum>
  [[nodiscard]] Enum choice(std::uint8_t number, Enum last) const {
    require(number <= static_cast<std::uint8_t>(last));
    return static_cast<Enum>(number);
  }

  template <std::size_t kCount, typename T>
  [[nodiscard]] std::array<T, kCount> numbers(const flatbuffers::Vector<T>& stored) const {
    require(stored.size() == kCount);
    std::array<T, kCount> values{};
    std::ranges::copy(numbers_in(&stored), values.begin());
    return values;
  }

  const std::string& engine_;
};

}  // namespace

flatbuffers::Offset<index::Adapters> write_adapters(FlatBufferBuilder& builder, const Adapters& adapters) {
  if (adapters.empty()) return 0;
  return index::CreateAdapters(builder, write(builder, adapters.state), write(builder, adapters.preprocess),
                               write(builder, adapters.warps));
}

Adapters read_adapters(const index::Adapters& stored, const std::string& engine) {
  const Reader reader(engine);
  Adapters adapters;
  for (const auto* state : *stored.state()) adapters.state[state->input()->str()] = state->output()->str();
  for (const auto* how : *stored.preprocess()) adapters.preprocess[how->input()->str()] = reader.read(*how);
  for (const auto* how : *stored.warps()) adapters.warps[how->input()->str()] = reader.read(*how);
  return adapters;
}

}  // namespace tiercel::detail
