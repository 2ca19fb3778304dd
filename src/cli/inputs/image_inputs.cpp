#include "cli/inputs/image_inputs.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <map>

#include "cli/open.h"
#include "cli/terminal.h"
#include "core/fail.h"
#include "core/system/files.h"
#include "core/system/model_file.h"
#include "tiercel/vision.h"

namespace tiercel::cli {
namespace {

using Metadata = std::map<std::string, std::string>;

std::string in_lower_case(std::string text) {
  std::ranges::transform(text, text.begin(), [](unsigned char letter) { return std::tolower(letter); });
  return text;
}

/// ONNX's convention for images ignores the case of keys and values.
std::string folded_value(const Metadata& metadata, std::string_view key) {
  const auto entry = std::ranges::find_if(metadata, [&](const auto& pair) { return in_lower_case(pair.first) == key; });
  return entry == metadata.end() ? "" : in_lower_case(entry->second);
}

/// In the words of --preprocess.
std::optional<std::string> described_preprocessing(const Metadata& metadata, const std::string& input) {
  for (const std::string& key : {"tiercel.preprocess." + input, std::string("tiercel.preprocess")}) {
    if (metadata.contains(key)) return metadata.at(key);
  }
  const Metadata orders{{"rgb8", "rgb"}, {"gray8", "rgb"}, {"bgr8", "rgb,model_takes_bgr"}};
  const Metadata ranges{{"nominalrange_0_255", "scale=1"},
                        {"normalized_0_1", "mean=0"},
                        {"normalized_1_1", "mean=0.5,std=0.5"},
                        {"nominalrange_16_235", fmt::format("scale={},mean=-16", 219.0 / 255)}};
  const auto order = orders.find(folded_value(metadata, "image.bitmappixelformat"));
  const auto range = ranges.find(folded_value(metadata, "image.nominalpixelrange"));
  if (order != orders.end() && range != ranges.end()) return order->second + "," + range->second;

  // Ultralytics' classifiers crop, and its RT-DETR stretches; its other models all take this letterbox.
  const std::string task = folded_value(metadata, "task");
  if (folded_value(metadata, "author") == "ultralytics" &&
      (task == "detect" || task == "segment" || task == "pose" || task == "obb")) {
    const std::string description = folded_value(metadata, "description");
    const bool stretches = description.find("detr") != std::string::npos;
    return stretches ? "rgb,stretch" : "rgb,letterbox,padding=114";
  }
  return std::nullopt;
}

}  // namespace

EngineFlags with_image_inputs(EngineFlags flags, const std::vector<std::string>& inputs, ImageUse use) {
  if (!is_model_file(flags.file)) return flags;
  const BuildOptions chosen = build_options(flags);
  for (const std::string& input : inputs) {
    const std::string name = input.substr(0, input.find('='));
    if (name == input || chosen.preprocess.contains(name) || !vision::is_picture_file(input.substr(name.size() + 1)))
      continue;
    const auto words = described_preprocessing(metadata_of(InputFile(flags.file).read_all()), name);
    if (!words && use == ImageUse::answers) {
      throw UsageError(fmt::format(
          "'{0}' does not say how an image becomes its input '{1}', and a guess would give wrong answers; pass one of\n"
          "  --preprocess {1}=rgb                        RGB from 0 to 1\n"
          "  --preprocess {1}=imagenet                   the same, with ImageNet's mean and std\n"
          "  --preprocess {1}=mean=0.5,std=0.5           RGB from -1 to 1\n"
          "  --preprocess {1}=model_takes_bgr,scale=1    BGR from 0 to 255\n"
          "and add ,letterbox to keep the image's proportions",
          flags.file, name));
    }
    flags.preprocess.push_back(name + "=" + words.value_or("rgb"));
    if (words) note("the model's metadata gives --preprocess " + flags.preprocess.back());
  }
  return flags;
}

}  // namespace tiercel::cli
