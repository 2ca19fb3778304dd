#pragma once

#include <filesystem>
#include <memory>
#include <span>
#include <string>

namespace tiercel {

/// A library opened at run time. Unless it is a copy, it stays loaded until the process ends.
class SharedLibrary {
 public:
  /// Takes the first of `names` that is loaded already, else the first that the system's loader or NVIDIA's usual
  /// folders have. Where none is found, an `unavailable` error names `purpose`, the files tried and `remedy`.
  /// A name with a slash is a path.
  SharedLibrary(std::span<const char* const> names, const std::string& purpose, const std::string& remedy);

  /// A missing symbol is an `unavailable` error.
  template <typename Function>
  void resolve(Function& function, const char* symbol) const {
    function = reinterpret_cast<Function>(address_of(symbol));
  }

  [[nodiscard]] bool has(const char* symbol) const;

  /// The file that was loaded.
  [[nodiscard]] std::string path() const;

  /// Loads the same file again, with variables of its own, for as long as the result lives. No thread that has called
  /// the copy may outlive it. A file that has changed, or a system that forbids this, is an `unavailable` error.
  [[nodiscard]] std::shared_ptr<const SharedLibrary> copy() const;

 private:
  [[nodiscard]] void* address_of(const char* symbol) const;

  void* handle_ = nullptr;
  std::string name_;
  std::filesystem::file_time_type written_;
};

}  // namespace tiercel

/// The name after macro expansion, which is the versioned symbol in CUDA's headers.
#define TIERCEL_SYMBOL_NAME(name) #name
