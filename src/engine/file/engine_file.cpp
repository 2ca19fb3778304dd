#include "engine/file/engine_file.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "core/fail.h"
#include "core/precision.h"
#include "core/system/model_file.h"
#include "engine/build/adapters/stored.h"
#include "engine/file/file_kind.h"
#include "engine/file/recipes/finder.h"
#include "engine/file/recipes/forms.h"
#include "engine/file/recipes/reduced_blob.h"
#include "engine/file/stored_numbers.h"
#include "engine/plugins/stored_plugins.h"
#include "engine_file_generated.h"

namespace tiercel::detail {
namespace {

static_assert(std::endian::native == std::endian::little, "the header is read and written as it lies in memory");

constexpr std::uint64_t kFormatVersion = 1;
constexpr std::size_t kAlignment = 64;

struct Header {
  std::array<char, 8> magic;
  std::uint64_t format_version;
  std::uint64_t file_size;
  std::uint64_t index_size;
  std::uint64_t index_checksum;
};

std::size_t aligned(std::size_t size) { return (size + kAlignment - 1) / kAlignment * kAlignment; }

Bytes padding_after(std::size_t size) {
  static constexpr std::array<std::byte, kAlignment> kZeros{};
  return {std::span(kZeros).first(aligned(size) - size), nullptr};
}

Bytes stripped(const Bytes& model) {
  std::vector<std::byte> copy = without_exporter_notes(model.data);
  return copy.empty() ? model : take_bytes(std::move(copy));
}

InputShapes read_shapes(const index::InputShapes& stored) {
  InputShapes shapes;
  for (const index::InputShape* shape : *stored.inputs()) shapes[shape->input()->str()] = numbers_in(shape->dims());
  return shapes;
}

flatbuffers::Offset<index::InputShapes> write_shapes(flatbuffers::FlatBufferBuilder& builder,
                                                     const InputShapes& shapes) {
  std::vector<flatbuffers::Offset<index::InputShape>> inputs;
  inputs.reserve(shapes.size());
  for (const auto& [input, dims] : shapes)
    inputs.push_back(index::CreateInputShapeDirect(builder, input.c_str(), &dims));
  return index::CreateInputShapesDirect(builder, &inputs);
}

std::vector<recipes::ReducedBlob> without_weights(const std::vector<Blob>& plan, const Bytes& model,
                                                  const std::map<std::string, Bytes>& external_files) {
  if (plan.empty()) return {};
  std::vector<recipes::Source> sources{recipes::source_over(model.data)};
  std::map<std::string, std::span<const std::byte>> contents;
  for (const auto& [location, bytes] : external_files) {
    sources.push_back(recipes::source_over(bytes.data));
    contents[location] = bytes.data;
  }
  recipes::Finder finder(recipes::forms_of_weights(model.data, contents), sources);
  std::vector<recipes::ReducedBlob> reduced;
  reduced.reserve(plan.size());
  for (const Blob& blob : plan) {
    const Bytes bytes = blob();
    reduced.push_back(recipes::reduce(bytes, finder.find_in(bytes.data), sources));
  }
  return reduced;
}

class Reader {
 public:
  using ReadRange = std::function<Bytes(std::size_t offset, std::size_t size)>;

  Reader(std::string name, recipes::Source whole, ReadRange read)
      : name_(std::move(name)), size_(whole.size), whole_(std::move(whole)), read_(std::move(read)) {}

