#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tiercel/export.h"
#include "tiercel/network.h"
#include "tiercel/span.h"
#include "tiercel/stream.h"

namespace tiercel {
class Expr;
}  // namespace tiercel

/// Operators of your own. docs/plugins.md is the guide.
namespace tiercel::plugin {

/// An integer that may depend on the shapes of a run.
class TIERCEL_API ShapeExpr {
 public:
  ShapeExpr(std::int64_t value = 0);

  /// Nothing where it is known only during a run.
  [[nodiscard]] std::optional<std::int64_t> constant() const;
  [[nodiscard]] std::string to_string() const;

 private:
  friend struct ExprBridge;
  std::shared_ptr<const Expr> expr_;
};

TIERCEL_API ShapeExpr operator+(const ShapeExpr& a, const ShapeExpr& b);
TIERCEL_API ShapeExpr operator-(const ShapeExpr& a, const ShapeExpr& b);
TIERCEL_API ShapeExpr operator*(const ShapeExpr& a, const ShapeExpr& b);
/// These round down, and `cdiv` up. The divisor must be positive.
TIERCEL_API ShapeExpr operator/(const ShapeExpr& a, const ShapeExpr& b);
TIERCEL_API ShapeExpr operator%(const ShapeExpr& a, const ShapeExpr& b);
TIERCEL_API ShapeExpr cdiv(const ShapeExpr& a, const ShapeExpr& b);
TIERCEL_API ShapeExpr min(const ShapeExpr& a, const ShapeExpr& b);
TIERCEL_API ShapeExpr max(const ShapeExpr& a, const ShapeExpr& b);
/// One where it holds, and else zero.
TIERCEL_API ShapeExpr equal(const ShapeExpr& a, const ShapeExpr& b);
TIERCEL_API ShapeExpr less(const ShapeExpr& a, const ShapeExpr& b);

/// How the last three axes, C, H and W, lie in memory. `hwcN` is channels last, padded with zeros to a multiple of N,
/// and `chwN` is [ceil(C / N)][H][W][N]. The numbers are TensorRT's.
enum class Layout : std::uint8_t { linear = 0, chw2, hwc8, chw4, chw16, chw32, hwc = 8, hwc16 = 11 };

/// A tensor's type and shape while an engine is built.
struct TIERCEL_API TensorDesc {
  /// What makes an output a size tensor: a scalar that the plugin fills, and `expr` stands for in other outputs'
  /// shapes.
  struct Count {
    ShapeExpr expr, opt, upper_bound;
  };

  DType dtype = DType::float32;
  std::vector<ShapeExpr> shape;
  Layout layout = Layout::linear;
  /// Not in `describe`. Its `max` is -1 where nothing bounds a dimension.
  std::optional<Profile> range;
  int input = -1;  ///< Which of the inputs this is, if any.
  int alias = -1;  ///< The input whose memory this output shares, if any.
  std::optional<Count> count;

  [[nodiscard]] ShapeExpr numel() const;
  /// An output with this type and shape, and one that also shares this input's memory.
  [[nodiscard]] TensorDesc like() const;
  [[nodiscard]] TensorDesc aliased() const;
};

/// An int32 or int64 scalar output that gives a size which depends on data. Memory follows the bound, and tuning `opt`.
TIERCEL_API TensorDesc size_tensor(const ShapeExpr& opt, const ShapeExpr& upper_bound, DType dtype = DType::int32);

enum class AttributeKind : std::uint8_t { integer, real, flag, text, bytes, array };

struct AttributeSpec {
  std::string name;
  AttributeKind kind = AttributeKind::integer;
  /// An array's elements. Without it, an array keeps the type that it is given in.
  std::optional<DType> element;
  /// Without it, the attribute must be given.
  std::optional<Attribute> fallback;
};

/// A node's attributes, in the types that were declared. Asking for another name or type is an error.
class TIERCEL_API AttributeValues {
 public:
  struct Value {
    AttributeKind kind;
    DType dtype;
    std::vector<std::byte> data;
    bool operator==(const Value& other) const {
      return kind == other.kind && dtype == other.dtype && data == other.data;
    }
    bool operator!=(const Value& other) const { return !(*this == other); }
  };

  [[nodiscard]] std::int64_t integer(std::string_view name) const;
  [[nodiscard]] double real(std::string_view name) const;
  [[nodiscard]] bool flag(std::string_view name) const;
  /// Also for bytes.
  [[nodiscard]] std::string_view text(std::string_view name) const;
#if __cplusplus >= 202002L
  template <typename T, typename Elements = std::span<const T>>
#else
  template <typename T, typename Elements = Span<const T>>
#endif
  [[nodiscard]] Elements array(std::string_view name) const {
    const std::vector<std::byte>& data = elements(name, sizeof(T));
    return {reinterpret_cast<const T*>(data.data()), data.size() / sizeof(T)};
  }

