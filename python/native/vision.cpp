// The native side of tiercel.camera, tiercel.vision, and the build options for input formats.

#include <nanobind/stl/array.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <cstring>

#include "interpreter.h"
#include "tiercel/camera.h"
#include "tiercel/vision.h"

namespace tiercel::python {
namespace {

using Path = std::filesystem::path;
using Pair = std::array<int, 2>;
using Layout = std::array<int, 4>;
using Triple = std::array<double, 3>;
using Points = std::vector<std::array<float, 2>>;

FrameLayout to_layout(const Layout& numbers) { return {numbers[0], numbers[1], numbers[2], numbers[3]}; }

std::vector<vision::Point> to_points(const Points& pairs) {
  std::vector<vision::Point> points;
  points.reserve(pairs.size());
  for (const auto& [x, y] : pairs) points.push_back({x, y});
  return points;
}

/// For `numpy.frombuffer`.
template <typename T>
nb::bytearray bytes_of(const std::vector<T>& values) {
  return nb::bytearray(values.data(), values.size() * sizeof(T));
}

void define_formats(nb::module_& module) {
  nb::class_<Preprocess>(module, "Preprocess")
      .def("__init__",
           [](Preprocess* self, int format, int encoding, std::optional<Pair> size, int fit, std::uint8_t padding,
              bool model_takes_bgr, double scale, Triple mean, Triple deviation, bool antialias, bool rounds) {
             new (self) Preprocess{static_cast<PixelFormat>(format),
                                   static_cast<YuvEncoding>(encoding),
                                   std::nullopt,
                                   static_cast<Fit>(fit),
                                   padding,
                                   model_takes_bgr,
                                   scale,
                                   mean,
                                   deviation,
                                   antialias,
                                   rounds};
             if (size) self->size = Size{(*size)[0], (*size)[1]};
           });
  nb::class_<CameraWarp>(module, "CameraWarp")
      .def("__init__", [](CameraWarp* self, std::optional<Layout> layout, int history, int sampling,
                          std::optional<std::array<std::uint8_t, 3>> fill, bool keeps_history) {
        new (self) CameraWarp{std::nullopt, history, static_cast<Sampling>(sampling), fill, keeps_history};
        if (layout) self->layout = to_layout(*layout);
      });
  module.def("set_adapters", [](BuildOptions& options, std::map<std::string, std::string> state,
                                std::map<std::string, Preprocess> preprocess, std::map<std::string, CameraWarp> warps) {
    options.state = std::move(state);
    options.preprocess = std::move(preprocess);
    options.warps = std::move(warps);
  });
  module.def("named_layout", [](bool is_qualcomm, int width, int height) {
    const FrameLayout layout = is_qualcomm ? FrameLayout::qualcomm(width, height) : FrameLayout::tight(width, height);
    return Layout{layout.width, layout.height, layout.stride, layout.uv_offset};
  });
  module.def("qualcomm_bytes", FrameLayout::qualcomm_bytes);
  module.def("layout_bytes", [](const Layout& layout) { return to_layout(layout).bytes(); });
}

/// From a dense float32 array. The buffer protocol takes a fraction of DLPack's time.
std::optional<camera::Matrix> read_matrix(nb::handle array) {
  Py_buffer buffer;
  if (PyObject_GetBuffer(array.ptr(), &buffer, PyBUF_ND | PyBUF_FORMAT) != 0) {
    PyErr_Clear();
    return std::nullopt;
  }
  std::optional<camera::Matrix> matrix;
  if (buffer.ndim == 2 && buffer.shape[0] == 3 && buffer.shape[1] == 3 && buffer.format == std::string_view("f")) {
    std::memcpy(matrix.emplace().data(), buffer.buf, sizeof(camera::Matrix));
  }
  PyBuffer_Release(&buffer);
  return matrix;
}

camera::Matrix to_matrix(nb::handle value) {
  if (const auto matrix = read_matrix(value)) return *matrix;
  const nb::object copy = nb::module_::import_("numpy").attr("array")(value, "float32", nb::arg("order") = "C");
  if (const auto matrix = read_matrix(copy)) return *matrix;
  throw nb::value_error("a matrix is 3x3");
}

/// Takes and gives the package's own objects, since converting them in Python takes as long as the kernel does.
/// A camera's result never moves, so `adopt` wraps it once and `wrapped` keeps that.
nb::dict process(camera::Warp& warp, const nb::dict& given_frames, const nb::dict& given_matrices,
                 std::optional<StreamHandle> stream, const nb::dict& wrapped, nb::handle adopt) {
  static const nb::handle native = PyUnicode_InternFromString("_native");
  camera::Warp::Frames frames;
  camera::Warp::Matrices matrices;
  try {
    for (const auto [name, frame] : given_frames) {
      frames.emplace(nb::cast<std::string>(name), nb::cast<const camera::Frame&>(frame.attr(native)));
    }
    for (const auto [name, matrix] : given_matrices) matrices.emplace(nb::cast<std::string>(name), to_matrix(matrix));
  } catch (const nb::cast_error&) {
    throw nb::type_error("a name or a frame is of another type");
  }
  const Outputs outputs =
      unlocked([&] { return stream ? warp.process(frames, matrices, *stream) : warp.process(frames, matrices); });
  nb::dict results;
  for (const auto [name, frame] : given_frames) {
    if (!wrapped.contains(name)) wrapped[name] = adopt(outputs.at(nb::cast<std::string>(name)));
    results[name] = wrapped[name];
  }
  return results;
}

void define_camera(nb::module_& module) {
  using camera::Warp;
  module.def("matrix_from_calibration", [](const Triple& angles, const Triple& real, const Triple& model) {
    return camera::matrix_from_calibration(angles, {real[0], real[1], real[2]}, {model[0], model[1], model[2]});
  });
  nb::class_<camera::Frame>(module, "Frame")
      .def("__init__", [](camera::Frame* self, const Tensor& bytes, Layout layout) {
        new (self) camera::Frame{bytes, to_layout(layout)};
      });
  nb::class_<Warp>(module, "Warp")
      .def("__init__",
           [](Warp* self, Pair size, const CameraWarp& how, int cameras, const BuildOptions& building) {
             unlocked([&] {
               new (self) Warp({{size[0], size[1]}, how.history, how.sampling, how.fill, cameras}, building);
             });
           })
      .def_static("load",
                  [](const Path& path, const LoadOptions& options) {
                    return unlocked([&] { return Warp::load(path, options); });
                  })
      .def("save", [](const Warp& self, const Path& path) { unlocked([&] { self.save(path); }); })
      .def("reset", [](Warp& self) { unlocked([&] { self.reset(); }); })
      .def_prop_ro("device", &Warp::device)
      .def_prop_ro("size", [](const Warp& self) { return Pair{self.options().size.width, self.options().size.height}; })
      .def_prop_ro("history", [](const Warp& self) { return self.options().history; })
      .def_prop_ro("completion", [](const Warp& self) { return unlocked([&] { return self.completion(); }); })
      .def("process", process);
}

nb::tuple to_tuple(vision::Segment& segment) {
  return nb::make_tuple(std::move(segment.mask), segment.score, std::move(segment.logits), segment.visible);
}

nb::list to_list(std::vector<vision::Segment> segments) {
  nb::list results;
  for (vision::Segment& segment : segments) results.append(to_tuple(segment));
  return results;
}

nb::dict to_dict(vision::Tracker::Segments segments) {
  nb::dict results;
  for (auto& [object, segment] : segments) results[nb::int_(object)] = to_tuple(segment);
  return results;
}

vision::MaskPlace to_place(bool on_device) { return on_device ? vision::MaskPlace::device : vision::MaskPlace::host; }

void define_video(nb::module_& module) {
  using vision::VideoReader;
  using vision::VideoWriter;
  nb::class_<VideoReader>(module, "VideoReader")
      .def("__init__",
           [](VideoReader* self, const Path& path, const std::string& device) {
             unlocked([&] { new (self) VideoReader(path, find_device(device)); });
           })
      .def_prop_ro("frame_count", &VideoReader::frame_count)
      .def("read", [](VideoReader& self) -> std::optional<std::pair<Tensor, double>> {
        const auto frame = unlocked([&] { return self.read(); });
        return frame ? std::optional(std::pair(frame->pixels, frame->seconds)) : std::nullopt;
      });
  nb::class_<VideoWriter>(module, "VideoWriter")
      .def(nb::init<const Path&>())
      .def("write", [](VideoWriter& self, const Tensor& pixels,
                       double seconds) { unlocked([&] { self.write(pixels, seconds); }); })
      .def("close", [](VideoWriter& self) { unlocked([&] { self.close(); }); });
}

void define_detector(nb::module_& module) {
  using vision::Detector;
  nb::class_<Detector>(module, "Detector")
      .def("__init__",
           [](Detector* self, const Path& model, const std::string& layout, const std::optional<Preprocess>& preprocess,
              std::optional<Pair> size, const std::vector<std::string>& names, std::optional<float> threshold,
              std::optional<float> iou, int most, const BuildOptions& building) {
             vision::DetectorOptions options{layout, preprocess, std::nullopt, names, threshold, iou, most};
             if (size) options.size = Size{(*size)[0], (*size)[1]};
             unlocked([&] { new (self) Detector(model, options, building); });
           })
      .def_prop_ro("device", &Detector::device)
      .def_prop_ro("layout", [](const Detector& self) { return std::string(self.layout()); })
      .def_prop_ro("names", &Detector::names)
      .def("detect", [](Detector& self, const vision::Picture& picture) {
        const vision::Detections found = unlocked([&] { return self.detect(picture); });
        return std::tuple(bytes_of(found.boxes), bytes_of(found.scores), bytes_of(found.classes), found.names);
      });
}

void define_tracker(nb::module_& module) {
  using vision::Tracker;
  nb::class_<Tracker>(module, "Tracker")
      .def("__init__", [](Tracker* self, const Path& folder,
                          const BuildOptions& options) { unlocked([&] { new (self) Tracker(folder, options); }); })
      .def_prop_ro("device", &Tracker::device)
      .def("step",
           [](Tracker& self, const vision::Picture& frame, const Tracker::Prompts& prompts, bool on_device) {
             return to_dict(unlocked([&] { return self.step(frame, prompts, to_place(on_device)); }));
           })
      .def("correct",
           [](Tracker& self, const Tracker::Prompts& prompts, bool on_device) {
             return to_dict(unlocked([&] { return self.correct(prompts, to_place(on_device)); }));
           })
      .def("remove", [](Tracker& self, int object) { unlocked([&] { self.remove(object); }); })
      .def("reset", [](Tracker& self) { unlocked([&] { self.reset(); }); });
}

void define_segmenter(nb::module_& module) {
  using vision::Prompt;
  using vision::Segmenter;
  nb::class_<Prompt>(module, "Prompt")
      .def("__init__", [](Prompt* self, const Points& points, const Points& background, const Points& corners,
                          std::optional<Tensor> logits) {
        new (self) Prompt{to_points(points), to_points(background), std::nullopt, std::move(logits)};
        if (const auto box = to_points(corners); box.size() == 2) self->box = std::array{box[0], box[1]};
      });
  nb::class_<Segmenter>(module, "Segmenter")
      .def("__init__",
           [](Segmenter* self, const vision::ModelSource& encoder, const vision::ModelSource& decoder,
              const BuildOptions& options) { unlocked([&] { new (self) Segmenter(encoder, decoder, options); }); })
      .def_prop_ro("device", &Segmenter::device)
      .def("set_picture",
           [](Segmenter& self, const vision::Picture& picture) { unlocked([&] { self.set_picture(picture); }); })
      .def("predict",
           [](Segmenter& self, const std::vector<Prompt>& prompts, bool on_device) {
             return to_list(unlocked([&] { return self.predict(prompts, to_place(on_device)); }));
           })
      .def("predict_all", [](Segmenter& self, const Prompt& prompt, bool on_device) {
        return to_list(unlocked([&] { return self.predict_all(prompt, to_place(on_device)); }));
      });
}

void define_matcher(nb::module_& module) {
  using vision::Features;
  using vision::Matcher;
  using Source = std::optional<vision::ModelSource>;
  nb::class_<Features>(module, "Features")
      .def_prop_ro("keypoints", [](const Features& self) { return bytes_of(self.keypoints()); })
      .def_prop_ro("scores", [](const Features& self) { return bytes_of(self.scores()); });
  nb::class_<Matcher>(module, "Matcher")
      .def("__init__",
           [](Matcher* self, const Source& extractor, const Source& matcher, const Source& pipeline, int longest_side,
              const BuildOptions& options) {
             unlocked([&] { new (self) Matcher({extractor, matcher, pipeline, longest_side}, options); });
           })
      .def_prop_ro("device", &Matcher::device)
      .def("extract", [](Matcher& self,
                         const vision::Picture& picture) { return unlocked([&] { return self.extract(picture); }); })
      .def("match", [](Matcher& self, const Features& first, const Features& second) {
        const vision::Matches matches = unlocked([&] { return self.match(first, second); });
        return nb::make_tuple(bytes_of(matches.first), bytes_of(matches.second), bytes_of(matches.scores));
      });
}

}  // namespace

void define_vision(nb::module_& module) {
  define_formats(module);
  define_camera(module);
  nb::class_<vision::Picture>(module, "Picture")
      .def("__init__", [](vision::Picture* self, const Tensor& pixels, int format, int encoding) {
        new (self) vision::Picture{pixels, static_cast<PixelFormat>(format), static_cast<YuvEncoding>(encoding)};
      });
  module.def("read_picture", [](const Path& path) { return unlocked([&] { return vision::read_picture(path); }); });
  module.def("write_picture",
             [](const Path& path, const Tensor& pixels) { unlocked([&] { vision::write_picture(path, pixels); }); });
  module.def("is_picture_file", vision::is_picture_file);
  define_video(module);
  define_detector(module);
  define_segmenter(module);
  define_tracker(module);
  define_matcher(module);
}

}  // namespace tiercel::python
