#include "engine/file/recipes/finder.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <tuple>
#include <utility>

#include "engine/file/recipes/forms.h"

namespace tiercel::detail::recipes {
namespace {

/// These two keep the work linear where weights repeat, or are mostly zeros.
constexpr std::size_t kMostAnchorsWithOneKey = 8;
constexpr std::uint32_t kMostMisses = 16;

/// For less than this, a read of its own takes longer than the stored bytes would.
constexpr std::size_t kFewestBytes = 4096;
constexpr std::size_t kFewestBytesInARead = 1024;

constexpr std::size_t kMostComparedAtOnce = std::size_t{2} << 20U;

/// A match is a run of slices: whole matrices where there are several, and otherwise lines.
std::size_t slice_count(const Recipe& form) { return form.matrices > 1 ? form.matrices : form.lines(); }

Recipe slices_of(const Recipe& form, std::size_t first, std::size_t count) {
  if (form.matrices > 1) return form.with_matrices(first, count);
  return form.transposes != 0 ? form.with_columns(first, count) : form.with_rows(first, count);
}

Recipe padded(Recipe form, std::size_t multiple) {
  form.target_pitch = (form.line_length() + multiple - 1) / multiple * multiple;
  form.padding = form.target_pitch - form.line_length();
  return form;
}

bool is_quick(const Recipe& recipe) {
  return recipe.target_bytes() >= kFewestBytes &&
         (recipe.columns == recipe.source_pitch ||
          recipe.columns * source_size(recipe.conversion) >= kFewestBytesInARead);
}

}  // namespace

Finder::Finder(std::vector<Recipe> forms, std::span<const Source> sources)
    : forms_(std::move(forms)), packer_(sources) {
  anchors_.reserve(3 * forms_.size());
  for (std::uint32_t form = 0; form < forms_.size(); ++form) {
    // A plan may change only a part, such as the queries of a joint projection, and a line may be all zeros.
    const std::size_t last = slice_count(forms_[form]) - 1;
    add_anchor(form, 0);
    if (last > 1) add_anchor(form, last / 2);
    if (last > 0) add_anchor(form, last);
  }
  std::ranges::sort(anchors_, [](const Anchor& a, const Anchor& b) {
    return std::tie(a.key[0], a.key[1], a.form, a.slice) < std::tie(b.key[0], b.key[1], b.form, b.slice);
  });
  filter_.resize(std::bit_ceil(anchors_.size() + 1));
  filter_shift_ = std::countl_zero((std::uint64_t{filter_.size()} * 64) - 1);
  for (const Anchor& anchor : anchors_) {
    const std::size_t bit = filter_bit(anchor.key[0]);
    filter_[bit / 64] |= std::uint64_t{1} << (bit % 64);
  }
}

void Finder::add_anchor(std::uint32_t form, std::size_t slice) {
  static_assert(sizeof(Key) <= kShortestLine);
  const Recipe line = slices_of(forms_[form], slice, 1);
  const std::size_t length = sizeof(Key) / target_size(line.conversion);
  Recipe start = line.transposes != 0 ? line.with_columns(0, 1).with_rows(0, length) : line.with_columns(0, length);
  start.target = 0;
  Key key{};
  packer_.pack(start, reinterpret_cast<std::byte*>(key.data()));
  // One value over and over would be found everywhere.
  if (key[0] != key[1]) anchors_.push_back({key, form, 0, slice});
}

std::size_t Finder::filter_bit(std::uint64_t start) const { return (start * 0x9E3779B97F4A7C15U) >> filter_shift_; }

std::vector<Recipe> Finder::find_in(std::span<const std::byte> blob) {
  std::vector<Recipe> found;
  std::size_t done = 0;
  // Weights are aligned from where they start, which may be anywhere in the blob.
  for (std::size_t position = 0; !anchors_.empty() && position + sizeof(Key) <= blob.size(); ++position) {
    std::uint64_t start = 0;
    std::memcpy(&start, &blob[position], sizeof start);
    const std::size_t bit = filter_bit(start);
    if (((filter_[bit / 64] >> (bit % 64)) & 1U) == 0) continue;
    if (std::optional<Recipe> recipe = match_at(blob.subspan(done), position - done)) {
      recipe->target += done;
      done = recipe->target + recipe->target_bytes();
      position = done - 1;
      found.push_back(*recipe);
    }
  }
  return found;
}

std::optional<Recipe> Finder::match_at(std::span<const std::byte> blob, std::size_t position) {
  Key key{};
  std::memcpy(key.data(), &blob[position], sizeof key);
  if (key[0] == key[1]) return std::nullopt;
  const auto is_before = [&](const Anchor& x) { return std::tie(x.key[0], x.key[1]) < std::tie(key[0], key[1]); };
  const std::span<Anchor> later(std::ranges::partition_point(anchors_, is_before), anchors_.end());
  std::optional<Recipe> best;
  for (Anchor& anchor : later.first(std::min(later.size(), kMostAnchorsWithOneKey))) {
    if (anchor.key != key) break;
    if (anchor.misses >= kMostMisses) continue;
    const Recipe& form = forms_[anchor.form];
    bool matches = false;
    std::size_t tried_pitch = 0;
    for (const std::size_t multiple : {1, 4, 8, 16, 32, 64, 128}) {
      const Recipe candidate = padded(form, multiple);
      if (std::exchange(tried_pitch, candidate.target_pitch) == candidate.target_pitch) continue;
      const std::optional<Recipe> match = grow(candidate, anchor.slice, blob, position);
      if (!match || !is_quick(*match)) continue;
      if (match->lines() == form.lines()) return match;
      matches = true;
      if (!best || match->target_bytes() > best->target_bytes()) best = match;
    }
    if (!matches) ++anchor.misses;
  }
  return best;
}

/// The longest run of the form's slices that the blob holds, with the given one at `position`.
std::optional<Recipe> Finder::grow(const Recipe& form, std::size_t slice, std::span<const std::byte> blob,
                                   std::size_t position) {
  const std::size_t slice_bytes = form.target_bytes() / slice_count(form);
  const std::size_t largest_batch = std::max<std::size_t>(kMostComparedAtOnce / slice_bytes, 1);
  // Batches grow, so that what is packed in vain stays in proportion to what agrees.
  const auto count_agreeing = [&](bool forwards, std::size_t most) {
    std::size_t count = 0;
    while (count < most) {
      const std::size_t batch = std::min({(16 * count) + 1, largest_batch, most - count});
      const std::size_t first = forwards ? slice + count : slice - count - batch;
      const std::byte* ours = packed(slices_of(form, first, batch)).data();
      const std::byte* theirs = &blob[position + (first * slice_bytes) - (slice * slice_bytes)];
      for (std::size_t i = 0; i < batch; ++i, ++count) {
        const std::size_t offset = (forwards ? i : batch - 1 - i) * slice_bytes;
        if (std::memcmp(ours + offset, theirs + offset, slice_bytes) != 0) return count;
      }
    }
    return count;
  };
  const std::size_t after =
      count_agreeing(true, std::min(slice_count(form) - slice, (blob.size() - position) / slice_bytes));
  if (after == 0) return std::nullopt;
  const std::size_t before = count_agreeing(false, std::min(slice, position / slice_bytes));
  Recipe match = slices_of(form, slice - before, before + after);
  match.target = position - (before * slice_bytes);
  return match;
}

std::span<const std::byte> Finder::packed(Recipe recipe) {
  recipe.target = 0;
  if (packed_.size() < recipe.target_bytes()) packed_.resize(recipe.target_bytes());
  tiles_.clear();
  cut_into_tiles(recipe, tiles_);
  for (const Recipe& tile : tiles_) packer_.pack(tile, packed_.data());
  return std::span(packed_).first(recipe.target_bytes());
}

}  // namespace tiercel::detail::recipes
