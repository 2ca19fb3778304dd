#include "cuda/codegen/functor.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "core/fail.h"
#include "cuda/tactics/arithmetic.h"

namespace tiercel::cuda {
namespace {

using plan::Address;
using plan::ScalarProgram;

/// The program with its last axis split into vectors and lanes.
ScalarProgram with_lanes(const ScalarProgram& program, int width) {
  expect(program.space.back().is_multiple_of(width), "a vector width that divides the axis");
  Shape space = program.space;
  space.back() = space.back() / width;
  space.emplace_back(width);
  std::vector<Expr> indices = indices_of(space);
  indices[indices.size() - 2] = indices[indices.size() - 2] * width + indices.back();
  return program.reindexed(space, indices);
}

bool uses_axis(const ir::Guards& guards, int axis) {
  return std::ranges::any_of(guards, [&](const Expr& guard) { return guard.uses_index(axis); });
}

/// A guard such as `8 i + lane - 16 >= 0` holds for all lanes or for none.
ir::Guards lane_free(ir::Guards guards, const Shape& space) {
  const int lane_axis = static_cast<int>(space.size()) - 1;
  for (Expr& guard : guards) {
    if (const Expr coarse = guard / space.back(); !coarse.uses_index(lane_axis)) guard = coarse;
  }
  return guards;
}

/// The offset of lane 0, where the lanes follow it in memory from an aligned start.
std::optional<Expr> start_of_run(const Address& address, const Shape& space) {
  const int lane_axis = static_cast<int>(space.size()) - 1;
  const std::int64_t width = space.back().constant();
  const Expr start = address.offset - Expr::index(lane_axis, width);
  const auto keeps_alignment = [&](const plan::Lookup& lookup) { return lookup.stride.is_multiple_of(width); };
  const bool is_run = !start.uses_index(lane_axis) && start.is_multiple_of(width) &&
                      !uses_axis(lane_free(address.guards, space), lane_axis) &&
                      std::ranges::all_of(address.lookups, keeps_alignment);
  return is_run ? std::optional(start) : std::nullopt;
}

std::string index_list(std::size_t rank, std::string_view type) {
  std::string text;
  for (std::size_t axis = 0; axis < rank; ++axis) text += fmt::format(", {}i{}", type, axis);
  return text;
}

/// An 8-bit float is held as its bits. This names the type that gives them their meaning.
std::string_view meaning_of(DType dtype) {
  if (!is_8_bit_float(dtype)) return stored_type_name(dtype);
  return dtype == DType::float8_e5m2 ? "e5m2" : "e4m3";
}

bool is_byte_code(DType dtype) { return dtype == DType::int8 || dtype == DType::uint8 || is_8_bit_float(dtype); }

/// Writes each instruction once where all lanes agree on it, and else as an array.
class BodyWriter {
 public:
  BodyWriter(Symbols& symbols, const ScalarProgram& program, int width)
      : symbols_(&symbols),
        program_(with_lanes(program, width)),
        width_(width),
        lane_axis_(static_cast<int>(program.space.size())) {
    for (const plan::Instruction& instruction : program_.instructions) {
      std::visit([&](const auto& what) { write(what, instruction.dtype); }, instruction.what);
    }
    for (const plan::Store& store : program_.stores) write(store);
  }

  /// The struct up to and including `fetch`.
  [[nodiscard]] std::string opening(std::string_view name) const {
    return fmt::format(
        "struct {} {{\n  static constexpr int kWidth = {};\n  struct Inputs {{\n{}  }};\n"
        "  static INLINE Inputs fetch(const Args& args{}) {{\n    Inputs in;\n{}    return in;\n  }}\n",
        name, width_, members_, index_list(lane_axis_, "Index "), fetches_);
  }
  [[nodiscard]] const std::string& body() const { return body_; }
  [[nodiscard]] const std::string& last_value() const { return values_.back().text; }
  [[nodiscard]] std::string for_lanes() const {
    return fmt::format("UNROLL for (int lane = 0; lane < {}; ++lane)", width_);
  }

 private:
  struct Named {
    std::string text;  ///< Valid inside a loop over the lanes.
    bool varies;
    std::string codes = {};  ///< All lanes at once, where they are packed bytes.
  };

  [[nodiscard]] std::string next_name() const { return fmt::format("v{}", values_.size()); }

  void define(DType dtype, const std::string& expression, bool varies) {
    const std::string name = next_name();
    body_ += varies ? fmt::format("    {0} {1}[{2}];\n    {3} {1}[lane] = {4};\n", value_type_name(dtype), name, width_,
                                  for_lanes(), expression)
                    : fmt::format("    const {} {} = {};\n", value_type_name(dtype), name, expression);
    values_.push_back({varies ? name + "[lane]" : name, varies});
  }

