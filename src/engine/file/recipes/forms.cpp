#include "engine/file/recipes/forms.h"

#include "core/system/model_file.h"
#include "tiercel/types.h"

namespace tiercel::detail::recipes {
namespace {

constexpr std::size_t kFewestElements = 4096;
/// Each matrix is tried with each vector of a fitting length, so the number of pairs needs a bound.
constexpr std::size_t kMostScaledForms = std::size_t{1} << 18U;

struct Weights {
  Place place;
  DType dtype;
  std::size_t elements = 1;
  std::vector<std::size_t> dims;  ///< Without those that are 1.
};

std::vector<Conversion> conversions_from(DType dtype) {
  using enum Conversion;
  switch (dtype) {
    case DType::float32: return {copy_4, float32_to_float16, float32_to_bfloat16, tf32_high, tf32_low};
    case DType::float16: return {copy_2, float16_to_float32};
    case DType::bfloat16: return {copy_2};
    case DType::int32: return {copy_4};
    case DType::int8:
    case DType::uint8: return {copy_1, flip_sign_bit};
    case DType::float8_e4m3fn:
    case DType::float8_e5m2: return {copy_1};
    default: return {};
  }
}

/// Leaves out a tensor whose bytes are not all there: nothing has checked one that no node uses.
std::vector<Weights> weights_in(std::span<const std::byte> model,
                                const std::map<std::string, std::span<const std::byte>>& external_files) {
  std::map<std::string, std::pair<std::size_t, std::size_t>> numbers_and_sizes{{"", {0, model.size()}}};
  std::size_t number = 0;
  for (const auto& [location, bytes] : external_files) numbers_and_sizes.insert({location, {++number, bytes.size()}});
  std::vector<Weights> all;
  for (const RawTensor& tensor : raw_tensors_of(model)) {
    const auto file = numbers_and_sizes.find(tensor.location);
    const auto dtype = static_cast<DType>(tensor.element_type);
    if (file == numbers_and_sizes.end() || conversions_from(dtype).empty()) continue;
    const auto [source, size] = file->second;
    Weights weights{{source, tensor.offset}, dtype};
    bool fits = tensor.offset <= size;
    for (const std::uint64_t dim : tensor.dims) {
      fits = fits && !__builtin_mul_overflow(weights.elements, dim, &weights.elements);
      if (dim != 1) weights.dims.push_back(dim);
    }
    if (fits && weights.elements <= (size - tensor.offset) / item_size(dtype)) all.push_back(std::move(weights));
  }
  return all;
}

std::vector<Recipe> layouts_of(const Weights& weights) {
  std::vector<Recipe> layouts;
  const auto add = [&](std::size_t matrices, std::size_t rows, bool transposes) {
    const std::size_t columns = weights.elements / matrices / rows;
    Recipe layout{.weights = weights.place,
                  .matrices = matrices,
                  .rows = rows,
                  .columns = columns,
                  .source_pitch = columns,
                  .transposes = transposes};
    layout.target_pitch = layout.line_length();
    if (layout.line_length() >= kShortestLine) layouts.push_back(layout);
  };
  const std::vector<std::size_t>& dims = weights.dims;
  add(1, dims.size() > 1 && weights.elements / dims[0] >= kShortestLine ? dims[0] : 1, false);
  if (dims.size() > 1) add(1, dims[0], true);                         // KN to NK, and IOHW to OHWI.
  if (dims.size() > 2) add(dims[0], dims[1], true);                   // OIHW to OHWI.
  if (dims.size() > 2) add(1, weights.elements / dims.back(), true);  // The last axis goes first.
  return layouts;
}

void add_conversions(Recipe layout, DType dtype, std::vector<Recipe>& forms) {
  for (const Conversion conversion : conversions_from(dtype)) {
    layout.conversion = conversion;
    forms.push_back(layout);
  }
}

void add_scaled_forms(const std::vector<Weights>& all, std::vector<Recipe>& forms) {
  std::map<std::size_t, std::vector<Place>> vectors_by_length;
  for (const Weights& weights : all) {
    if (weights.dtype == DType::float32 && weights.dims.size() == 1) {
      vectors_by_length[weights.elements].push_back(weights.place);
    }
  }
  const std::size_t most = forms.size() + kMostScaledForms;
  for (const Weights& weights : all) {
    if (weights.dtype != DType::float32 || weights.dims.size() != 2 || weights.elements < kFewestElements) continue;
    for (Recipe layout : layouts_of(weights)) {
      for (const Scaling scaling : {Scaling::rows, Scaling::columns}) {
        layout.scaling = scaling;
        for (const Place factors : vectors_by_length[scaling == Scaling::rows ? layout.rows : layout.columns]) {
          if (forms.size() >= most) return;
          layout.factors = factors;
          add_conversions(layout, weights.dtype, forms);
        }
      }
    }
  }
}

}  // namespace

std::vector<Recipe> forms_of_weights(std::span<const std::byte> model,
                                     const std::map<std::string, std::span<const std::byte>>& external_files) {
  const std::vector<Weights> all = weights_in(model, external_files);
  std::vector<Recipe> forms;
  for (const Weights& weights : all) {
    if (weights.elements < kFewestElements) continue;
    for (const Recipe& layout : layouts_of(weights)) add_conversions(layout, weights.dtype, forms);
  }
  add_scaled_forms(all, forms);
  return forms;
}

}  // namespace tiercel::detail::recipes