  EngineFile read() {
    const Header header = read_header();
    const Bytes index_bytes = blob_at(sizeof(Header), header.index_size, header.index_checksum, "index")();
    flatbuffers::Verifier verifier(reinterpret_cast<const std::uint8_t*>(index_bytes.data.data()),
                                   std::min<std::size_t>(index_bytes.data.size(), FLATBUFFERS_MAX_BUFFER_SIZE - 1));
    if (!index::VerifyIndexBuffer(verifier)) refuse_damage(name_, "its index is malformed");
    blobs_start_ = aligned(sizeof(Header) + header.index_size);

    const index::Index& index = *index::GetIndex(index_bytes.data.data());
    EngineFile file{.plan = {.format = index.plan_format()->str(), .device = index.plan_device()->str()}};
    file.plan.blobs = plan_blobs(index);
    file.portable.name = index.name()->str();
    file.portable.model = blob(*index.model(), "model");
    file.portable.precision = precision_named(index.precision()->str());
    for (const index::ExternalFile* external : *index.external_files()) {
      file.portable.external_files[external->location()->str()] = blob(*external->data(), "external data");
    }
    for (const index::Profile* profile : *index.profiles()) {
      file.portable.shapes[profile->input()->str()] = {numbers_in(profile->min()), numbers_in(profile->opt()),
                                                       numbers_in(profile->max())};
    }
    for (std::size_t i = 0; index.pins() != nullptr && i < index.pins()->size(); ++i) {
      const index::Pin& pin = *index.pins()->Get(i);
      file.portable.pins.push_back({pin.node()->str(), pin.operands(), pin.results(), pin.reason()->str()});
    }
    if (index.adapters() != nullptr) file.portable.adapters = read_adapters(*index.adapters(), name_);
    if (index.plugins() != nullptr) file.portable.plugins = decode_calls(blob(*index.plugins(), "plugins")().data);
    if (index.multiple_of() != nullptr) file.portable.multiple_of = read_shapes(*index.multiple_of());
    for (const auto& [input, steps] : file.portable.multiple_of) check_multiples(input, steps, file.portable.shapes);
    for (std::size_t i = 0; index.tuned_shapes() != nullptr && i < index.tuned_shapes()->size(); ++i) {
      file.portable.tuned_shapes.push_back(read_shapes(*index.tuned_shapes()->Get(i)));
    }
    for (std::size_t i = 0; index.caps() != nullptr && i < index.caps()->size(); ++i) {
      file.portable.caps[index.caps()->Get(i)->name()->str()] = index.caps()->Get(i)->room();
    }
    check_caps(file.portable.caps);
    return file;
  }

 private:
  [[noreturn]] static void refuse_damage(const std::string& name, const std::string& cause) {
    fail(ErrorCode::invalid_engine, "the engine {} is damaged: {}; copy it again, or build it again", name, cause);
  }

  [[nodiscard]] Header read_header() const {
    const Bytes start = read_(0, std::min(size_, kAlignment));
    if (!starts_with(start.data, kEngineMagic)) {
      const bool looks_like_onnx = starts_with(start.data, "\x08");
      fail(ErrorCode::invalid_engine, "{} is not a Tiercel engine: it is {}", name_,
           recognise_mistake(start.data)
               .value_or(looks_like_onnx ? "probably an ONNX model; build an engine from it" : "of an unknown kind"));
    }
    Header header{};
    if (start.data.size() < sizeof(header)) refuse_damage(name_, "it is cut short inside its header");
    std::memcpy(&header, start.data.data(), sizeof(header));
    if (header.format_version > kFormatVersion) {
      fail(ErrorCode::invalid_engine,
           "the engine {} has the newer format {}, and this release reads up to {}; upgrade Tiercel", name_,
           header.format_version, kFormatVersion);
    }
    if (header.format_version == 0) refuse_damage(name_, "its format's version is zero");
    if (header.file_size != size_) {
      refuse_damage(name_, fmt::format("it has {} bytes, and should have {}", size_, header.file_size));
    }
    return header;
  }

  [[nodiscard]] std::vector<index::Extent> extents_in(const flatbuffers::Vector<const index::Extent*>* stored) const {
    if (stored == nullptr || stored->size() == 0) return {};
    // The verifier checks the alignment of a vector's length, and not that of its elements.
    if (reinterpret_cast<std::uintptr_t>(stored->Data()) % alignof(index::Extent) != 0) {
      refuse_damage(name_, "its index is malformed");
    }
    return {stored->Get(0), stored->Get(0) + stored->size()};
  }