  void write(const plan::Literal& literal, DType dtype) {
    const Scalar value =
        is_8_bit_float(dtype) ? Scalar(to_float8(static_cast<float>(literal.value.real()), dtype)) : literal.value;
    values_.push_back({literal_text(value, dtype), false});
  }

  void write(const plan::IndexValue& index, DType dtype) {
    define(dtype, symbols_->text(index.value, lane_axis_), index.value.uses_index(lane_axis_));
  }

  void write(const plan::GuardTest& test, DType dtype) {
    const ir::Guards guards = lane_free(test.guards, program_.space);
    define(dtype, symbols_->text(guards, lane_axis_), uses_axis(guards, lane_axis_));
  }

  void write(const plan::AnchorResult& anchor, DType dtype) {
    values_.push_back({fmt::format("{}(result{}[lane])", value_type_name(dtype), anchor.result), true});
  }

  void write(const plan::Neighbour& neighbour, DType dtype) {
    expect(width_ % 2 == 0, "both neighbours in one vector");
    define(dtype, fmt::format("[&](int lane) {{ return {}; }}(lane ^ 1)", values_[neighbour.value].text), true);
  }

  /// Converts to or from packed bytes, if the instruction is such a conversion. See `codes.cuh`.
  bool write_packed(const plan::Apply& apply, DType dtype) {
    const Named x = values_[apply.operands[0]];
    const DType from = program_.instructions[apply.operands[0]].dtype;
    if (apply.op == ir::ScalarOp::cast && dtype == DType::float32 && !x.codes.empty()) {
      define(dtype, fmt::format("value_of_code<{}>({}, lane)", meaning_of(from), x.codes), true);
    } else if (apply.op == ir::ScalarOp::round_cast && is_byte_code(dtype) && x.varies && width_ % 4 == 0) {
      const std::string name = next_name();
      body_ += fmt::format(
          "    f32 {0}_real[{1}];\n    {2} {0}_real[lane] = {3};\n    const auto {0} = round_to_codes<{4}, "
          "{5}>({0}_real);\n",
          name, width_, for_lanes(), x.text, meaning_of(dtype), stored_type_name(dtype));
      values_.push_back({name + "[lane]", true, name});
    } else {
      return false;
    }
    return symbols_->packs_codes = true;
  }

  void write(const plan::Apply& apply, DType dtype) {
    if (write_packed(apply, dtype)) return;
    std::string call = fmt::format("op::{}", ir::to_string(apply.op));
    if (apply.op == ir::ScalarOp::cast) call += fmt::format("<{}>", stored_type_name(dtype));
    if (apply.op == ir::ScalarOp::round_cast) call += fmt::format("<{}>", meaning_of(dtype));
    const DType from = program_.instructions[apply.operands[0]].dtype;
    if (apply.op == ir::ScalarOp::cast && is_8_bit_float(from)) {
      const Named codes = values_[apply.operands[0]];
      return define(dtype, fmt::format("{}(widen({}{{{}}}))", call, meaning_of(from), codes.text), codes.varies);
    }
    if (apply.op == ir::ScalarOp::bitcast) {
      call += fmt::format("<{}, {}>", stored_type_name(dtype), stored_type_name(from));
    }
    bool varies = false;
    std::string_view separator = "(";
    for (const int operand : apply.operands) {
      call += std::string(separator) + values_[operand].text;
      separator = ", ";
      varies |= values_[operand].varies;
    }
    define(dtype, call + ")", varies);
  }

  void write(const plan::Check& check, DType /*dtype*/) {
    body_ +=
        fmt::format("    {} if ({} && !{}) report<FaultHalf::other>(args, {});\n", for_lanes(),
                    symbols_->text(check.guards, lane_axis_), values_[check.holds].text, symbols_->fault(check.fault));
    values_.push_back(values_[check.value]);
  }

  /// Whether a float32 value is known to fit float16 wherever it is finite.
  [[nodiscard]] bool fits_float16(int value, int depth = 6) const {
    using enum ir::ScalarOp;
    const plan::Instruction& instruction = program_.instructions[value];
    if (instruction.dtype == DType::boolean || instruction.dtype == DType::float16) return true;
    const auto operands_fit = [&](const plan::Apply& apply) {
      return std::ranges::all_of(apply.operands, [&](int x) { return depth > 0 && fits_float16(x, depth - 1); });
    };
    return std::visit(
        ir::Overloaded{
            [](const plan::Literal& literal) { return std::abs(literal.value.real()) <= kLargestFloat16; },
            [&](const plan::Load& load) { return symbols_->slot(load.address.buffer).dtype == DType::float16; },
            [&](const plan::AnchorResult& /*result*/) { return symbols_->anchor_fits_float16; },
            [&](const plan::Apply& apply) {
              if (std::ranges::count(std::array{sigmoid, tanh, erf, sin, cos}, apply.op) > 0) return true;
              const std::array never_grows{neg, abs, min, max, select, gelu, cast};
              return std::ranges::count(never_grows, apply.op) > 0 && operands_fit(apply);
            },
            [](const auto& /*other*/) { return false; }},
        instruction.what);
  }

