// An engine file holds the weights once, and gives back the plan's bytes exactly.
#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <cfenv>
#include <cmath>
#include <cstring>
#include <random>

#include "core/array.h"
#include "engine/file/engine_file.h"
#include "engine/file/recipes/reduced_blob.h"
#include "engine/models.h"

namespace tiercel::test {
namespace {

using Buffer = std::vector<std::byte>;
using detail::recipes::Conversion;
using detail::recipes::Recipe;
using detail::recipes::Scaling;

Array noise(DType dtype, const Dims& dims, unsigned seed = 1) {
  Array array(DType::float32, dims);
  std::minstd_rand random(seed);
  std::uniform_real_distribution<float> values(is_integer(dtype) ? 0 : -120, 120);
  std::generate_n(array.data<float>(), array.size(), [&] { return values(random); });
  return array.converted(dtype);
}

Buffer bytes_in(const Array& array) { return {array.data(), array.data() + array.bytes()}; }

/// [matrices, rows, columns] to [matrices, columns, rows], with zeros up to the pitch.
Buffer transposed(const Array& array, std::size_t matrices, std::size_t rows, std::size_t pitch) {
  const std::size_t size = item_size(array.dtype());
  const std::size_t count = array.size();
  const std::size_t columns = count / matrices / rows;
  Buffer result(matrices * columns * pitch * size);
  const std::byte* in = array.data();
  for (std::size_t i = 0; i < count; ++i) {
    const std::size_t line = (i / columns / rows * columns) + (i % columns);
    std::memcpy(&result[((line * pitch) + (i / columns % rows)) * size], in + (i * size), size);
  }
  return result;
}

template <typename Function>
Array changed(const Array& array, Function function) {
  Array result(DType::float32, array.dims());
  for (std::int64_t i = 0; i < array.size(); ++i) result.data<float>()[i] = function(array.data<float>()[i], i);
  return result;
}

/// The stretches stand at odd places, between other bytes.
Buffer plan_with(const std::vector<Buffer>& stretches) {
  Buffer plan(37, std::byte{7});
  for (const Buffer& stretch : stretches) {
    plan.insert(plan.end(), stretch.begin(), stretch.end());
    plan.resize(plan.size() + 11, std::byte{9});
  }
  return plan;
}

Buffer engine_with(const std::vector<Array>& weights, const Buffer& plan) {
  Network network;
  for (const Array& array : weights) {
    network.mark_output(network.add("Identity", {network.add_constant({array.data(), array.dtype(), array.dims()})}));
  }
  const detail::EngineFile file{{.name = "model", .model = detail::blob_of(detail::take_bytes(network.serialize()))},
                                {"format", "cuda", {detail::blob_of(detail::take_bytes(plan))}}};
  Buffer bytes;
  for (const detail::Bytes& piece : write_engine_file(file)) {
    bytes.insert(bytes.end(), piece.data.data(), piece.data.data() + piece.data.size());
  }
  return bytes;
}

Buffer plan_of(const Buffer& engine) {
  const detail::Bytes plan = detail::read_engine_file(detail::take_bytes(engine)).plan.blobs.at(0)();
  return {plan.data.data(), plan.data.data() + plan.data.size()};
}

/// Checks the round trip, and that the file holds little more of the stretches than `stored_bytes`.
void expect_stored_once(const std::vector<Array>& weights, const std::vector<Buffer>& stretches,
                        std::size_t stored_bytes = 0) {
  const Buffer plan = plan_with(stretches);
  const Buffer engine = engine_with(weights, plan);
  EXPECT_TRUE(plan_of(engine) == plan);
  EXPECT_LE(engine.size(), engine_with(weights, {}).size() + stored_bytes + 256 + (128 * stretches.size()));
}

TEST(Recipes, CoverEachTypeAndLayout) {
  using enum DType;
  for (const auto& [from, to] : std::vector<std::pair<DType, DType>>{{float32, float32},
                                                                     {float32, float16},
                                                                     {float32, bfloat16},
                                                                     {float16, float16},
                                                                     {float16, float32},
                                                                     {bfloat16, bfloat16},
                                                                     {int8, int8}}) {
    SCOPED_TRACE(std::string(to_string(from)) + " to " + std::string(to_string(to)));
    const Array matrix = noise(from, {83, 101});
    const Array filter = noise(from, {21, 35, 3, 3}, 2);
    expect_stored_once({matrix}, {bytes_in(matrix.converted(to))});
    expect_stored_once({matrix}, {transposed(matrix.converted(to), 1, 83, 83)});
    expect_stored_once({matrix}, {transposed(matrix.converted(to), 1, 83, 96)});
    expect_stored_once({matrix}, {transposed(matrix.converted(to), 83, 101, 128)});  // Only padded.
    expect_stored_once({filter}, {transposed(filter.converted(to), 21, 35, 35)});
    expect_stored_once({filter}, {transposed(filter.converted(to), 21, 35, 40)});
    expect_stored_once({filter}, {transposed(filter.converted(to), 1, 21, 21)});
  }
}

TEST(Recipes, CoverWeightsOfSeveralTilesAndThreads) {
  const Array wide = noise(DType::float32, {131, 4100});
  const Array deep = noise(DType::float32, {120, 250, 3, 3}, 2);
  const Array flat = noise(DType::float32, {270'000}, 3);
  expect_stored_once({wide, deep, flat}, {transposed(wide, 1, 131, 136), transposed(deep, 120, 250, 250),
                                          bytes_in(flat.converted(DType::float16))});
}

TEST(Recipes, CoverUnsignedCodes) {
  const Array codes = noise(DType::uint8, {70, 90});
  Buffer made_signed = transposed(codes, 1, 70, 70);
  for (std::byte& code : made_signed) code ^= std::byte{0x80};
  expect_stored_once({codes}, {made_signed});
}

TEST(Recipes, CoverThePartsOfTf32) {
  const auto nearest = [](float x, std::int64_t = 0) {
    return std::bit_cast<float>((std::bit_cast<std::uint32_t>(x) + 0x1000) & 0xFFFFE000);
  };
  const Array matrix = noise(DType::float32, {70, 90});
  const Array low = changed(matrix, [&](float x, std::int64_t) { return nearest(x - nearest(x)); });
  expect_stored_once({matrix}, {transposed(changed(matrix, nearest), 1, 70, 70), transposed(low, 1, 70, 70)});
}

TEST(Recipes, CoverExtremeValues) {
  const Array matrix = noise(DType::float32, {70, 90});
  std::int64_t place = 100;
  for (const std::uint32_t bits : {0x7F800000U, 0xFFC12345U, 0x7F800001U, 0x7F7FFFFFU, 0x33800001U, 1U, 0x80000000U}) {
    std::memcpy(matrix.data<float>() + (place += 41), &bits, sizeof bits);
  }
  const Array halves = noise(DType::float16, {70, 90}, 2);
  halves.data<std::uint16_t>()[100] = 0x7C01;
  expect_stored_once({matrix, halves},
                     {bytes_in(matrix.converted(DType::float16)), bytes_in(matrix.converted(DType::bfloat16)),
                      bytes_in(halves.converted(DType::float32))});
}

TEST(Recipes, CoverScalesWhateverTheCallersRounding) {
  const Array matrix = noise(DType::float32, {70, 90});
  const Array down = noise(DType::float32, {70}, 2);
  const Array across = noise(DType::float32, {90}, 3);
  const Array by_row = changed(matrix, [&](float x, std::int64_t i) { return x * down.data<float>()[i / 90]; });
  const Array by_column = changed(matrix, [&](float x, std::int64_t i) { return x * across.data<float>()[i % 90]; });
  const std::vector<Buffer> stretches{transposed(by_row.converted(DType::float16), 1, 70, 70), bytes_in(by_row),
                                      transposed(by_column, 1, 70, 70), bytes_in(by_column)};
  std::fesetround(FE_UPWARD);
  expect_stored_once({matrix, down, across}, stretches);
  EXPECT_EQ(std::fegetround(), FE_UPWARD);
  std::fesetround(FE_TONEAREST);
}

TEST(Recipes, CoverJoinedWeightsAndThoseThatChangedInPart) {
  const Array first = noise(DType::float32, {20, 900});
  const Array second = noise(DType::float32, {20, 400}, 2);
  const Array scaled = changed(first, [](float x, std::int64_t i) { return i % 900 < 300 ? x / 3 : x; });
  Buffer joined = transposed(scaled, 1, 20, 20);
  std::ranges::copy(transposed(second, 1, 20, 20), std::back_inserter(joined));
  expect_stored_once({first, second}, {joined}, (first.bytes() / 3) + 128);
}

TEST(Recipes, LeaveStoredALineThatDiffersInOneBit) {
  const Array matrix = noise(DType::float32, {70, 90});
  Buffer stretch = bytes_in(matrix);
  stretch[(20 * 360) + 200] ^= std::byte{1};
  expect_stored_once({matrix}, {stretch}, 360 + 128);
}

TEST(Recipes, CopeWithZerosAndRepeats) {
  const Array matrix = noise(DType::float32, {200, 256});
  const Array starts_with_zeros = changed(matrix, [](float x, std::int64_t i) { return i < 5000 ? 0 : x; });
  expect_stored_once({starts_with_zeros, starts_with_zeros}, std::vector(3, bytes_in(starts_with_zeros)));

  const Array zeros = changed(matrix, [](float, std::int64_t) { return 0; });
  const Array periodic = changed(matrix, [](float, std::int64_t i) { return i % 5; });
  const Array nearly = changed(periodic, [](float x, std::int64_t i) { return i % 250 == 249 ? -1 : x; });
  const Buffer plan = plan_with({bytes_in(zeros), bytes_in(nearly), bytes_in(periodic)});
  EXPECT_TRUE(plan_of(engine_with({zeros, periodic}, plan)) == plan);
}

TEST(Recipes, MakeNoMoreThanTheReaderAllows) {
  const Array matrix = noise(DType::float32, {64, 64});
  const Buffer plan = plan_with(std::vector(40, bytes_in(matrix)));
  EXPECT_TRUE(plan_of(engine_with({matrix}, plan)) == plan);
}

TEST(Recipes, RefuseDamageInWhatTheyRead) {
  const Array matrix = noise(DType::float32, {70, 90});
  const Buffer engine = engine_with({matrix}, plan_with({transposed(matrix.converted(DType::float16), 1, 70, 70)}));
  const auto place_of = [&](const Buffer& part) { return std::ranges::search(engine, part).begin() - engine.begin(); };
  const std::ptrdiff_t remainder = place_of(Buffer(37, std::byte{7}));
  for (const std::ptrdiff_t place : {place_of(bytes_in(matrix)) + 4003, remainder + 5, remainder + 64 + 8}) {
    Buffer damaged = engine;
    damaged.at(place) ^= std::byte{0x80};
    EXPECT_EQ(failure_of([&] { plan_of(damaged); }), ErrorCode::invalid_engine);
    EXPECT_NO_THROW(detail::read_engine_file(detail::take_bytes(damaged)));  // The plan may never be used.
  }
}

TEST(Recipes, AreRefusedBeforeAnyReadWhenMalformed) {
  constexpr std::uint64_t kHuge = std::uint64_t{1} << 63U;
  bool was_read = false;
  const auto note_read = [&](std::size_t, std::span<std::byte> into) {
    std::ranges::fill(into, std::byte{0});
    was_read = true;
  };
  const auto is_followed = [&](const std::vector<Recipe>& recipes, std::uint64_t count,
                               std::size_t checksum_bytes = 8) {
    Buffer instructions(sizeof count + (recipes.size() * sizeof(Recipe)) + checksum_bytes);
    std::memcpy(instructions.data(), &count, sizeof count);
    std::memcpy(&instructions[sizeof count], recipes.data(), recipes.size() * sizeof(Recipe));
    was_read = false;
    EXPECT_FALSE(detail::recipes::rebuild(instructions, {100, note_read}, {{4096, note_read}}));
    return was_read;
  };
  const Recipe good{.target = 100,
                    .factors = {0, 4096 - 128},
                    .rows = 32,
                    .columns = 32,
                    .source_pitch = 32,
                    .target_pitch = 32,
                    .conversion = Conversion::copy_4,
                    .scaling = Scaling::rows};
  EXPECT_TRUE(is_followed({good}, 1));
  EXPECT_FALSE(is_followed({good}, 2));
  EXPECT_FALSE(is_followed({good}, kHuge));
  EXPECT_FALSE(is_followed({good}, 1, 0));
  EXPECT_FALSE(is_followed({good}, 1, 9));
  EXPECT_FALSE(is_followed({good, good}, 2));
  int number = 0;
  for (void (*spoil)(Recipe&) :
       std::initializer_list<void (*)(Recipe&)>{[](Recipe& x) { x.target = 101; },
                                                [](Recipe& x) { x.weights.source = 1; },
                                                [](Recipe& x) { x.weights.offset = 1; },
                                                [](Recipe& x) { x.weights.offset = -1; },
                                                [](Recipe& x) { x.factors.source = 1; },
                                                [](Recipe& x) { ++x.factors.offset; },
                                                [](Recipe& x) { x.matrices = 0; },
                                                [](Recipe& x) { x.matrices = 2, x.rows = 16; },
                                                [](Recipe& x) { x.matrices = kHuge + 1, x.scaling = Scaling::none; },
                                                [](Recipe& x) { x.rows = 0; },
                                                [](Recipe& x) { x.columns = 0, x.padding = 32; },
                                                [](Recipe& x) { x.source_pitch = 31; },
                                                [](Recipe& x) { x.source_pitch = kHuge; },
                                                [](Recipe& x) { x.target_pitch = 31; },
                                                [](Recipe& x) { x.padding = 1; },
                                                [](Recipe& x) { x.padding = 1000, x.target_pitch = 1032; },
                                                [](Recipe& x) { x.conversion = Conversion::copy_2; },
                                                [](Recipe& x) { x.conversion = Conversion{200}; },
                                                [](Recipe& x) { x.scaling = Scaling{3}; },
                                                [](Recipe& x) { x.transposes = 2; }}) {
    Recipe bad = good;
    spoil(bad);
    EXPECT_FALSE(is_followed({bad}, 1)) << "change " << number;
    ++number;
  }
}

}  // namespace
}  // namespace tiercel::test