  /// Recipes are not looked at until their blob is called for, since those of another release may mean anything.
  [[nodiscard]] std::vector<Blob> plan_blobs(const index::Index& index) const {
    const auto sources = std::make_shared<std::vector<recipes::Source>>(1, source(*index.model(), "model"));
    for (const index::ExternalFile* external : *index.external_files()) {
      sources->push_back(source(*external->data(), "external data"));
    }
    const std::vector<index::Extent> stored = extents_in(index.plan());
    const std::vector<index::Extent> instructions = extents_in(index.plan_recipes());
    std::vector<Blob> blobs;
    for (std::size_t i = 0; i < stored.size(); ++i) {
      if (i >= instructions.size() || instructions[i].size() == 0) {
        blobs.push_back(blob(stored[i], "plan"));
        continue;
      }
      blobs.emplace_back(
          [sources, name = name_, read = blob(instructions[i], "plan"), rest = source(stored[i], "plan")] {
            std::optional<Bytes> bytes = recipes::rebuild(read().data, rest, *sources);
            if (!bytes) refuse_damage(name, "its plan, or a weight that the plan is made from, has changed");
            return std::move(*bytes);
          });
    }
    return blobs;
  }

  [[nodiscard]] std::size_t start_of(const index::Extent& extent) const {
    return blobs_start_ + std::min<std::size_t>(extent.offset(), size_);
  }

  void check_range(std::size_t offset, std::size_t size, const char* part) const {
    if (offset > size_ || size > size_ - offset) refuse_damage(name_, fmt::format("its {} lies beyond its end", part));
  }

  /// For reading parts of a blob, which its checksum cannot vouch for.
  [[nodiscard]] recipes::Source source(const index::Extent& extent, const char* part) const {
    const std::size_t start = start_of(extent);
    check_range(start, extent.size(), part);
    return {extent.size(),
            [start, read = whole_.read](std::size_t offset, std::span<std::byte> into) { read(start + offset, into); }};
  }

  [[nodiscard]] Blob blob(const index::Extent& extent, const char* part) const {
    return blob_at(start_of(extent), extent.size(), extent.checksum(), part);
  }

  [[nodiscard]] Blob blob_at(std::size_t offset, std::size_t size, std::uint64_t expected, const char* part) const {
    check_range(offset, size, part);
    return [=, name = name_, read = read_] {
      Bytes bytes = read(offset, size);
      if (kChecksChecksums && checksum(bytes.data) != expected)
        refuse_damage(name, fmt::format("the checksum of its {} is wrong", part));
      return bytes;
    };
  }

  [[nodiscard]] Precision precision_named(const std::string& text) const {
    for (const Precision precision : kPrecisions) {
      if (to_string(precision) == text) return precision;
    }
    fail(ErrorCode::invalid_engine, "the engine {} has the precision '{}', which this release lacks; upgrade Tiercel",
         name_, text);
  }

