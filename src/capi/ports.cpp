#include <algorithm>

#include "capi/handles.h"

namespace tiercel::capi {

Ports::Ports(std::vector<TensorInfo> tensors) : tensors_(std::move(tensors)) {
  for (const TensorInfo& info : tensors_) {
    input_count_ += info.is_input ? 1 : 0;
    const bool has_profile = info.profile && info.profile->min.size() == info.shape.size();
    c_infos_.push_back({.name = info.name.c_str(),
                        .shape = info.shape.data(),
                        .rank = info.shape.size(),
                        .dtype = static_cast<tiercel_dtype>(info.dtype),
                        .is_input = info.is_input,
                        .has_rank = info.has_rank,
                        .min = has_profile ? info.profile->min.data() : nullptr,
                        .opt = has_profile ? info.profile->opt.data() : nullptr,
                        .max = has_profile ? info.profile->max.data() : nullptr});
  }
}

void Ports::count(std::size_t* inputs, std::size_t* outputs) const {
  *present(inputs, "inputs") = input_count_;
  *present(outputs, "outputs") = tensors_.size() - input_count_;
}

const TensorInfo& Ports::at(std::size_t index) const {
  if (index >= tensors_.size()) {
    refuse("no tensor has the index {}: there are {} inputs and then {} outputs", index, input_count_,
           tensors_.size() - input_count_);
  }
  return tensors_[index];
}

const TensorInfo& Ports::output_at(std::size_t index) const {
  const TensorInfo& info = at(index);
  if (info.is_input) refuse("{} is the index of input '{}'; the outputs start at {}", index, info.name, input_count_);
  return info;
}

const tiercel_tensor_info& Ports::c_info_at(std::size_t index) const { return c_infos_[&at(index) - tensors_.data()]; }

std::size_t Ports::find(const std::string& name) const {
  const auto found = std::ranges::find(tensors_, name, &TensorInfo::name);
  if (found != tensors_.end()) return found - tensors_.begin();
  std::string names;
  for (const TensorInfo& info : tensors_) names += fmt::format("{}'{}'", names.empty() ? "" : ", ", info.name);
  refuse("the engine has no tensor '{}'; it has {}", name, names);
}

Inputs Ports::inputs_from_c(const tiercel_view* views, std::size_t count) const {
  if (count != input_count_) refuse("the engine has {} inputs, but {} were given", input_count_, count);
  Inputs inputs;
  for (std::size_t index = 0; index < count; ++index) {
    inputs.emplace(tensors_[index].name, view_from_c(present(views, "inputs") + index, "inputs"));
  }
  return inputs;
}

void Ports::clear_outputs(tiercel_tensor** tensors, std::size_t count) const {
  const std::size_t output_count = tensors_.size() - input_count_;
  if (count > 0) std::fill_n(present(tensors, "outputs"), std::min(count, output_count), nullptr);
  if (count != output_count) refuse("the engine has {} outputs, but there is room for {}", output_count, count);
}

void Ports::hand_over(const Outputs& outputs, tiercel_tensor** tensors) const {
  std::vector<std::unique_ptr<tiercel_tensor>> made;
  for (std::size_t index = input_count_; index < tensors_.size(); ++index) {
    made.push_back(std::make_unique<tiercel_tensor>(outputs.at(tensors_[index].name)));
  }
  for (auto& tensor : made) *tensors++ = tensor.release();
}

}  // namespace tiercel::capi
