#include "capi/handles.h"

using namespace tiercel::capi;

namespace {

template <typename Set>
tiercel_error* set_for_builds(tiercel_options* options, const char* option, const Set& set) {
  return guard([&] {
    set(present(options, "options")->build);
    options->build_only = option;
  });
}

}  // namespace

tiercel_error* tiercel_options_create(tiercel_options** options) {
  return make(options, "options", [] { return tiercel::BuildOptions(); });
}

void tiercel_options_destroy(tiercel_options* options) { delete options; }

tiercel_error* tiercel_options_set_device(tiercel_options* options, const char* name) {
  return guard([&] { present(options, "options")->build.device = present(name, "name"); });
}

tiercel_error* tiercel_options_set_threads(tiercel_options* options, int32_t threads) {
  return guard([&] { present(options, "options")->build.threads = threads; });
}

tiercel_error* tiercel_options_set_cache_directory(tiercel_options* options, const char* path) {
  return guard([&] { present(options, "options")->build.cache_directory = present(path, "path"); });
}

tiercel_error* tiercel_options_set_progress(tiercel_options* options, tiercel_progress_callback callback, void* user,
                                            tiercel_finalizer finalize) {
  return guard([&] {
    const auto held = adopt(user, finalize);
    present(options, "options")->build.progress = nullptr;
    if (callback == nullptr) return;
    options->build.progress = [callback, held](std::string_view phase, size_t done, size_t total) {
      if (callback(held.get(), std::string(phase).c_str(), done, total)) return;
      throw tiercel::Error(tiercel::ErrorCode::cancelled, "the progress callback cancelled the build");
    };
  });
}

tiercel_error* tiercel_options_set_precision(tiercel_options* options, tiercel_precision precision) {
  return set_for_builds(options, "precision", [&](tiercel::BuildOptions& build) {
    static_assert(TIERCEL_PRECISION_FP8 == static_cast<int>(tiercel::Precision::fp8));
    if (precision < TIERCEL_FP32 || precision > TIERCEL_PRECISION_FP8) {
      refuse("{} is not a precision; use one such as TIERCEL_FP16", precision);
    }
    build.precision = static_cast<tiercel::Precision>(precision);
  });
}

tiercel_error* tiercel_options_set_profile(tiercel_options* options, const char* input, const int64_t* min,
                                           const int64_t* opt, const int64_t* max, size_t rank) {
  return set_for_builds(options, "profile", [&](tiercel::BuildOptions& build) {
    const tiercel::Profile profile{dims_from_c(min, rank, "min"), dims_from_c(opt, rank, "opt"),
                                   dims_from_c(max, rank, "max")};
    build.shapes[present(input, "input")] = profile;
  });
}

tiercel_error* tiercel_options_set_multiple_of(tiercel_options* options, const char* input, const int64_t* steps,
                                               size_t rank) {
  return set_for_builds(options, "multiple_of", [&](tiercel::BuildOptions& build) {
    build.multiple_of[present(input, "input")] = dims_from_c(steps, rank, "steps");
  });
}

tiercel_error* tiercel_options_set_cap(tiercel_options* options, const char* name, int64_t room) {
  return set_for_builds(options, "caps",
                        [&](tiercel::BuildOptions& build) { build.caps[present(name, "name")] = room; });
}

tiercel_error* tiercel_options_add_tuned_shape(tiercel_options* options, const char* input, const int64_t* shape,
                                               size_t rank) {
  return set_for_builds(options, "tuned shapes", [&](tiercel::BuildOptions& build) {
    tiercel::Dims dims = dims_from_c(shape, rank, "shape");
    build.tune_for[present(input, "input")].push_back(std::move(dims));
  });
}

tiercel_error* tiercel_options_set_state(tiercel_options* options, const char* input, const char* output) {
  return set_for_builds(options, "state", [&](tiercel::BuildOptions& build) {
    build.state.insert_or_assign(present(input, "input"), present(output, "output"));
  });
}

tiercel_error* tiercel_options_set_architecture(tiercel_options* options, const char* architecture) {
  return set_for_builds(options, "architecture", [&](tiercel::BuildOptions& build) {
    build.architecture = present(architecture, "architecture");
  });
}

tiercel_error* tiercel_options_set_tolerance(tiercel_options* options, double tolerance) {
  return set_for_builds(options, "tolerance", [&](tiercel::BuildOptions& build) { build.tolerance = tolerance; });
}

tiercel_error* tiercel_options_add_fp32_nodes(tiercel_options* options, const char* pattern) {
  return set_for_builds(options, "fp32_nodes", [&](tiercel::BuildOptions& build) {
    build.fp32_nodes.emplace_back(present(pattern, "pattern"));
  });
}

tiercel_error* tiercel_options_add_calibration(tiercel_options* options, const char* const* names,
                                               const tiercel_view* inputs, size_t input_count) {
  return set_for_builds(options, "calibration", [&](tiercel::BuildOptions& build) {
    tiercel::Inputs sample;
    for (size_t index = 0; index < input_count; ++index) {
      const char* name = present(present(names, "names")[index], "names");
      const tiercel::Tensor given(view_from_c(present(inputs, "inputs") + index, "inputs"));
      if (!sample.emplace(name, given.to({})).second) refuse("the sample names input '{}' twice", name);
    }
    build.calibration.push_back(std::move(sample));
  });
}
