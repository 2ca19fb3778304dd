#pragma once

#include <functional>
#include <initializer_list>
#include <map>
#include <string>

#include "tiercel/network.h"
#include "tiercel/vision.h"
#include "vision/support.h"

namespace tiercel::vision {

using Names = std::initializer_list<std::string_view>;

/// As torchvision prepares pictures for a model that was first trained on ImageNet.
inline const Preprocess kImageNet{.mean = {0.485, 0.456, 0.406}, .std = {0.229, 0.224, 0.225}, .antialias = true};

/// The same for a pipeline that resizes bytes, as transformers' do.
inline const Preprocess kImageNetBytes{.mean = kImageNet.mean, .std = kImageNet.std, .antialias = true, .rounds = true};

bool holds_an_engine(const std::filesystem::path& path);
/// Whether a model's metadata has this entry, set to 1.
inline bool states(const Engine& engine, const std::string& key) { return engine.metadata()[key] == "1"; }

/// Exporters name one tensor in several ways. Gives the first of `names` that is there, or null.
const TensorInfo* find_named(const std::vector<TensorInfo>& tensors, Names names);
/// `model` says which it is, such as "SAM2 decoder", for the error.
const TensorInfo& require_named(const std::vector<TensorInfo>& tensors, Names names, std::string_view model);
/// `form` has -1 for an axis of any size.
void require_shape(const TensorInfo& tensor, const Dims& form, std::string_view model);

/// Opens a pipeline's models, all on one device.
class Opener {
 public:
  /// Gives the profile for a dynamic input of an ONNX model, or nothing to leave it dynamic.
  using ChooseProfile = std::function<std::optional<Profile>(const TensorInfo& input)>;

  /// A model that is an engine already decides the device. Sources may be null.
  Opener(BuildOptions options, std::initializer_list<const ModelSource*> sources);

  [[nodiscard]] Engine open(const ModelSource& source, const ChooseProfile& choose = {}) const;
  [[nodiscard]] Device device() const { return find_device(options_.device); }
  [[nodiscard]] const BuildOptions& options() const { return options_; }
  /// For the small graphs around the models, which compute in fp32.
  [[nodiscard]] BuildOptions helper_options() const;

 private:
  BuildOptions options_;
};

std::string add_integers(Network& network, const Dims& values);
std::string add_floats(Network& network, const std::vector<float>& values, const Dims& shape = {});

/// Shi and Tomasi's corners with patches for descriptors, and a matcher by correlation. They have no trained weights.
Network corner_extractor();
Network correlation_matcher();

}  // namespace tiercel::vision
