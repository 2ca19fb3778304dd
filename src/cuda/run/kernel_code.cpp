#include "cuda/run/kernel_code.h"

#include <elf.h>

#include <algorithm>
#include <cstdint>
#include <string>

namespace tiercel::cuda {
namespace {

constexpr std::string_view kFatBinaryMagic = "\x50\xED\x55\xBA";

std::string_view bytes_from(std::string_view code, std::size_t offset) {
  return code.substr(std::min(offset, code.size()));
}

/// Zeros stand for what lies beyond the end.
template <class Record>
Record record_at(std::string_view code, std::size_t offset) {
  Record record{};
  bytes_from(code, offset).copy(reinterpret_cast<char*>(&record), sizeof record);
  return record;
}

std::string_view elf_section(std::string_view elf, std::string_view name) {
  const auto header = record_at<Elf64_Ehdr>(elf, 0);
  const auto section = [&](std::size_t i) {
    return record_at<Elf64_Shdr>(elf, header.e_shoff + i * header.e_shentsize);
  };
  const std::string_view names = bytes_from(elf, section(header.e_shstrndx).sh_offset);
  for (std::size_t i = 0; i < header.e_shnum; ++i) {
    const std::string_view found = bytes_from(names, section(i).sh_name);
    if (found.substr(0, found.find('\0')) == name)
      return bytes_from(elf, section(i).sh_offset).substr(0, section(i).sh_size);
  }
  return {};
}

/// A kernel's attributes, as `cuobjdump -elf` lists them, have one record for each parameter.
std::size_t parameters_in_cubin(std::string_view cubin, std::string_view entry) {
  struct Attribute {
    std::uint8_t format;
    std::uint8_t kind;
    std::uint16_t value;
  };
  constexpr std::uint8_t kValueIsLength = 4;
  constexpr std::uint8_t kParameter = 0x17;
  constexpr std::uint8_t kLargeParameter = 0x45;
  const std::string_view attributes = elf_section(cubin, ".nv.info." + std::string(entry));
  std::size_t count = 0;
  for (std::size_t at = 0; at < attributes.size(); at += sizeof(Attribute)) {
    const auto attribute = record_at<Attribute>(attributes, at);
    if (attribute.kind == kParameter || attribute.kind == kLargeParameter) ++count;
    if (attribute.format == kValueIsLength) at += attribute.value;
  }
  return count;
}

/// Takes the next word or bracket from `text`, after any spaces and comments. Empty at the end.
std::string_view take_ptx_token(std::string_view& text) {
  while (true) {
    text = bytes_from(text, text.find_first_not_of(" \t\r\n"));
    if (!text.starts_with("//") && !text.starts_with("/*")) break;
    const std::string_view closer = text.starts_with("//") ? "\n" : "*/";
    text = bytes_from(bytes_from(text, text.find(closer, 2)), closer.size());
  }
  const std::string_view token = text.substr(0, text.find_first_of(" \t\r\n(){},;/.", 1));
  const std::size_t length = token.find_first_of("(){},;") == 0 ? 1 : token.size();
  text.remove_prefix(length);
  return token.substr(0, length);
}

std::size_t parameters_in_ptx(std::string_view ptx, std::string_view entry) {
  while (!ptx.empty()) {
    if (take_ptx_token(ptx) != ".entry" || take_ptx_token(ptx) != entry || take_ptx_token(ptx) != "(") continue;
    std::size_t count = 0;
    for (std::string_view token; !ptx.empty() && token != ")"; token = take_ptx_token(ptx)) count += token == ".param";
    return count;
  }
  return 0;
}

}  // namespace

bool is_cuda_source(std::string_view code) {
  return !code.starts_with(ELFMAG) && !code.starts_with(kFatBinaryMagic) && take_ptx_token(code) != ".version";
}

std::optional<std::size_t> count_parameters(std::string_view code, std::string_view entry) {
  if (code.starts_with(kFatBinaryMagic)) return std::nullopt;
  const std::size_t count =
      code.starts_with(ELFMAG) ? parameters_in_cubin(code, entry) : parameters_in_ptx(code, entry);
  return count > 0 ? std::optional(count) : std::nullopt;
}

}  // namespace tiercel::cuda