  void check_range(const plan::Store& store) {
    const Slot& slot = symbols_->slot(store.address.buffer);
    if (slot.dtype != DType::float16 || program_.instructions[store.value].dtype != DType::float32 ||
        fits_float16(store.value)) {
      return;
    }
    const int fault = symbols_->fault(slot.overflow);
    const std::string where = condition(store.address);
    body_ += uses_axis(lane_free(store.address.guards, program_.space), lane_axis_)
                 ? fmt::format("\n      {} if ({}) check_range<1, {}>(args, &stored[lane]);", for_lanes(), where, fault)
                 : fmt::format("\n      if ({}) check_range<{}, {}>(args, stored);", where, width_, fault);
  }

  [[nodiscard]] bool lookups_vary(const Address& address) const {
    return std::ranges::any_of(address.lookups, [&](const plan::Lookup& x) { return values_[x.value].varies; });
  }

  [[nodiscard]] std::optional<Expr> run_start(const Address& address) const {
    return lookups_vary(address) ? std::nullopt : start_of_run(address, program_.space);
  }

  std::string pointer(const Address& address, const Expr& offset) {
    std::string sum = symbols_->text(offset, lane_axis_);
    for (const plan::Lookup& lookup : address.lookups) {
      sum += fmt::format(" + Index(greatest<i64>(least<i64>({}, {}), 0)) * ({})", values_[lookup.value].text,
                         symbols_->text(lookup.extent - 1), symbols_->text(lookup.stride));
    }
    return fmt::format("{} + ({})", symbols_->pointer(address.buffer), sum);
  }

  std::string condition(const Address& address) {
    return symbols_->text(lane_free(address.guards, program_.space), lane_axis_);
  }

  void write(const plan::Load& load, DType dtype) {
    const Address& address = load.address;
    const std::optional<Expr> start = run_start(address);
    const bool varies = address.offset.uses_index(lane_axis_) || lookups_vary(address) ||
                        uses_axis(lane_free(address.guards, program_.space), lane_axis_);
    const int count = start && varies ? width_ : 1;
    const std::string loaded =
        fmt::format("load<{}>({}, {})", count, pointer(address, start.value_or(address.offset)), condition(address));
    const std::string name = next_name();
    const std::string_view lane = varies ? "[lane]" : "[0]";
    const bool is_packed = count % 4 == 0 && is_byte_code(dtype) && symbols_->slot(address.buffer).dtype == dtype;
    if (!address.lookups.empty()) {
      if (varies && !start) {
        define(dtype, loaded + "[0]", true);
        return;
      }
      body_ += fmt::format("    const auto {} = {};\n", name, loaded);
      values_.push_back({name + std::string(lane), varies, is_packed ? name : ""});
      return;
    }
    const std::string type =
        fmt::format("Loaded<{}, {}>", stored_type_name(symbols_->slot(address.buffer).dtype), count);
    if (varies && !start) {
      members_ += fmt::format("    {} {}[{}];\n", type, name, width_);
      fetches_ += fmt::format("    {} in.{}[lane] = {};\n", for_lanes(), name, loaded);
      values_.push_back({fmt::format("in.{}[lane][0]", name), true});
    } else {
      members_ += fmt::format("    {} {};\n", type, name);
      fetches_ += fmt::format("    in.{} = {};\n", name, loaded);
      values_.push_back({fmt::format("in.{}{}", name, lane), varies, is_packed ? "in." + name : ""});
    }
  }

  void keep_in_registers(int value) {
    const Named& kept = values_[value];
    if (!is_byte_code(program_.instructions[value].dtype) || width_ % 4 != 0) {
      body_ += fmt::format("    {} result0[lane] = {};\n", for_lanes(), kept.text);
    } else if (!kept.codes.empty()) {
      body_ += fmt::format("    UNROLL for (int i = 0; i < {}; ++i) result0[i] = {}.data.lanes[i];\n", width_ / 4,
                           kept.codes);
    } else {
      body_ += fmt::format(
          "    {} result0[lane / 4] = (lane % 4 > 0 ? result0[lane / 4] : 0) | u32(u8({})) << lane % 4 * 8;\n",
          for_lanes(), kept.text);
    }
  }