  bool operator==(const AttributeValues& other) const { return values == other.values; }
  bool operator!=(const AttributeValues& other) const { return !(*this == other); }

  std::map<std::string, Value, std::less<>> values;

 private:
  [[nodiscard]] const std::vector<std::byte>& elements(std::string_view name, std::size_t item_bytes) const;
};

/// What a plugin is asked about while an engine is built. `describe` gets no outputs.
struct Query {
  std::vector<TensorDesc> inputs;
  std::vector<TensorDesc> outputs;
  const AttributeValues& attributes;
  int tactic = 0;
  int architecture = 0;  ///< 90 for sm_90, and 0 for the CPU.
};

/// Memory that a plugin may use until it returns. A size that depends on data is at its bound in `shape`, and an output
/// with such a size is written densely, for the real size, from the start of `data`.
struct Buffer : TensorView {
  Layout layout = Layout::linear;
  Dims strides;  ///< In elements. In a `chwN` layout, that of C is from one group of N channels to the next.

  template <typename T>
  [[nodiscard]] T* as() const {
    return static_cast<T*>(data);
  }
  [[nodiscard]] std::int64_t numel() const { return static_cast<std::int64_t>(bytes() / item_size(dtype)); }
};

/// One run of a JIT plugin. On a GPU it queues its work on `stream`.
struct Invocation {
  std::vector<Buffer> inputs;
  std::vector<Buffer> outputs;
  Buffer workspace;
  const AttributeValues& attributes;
  StreamHandle stream = 0;
  int tactic = 0;
};

/// An AOT plugin. It takes the inputs' addresses, `arguments` as int32, the outputs' addresses, then any workspace's.
struct Kernel {
  std::string name;  ///< In CUDA C++ it may be a template's instance.
  std::string code;  ///< CUDA C++, PTX or a cubin.
  std::array<ShapeExpr, 3> grid{1, 1, 1};
  std::array<ShapeExpr, 3> block{1, 1, 1};
  ShapeExpr shared_bytes;
  std::vector<ShapeExpr> arguments;
};

/// Types × layouts × tactics to time. The lists have an entry for each input and then each output, or one for all.
/// Entries such as "FP32|FP16" take their k-th choices together, and those such as "FP32*FP16" vary on their own.
class TIERCEL_API Combination {
 public:
  /// A list that breaks the grammar is an error. Tactics are positive; with none, the tactic is 0.
  Combination(std::string types, std::string layouts = "LINEAR", std::vector<int> tactics = {});

  [[nodiscard]] const std::string& types() const { return types_; }
  [[nodiscard]] const std::string& layouts() const { return layouts_; }
  [[nodiscard]] const std::vector<int>& tactics() const { return tactics_; }

 private:
  std::string types_;
  std::string layouts_;
  std::vector<int> tactics_;
};

/// Any thread may call its functions, and several at once. It needs `describe`, and to be built `impl` or `aot_impl`.
struct Definition {
  std::string id;  ///< "namespace::name".
  int inputs = 1;
  int outputs = 1;
  std::vector<AttributeSpec> attributes;
  std::function<std::vector<TensorDesc>(const Query&)> describe;
  std::function<void(const Invocation&)> impl;
  std::function<Kernel(const Query&)> aot_impl;
  std::function<std::vector<Combination>(const Query&)> autotune;
  /// How many bytes of scratch memory it needs.
  std::function<ShapeExpr(const Query&)> workspace;
  /// Change it along with `impl`, and what was tuned before is tuned again.
  std::string version;
};

/// An id that is taken is an error.
TIERCEL_API void add(Definition definition);
/// Engines that use the plugin keep it. False where there was none.
TIERCEL_API bool remove(std::string_view id);
/// Null where there is none.
TIERCEL_API std::shared_ptr<const Definition> find(std::string_view id);
TIERCEL_API std::vector<std::string> registered();

/// Runs a shared library's TIERCEL_PLUGINS, once. The library stays loaded. It is code: load only those you trust.
TIERCEL_API void load_library(const std::filesystem::path& library);

/// Changes whenever a library must be compiled again to fit this header.
constexpr int kInterfaceVersion = 1;

}  // namespace tiercel::plugin

/// Begins the function in which a shared library adds its plugins.
#define TIERCEL_PLUGINS()                                                                                \
  extern "C" TIERCEL_API int tiercel_plugin_interface() { return ::tiercel::plugin::kInterfaceVersion; } \
  extern "C" TIERCEL_API void tiercel_add_plugins()