  std::string name_;
  std::size_t size_;
  recipes::Source whole_;
  ReadRange read_;
  std::size_t blobs_start_ = 0;
};

}  // namespace

std::vector<Bytes> write_engine_file(const EngineFile& file) {
  std::vector<Bytes> blobs;
  std::size_t blobs_size = 0;
  const auto add = [&](const Bytes& bytes) {
    const index::Extent extent(blobs_size, bytes.data.size(), checksum(bytes.data));
    blobs.insert(blobs.end(), {bytes, padding_after(bytes.data.size())});
    blobs_size += aligned(bytes.data.size());
    return extent;
  };

  const Bytes model_bytes = stripped(file.portable.model());
  std::map<std::string, Bytes> external_bytes;
  for (const auto& [location, blob] : file.portable.external_files) external_bytes[location] = blob();

  flatbuffers::FlatBufferBuilder builder;
  std::vector<index::Extent> plan;
  std::vector<index::Extent> plan_recipes;
  for (const auto& [remainder, instructions] : without_weights(file.plan.blobs, model_bytes, external_bytes)) {
    plan.push_back(add(remainder));
    plan_recipes.push_back(add(instructions));
  }
  const index::Extent model = add(model_bytes);
  std::vector<flatbuffers::Offset<index::ExternalFile>> external_files;
  for (const auto& [location, bytes] : external_bytes) {
    const index::Extent data = add(bytes);
    external_files.push_back(index::CreateExternalFile(builder, builder.CreateString(location), &data));
  }
  std::vector<flatbuffers::Offset<index::Profile>> profiles;
  profiles.reserve(file.portable.shapes.size());
  for (const auto& [input, range] : file.portable.shapes) {
    profiles.push_back(index::CreateProfileDirect(builder, input.c_str(), &range.min, &range.opt, &range.max));
  }
  std::vector<flatbuffers::Offset<index::Pin>> pins;
  pins.reserve(file.portable.pins.size());
  for (const auto& [node, operands, results, reason] : file.portable.pins) {
    pins.push_back(
        index::CreatePin(builder, builder.CreateString(node), operands, results, builder.CreateString(reason)));
  }
  std::vector<flatbuffers::Offset<index::InputShapes>> tuned_shapes;
  tuned_shapes.reserve(file.portable.tuned_shapes.size());
  for (const InputShapes& shapes : file.portable.tuned_shapes) tuned_shapes.push_back(write_shapes(builder, shapes));
  const auto multiple_of = write_shapes(builder, file.portable.multiple_of);
  std::vector<flatbuffers::Offset<index::Cap>> caps;
  caps.reserve(file.portable.caps.size());
  for (const auto& [name, room] : file.portable.caps)
    caps.push_back(index::CreateCap(builder, builder.CreateString(name), room));
  std::optional<index::Extent> plugins;
  if (!file.portable.plugins.empty()) plugins = add(take_bytes(encode_calls(file.portable.plugins)));
  // Only the file's own name is kept: its folder says more about the builder's machine than about the model.
  const std::string name = std::filesystem::path(file.portable.name).filename();
  builder.Finish(index::CreateIndexDirect(
      builder, name.c_str(), &model, &external_files, std::string(to_string(file.portable.precision)).c_str(),
      &profiles, file.plan.format.c_str(), file.plan.device.c_str(), &plan, &pins,
      write_adapters(builder, file.portable.adapters), plugins ? &*plugins : nullptr, multiple_of, &tuned_shapes, &caps,
      plan.empty() ? nullptr : &plan_recipes));

  const Bytes index = copy_bytes(std::as_bytes(std::span(builder.GetBufferPointer(), builder.GetSize())));
  const std::size_t front_size = sizeof(Header) + index.data.size();
  Header header{{}, kFormatVersion, aligned(front_size) + blobs_size, index.data.size(), checksum(index.data)};
  std::ranges::copy(kEngineMagic, header.magic.begin());
  blobs.insert(blobs.begin(), {copy_bytes(std::as_bytes(std::span(&header, 1))), index, padding_after(front_size)});
  return blobs;
}

EngineFile read_engine_file(const std::string& path) {
  const auto file = std::make_shared<const InputFile>(path);
  const auto read = [file](std::size_t offset, std::size_t size) { return read_bytes(*file, offset, size); };
  const auto read_into = [file](std::size_t offset, std::span<std::byte> into) { file->read(offset, into); };
  return Reader("'" + path + "'", {file->size(), read_into}, read).read();
}

EngineFile read_engine_file(const Bytes& bytes) {
  const auto read = [bytes](std::size_t offset, std::size_t size) {
    return Bytes{bytes.data.subspan(offset, size), bytes.owner};
  };
  const auto read_into = [bytes](std::size_t offset, std::span<std::byte> into) {
    std::copy_n(bytes.data.data() + offset, into.size(), into.data());
  };
  return Reader("'<bytes>'", {bytes.data.size(), read_into}, read).read();
}

}  // namespace tiercel::detail