  void write(const plan::Store& store) {
    const Address& address = store.address;
    if (address.buffer == kInRegisters) {
      expect(&store == &program_.stores.back(), "the results to be overwritten last");
      return keep_in_registers(store.value);
    }
    const std::optional<Expr> start = store.combine ? std::nullopt : run_start(address);
    const std::string target = pointer(address, start.value_or(address.offset));
    if (const std::string& codes = values_[store.value].codes;
        start && !codes.empty() && is_byte_code(symbols_->slot(address.buffer).dtype)) {
      body_ += fmt::format("    if ({}) store_codes({}, {});\n", condition(address), target, codes);
      symbols_->packs_codes = true;
      return;
    }
    body_ += fmt::format("    {{\n      {} stored[{}];\n      {} stored[lane] = {};\n      ",
                         value_type_name(program_.instructions[store.value].dtype), width_, for_lanes(),
                         values_[store.value].text);
    if (start) {
      body_ += fmt::format("if ({}) store<{}>({}, stored);", condition(address), width_, target);
    } else if (store.combine) {
      body_ += fmt::format("{} if ({}) combine_into({}, stored[lane], [](auto a, auto b) {{ return op::{}(a, b); }});",
                           for_lanes(), condition(address), target, ir::to_string(*store.combine));
    } else {
      body_ += fmt::format("{} if ({}) store<1>({}, &stored[lane]);", for_lanes(), condition(address), target);
    }
    check_range(store);
    body_ += "\n    }\n";
  }

  Symbols* symbols_;
  ScalarProgram program_;
  int width_;
  int lane_axis_;
  std::vector<Named> values_;
  std::string members_, fetches_, body_;
};

}  // namespace

std::string loader_text(Symbols& symbols, std::string_view name, const ScalarProgram& program, int width) {
  const BodyWriter writer(symbols, program, width);
  const std::size_t rank = program.space.size();
  return writer.opening(name) +
         fmt::format(
             "  static constexpr bool kIsContiguous = false;\n  using Value = {};\n"
             "  static INLINE void read(const Args& args{}, Value* out) {{\n    const Inputs in = fetch(args{});\n"
             "{}    {} out[lane] = {};\n  }}\n}};\n",
             value_type_name(program.instructions.back().dtype), index_list(rank, "Index "), index_list(rank, ""),
             writer.body(), writer.for_lanes(), writer.last_value());
}

std::string epilogue_text(Symbols& symbols, std::string_view name, const ScalarProgram& program, int width,
                          int results) {
  const BodyWriter writer(symbols, program, width);
  const std::string indices = index_list(program.space.size(), "");
  std::string parameters = index_list(program.space.size(), "Index ");
  std::string arguments = indices;
  for (int result = 0; result < results; ++result) {
    parameters += fmt::format(", Result{0}* result{0}", result);
    arguments += fmt::format(", result{}", result);
  }
  const std::string_view prefix =
      std::array{"", "template <class Result0> ", "template <class Result0, class Result1> "}.at(results);
  return writer.opening(name) +
         fmt::format(
             "  {0}static INLINE void finish(const Args& args, const Inputs& in{1}) {{\n{2}  }}\n"
             "  {0}static INLINE void run(const Args& args{1}) {{ finish(args, fetch(args{3}){4}); }}\n}};\n",
             prefix, parameters, writer.body(), indices, arguments);
}

std::string locator_text(Symbols& symbols, std::string_view name, const ScalarProgram& program) {
  const ScalarProgram lanes = with_lanes(program, Arithmetic{symbols.slot(program.as_load()->buffer).dtype}.run());
  const Address& address = *lanes.as_load();
  return fmt::format(
      "struct {} {{\n  static constexpr bool kIsContiguous = true;\n"
      "  struct Place {{\n    const {}* address;\n    bool valid;\n  }};\n"
      "  static INLINE Place locate(const Args& args{}) {{ return {{{} + ({}), {}}}; }}\n}};\n",
      name, stored_type_name(symbols.slot(address.buffer).dtype), index_list(program.space.size(), "Index "),
      symbols.pointer(address.buffer), symbols.text(start_of_run(address, lanes.space).value_or(0)),
      symbols.text(lane_free(address.guards, lanes.space)));
}

bool has_aligned_runs(const Address& address, const Shape& space, int width) {
  if (!space.back().is_multiple_of(width)) return false;
  const ScalarProgram lanes = with_lanes({space, {{plan::Load{address}, DType::float32}}, {}}, width);
  return start_of_run(std::get<plan::Load>(lanes.instructions[0].what).address, lanes.space).has_value();
}

int widest_vector(const Expr& extent, int most) {
  while (most > 1 && !extent.is_multiple_of(most)) most /= 2;
  return most;
}

}  // namespace tiercel::cuda
