#pragma once

#include <array>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "tiercel/engine.h"
#include "tiercel/span.h"

/// Whole pipelines from a picture to a result, which stay on the device in between. Each has one user at a time.
namespace tiercel::vision {

struct TIERCEL_API Picture {
  /// uint8, on the host or the pipeline's device. A GPU takes pinned memory faster than ordinary memory.
  TensorView pixels;
  PixelFormat format = PixelFormat::rgb;
  YuvEncoding encoding = YuvEncoding::bt601;

  /// Pixels that do not suit the format are an error.
  [[nodiscard]] Size size() const;
};

/// Whether the file starts as one that `read_picture` reads.
TIERCEL_API bool is_picture_file(const std::filesystem::path& path);
/// Reads a JPEG, PNG, WebP, BMP or TIFF file as uint8 RGB [H, W, 3], upright, and with white behind what is
/// transparent.
TIERCEL_API Tensor read_picture(const std::filesystem::path& path);
/// Writes uint8 RGB [H, W, 3] or grey [H, W] from the host, as PNG or JPEG by the path's extension.
TIERCEL_API void write_picture(const std::filesystem::path& path, const TensorView& pixels);

/// No later call overwrites it.
struct VideoFrame {
  Tensor pixels;   ///< uint8 RGB [H, W, 3] on the host, upright.
  double seconds;  ///< From the start of the video.
};

/// A video file's frames. The `ffmpeg` program decodes the next one while the caller works.
class TIERCEL_API VideoReader {
 public:
  /// The frames are pinned for `device`.
  explicit VideoReader(const std::filesystem::path& path, Device device = {});
  VideoReader(VideoReader&& other) noexcept;
  VideoReader& operator=(VideoReader&& other) noexcept;
  ~VideoReader();

  /// What the file says or suggests, or zero.
  [[nodiscard]] std::size_t frame_count() const;
  /// Nothing at the end. A video that is damaged or cut short gives the frames that it has, and then an `io` error.
  std::optional<VideoFrame> read();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// Writes an .mp4, .mov or .mkv file through the `ffmpeg` program. An odd side gains a black line.
class TIERCEL_API VideoWriter {
 public:
  explicit VideoWriter(const std::filesystem::path& path);
  VideoWriter(VideoWriter&& other) noexcept;
  /// Closes it, but cannot report a failure.
  ~VideoWriter();

  /// Takes uint8 RGB [H, W, 3], all of one size, in the order of their times.
  void write(const TensorView& pixels, double seconds);
  /// Only now does the file get its name.
  void close();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

struct DetectorOptions {
  /// How the outputs are read, such as "yolov8" or "detr". The error for one that cannot be told lists the choices.
  std::string layout;
  /// In the place of the layout's own. The format and the encoding come from each picture.
  std::optional<Preprocess> preprocess;
  std::optional<Size> size;        ///< The network's, where the model leaves it open.
  std::vector<std::string> names;  ///< By class, in the place of those in the model's metadata.
  /// A box needs a score above `threshold`, and suppresses those of its class that overlap it by more than `iou`.
  /// Each layout has the defaults of its family.
  std::optional<float> threshold;
  std::optional<float> iou;
  int max_detections = 300;
};

/// With the best first.
struct Detections {
  std::vector<std::array<float, 4>> boxes;  ///< Left, top, right and bottom, inside the picture.
  std::vector<float> scores;
  std::vector<int> classes;
  std::vector<std::string> names;  ///< A class that has none goes by its number.
};

/// Finds objects. Preprocessing, the network, decoding and suppression are one engine, built at the first picture.
class TIERCEL_API Detector {
 public:
  /// `model` is an ONNX file.
  explicit Detector(const std::filesystem::path& model, const DetectorOptions& options = {},
                    const BuildOptions& building = {});
  Detector(Detector&& other) noexcept;
  Detector& operator=(Detector&& other) noexcept;
  ~Detector();

  [[nodiscard]] Device device() const;
  [[nodiscard]] std::string_view layout() const;
  /// By class. It is empty where neither the model nor the options have any.
  [[nodiscard]] const std::vector<std::string>& names() const;

  Detections detect(const Picture& picture);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// An engine, or the path of an engine or an ONNX model. A pipeline's BuildOptions say how to load or build it.
using ModelSource = std::variant<std::filesystem::path, Engine>;

/// In a picture's pixels, from the centre of the top left one.
struct Point {
  float x = 0;
  float y = 0;
};

struct Prompt {
  std::vector<Point> points;                ///< On the object.
  std::vector<Point> background;            ///< Not on it.
  std::optional<std::array<Point, 2>> box;  ///< Its top left and bottom right corners.
  std::optional<Tensor> logits;             ///< An earlier Segment's, to refine it.
};

/// Its tensors belong to the caller: no later call overwrites them.
struct Segment {
  Tensor mask;          ///< bool [H, W], at the picture's size.
  float score;          ///< The model's estimate of the mask's IoU.
  Tensor logits;        ///< float32 at the model's low resolution, on the device.
  bool visible = true;  ///< False, with an empty mask, where a Tracker finds its object hidden or gone.
};

enum class MaskPlace : std::uint8_t { host, device };

/// Segment Anything 2, over its encoder and its decoder.
class TIERCEL_API Segmenter {
 public:
  Segmenter(const ModelSource& encoder, const ModelSource& decoder, const BuildOptions& options = {});
  Segmenter(Segmenter&& other) noexcept;
  Segmenter& operator=(Segmenter&& other) noexcept;
  ~Segmenter();

  [[nodiscard]] Device device() const;

  /// Returns once the pixels have been read. The encoder goes on in the background.
  void set_picture(const Picture& picture);
  /// The best mask for each prompt. A decoder with a dynamic batch takes like prompts together.
  Segment predict(const Prompt& prompt, MaskPlace place = MaskPlace::host);
#if __cplusplus >= 202002L
  std::vector<Segment> predict(std::span<const Prompt> prompts, MaskPlace place = MaskPlace::host);
#else
  std::vector<Segment> predict(Span<const Prompt> prompts, MaskPlace place = MaskPlace::host) {
    return predict_each(prompts, place);
  }
#endif
  /// Every mask that the decoder offers, with the best first. SAM2 has three, such as a whole, a part and a detail.
  std::vector<Segment> predict_all(const Prompt& prompt, MaskPlace place = MaskPlace::host);

 private:
  std::vector<Segment> predict_each(Span<const Prompt> prompts, MaskPlace place);

  struct State;
  std::unique_ptr<State> state_;
};

/// Follows objects through a video with Segment Anything 2. Its memory does not grow with the frames.
class TIERCEL_API Tracker {
 public:
  /// By objects' numbers, which are the caller's choice.
  using Prompts = std::map<int, Prompt>;
  using Segments = std::map<int, Segment>;

  /// `folder` holds what `python -m tiercel.export sam2 --video` wrote.
  explicit Tracker(const std::filesystem::path& folder, const BuildOptions& options = {});
  Tracker(Tracker&& other) noexcept;
  Tracker& operator=(Tracker&& other) noexcept;
  ~Tracker();

  [[nodiscard]] Device device() const;

  /// Takes the next frame, and gives every object's mask in it. A prompt adds an object, or shows a known one anew;
  /// one with only background points corrects what was tracked.
  Segments step(const Picture& frame, const Prompts& prompts = {}, MaskPlace place = MaskPlace::host);
  /// Prompts the latest frame again: it refines a tracked mask, replaces that frame's earlier prompt, or adds an
  /// object.
  Segments correct(const Prompts& prompts, MaskPlace place = MaskPlace::host);
  void remove(int object);
  /// Forgets all objects, for another video.
  void reset();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// What a Matcher found in one picture. Its descriptors stay on the device.
class Features {
 public:
  /// Both are empty for a whole-pipeline model, which finds keypoints only while it matches.
  [[nodiscard]] const std::vector<Point>& keypoints() const { return keypoints_; }
  [[nodiscard]] const std::vector<float>& scores() const { return scores_; }

 private:
  friend class Matcher;
  struct OnDevice;
  Features() = default;

  std::vector<Point> keypoints_;
  std::vector<float> scores_;
  std::shared_ptr<const OnDevice> on_device_;
};

/// Match `i` joins `first[i]` in one picture to `second[i]` in the other.
struct Matches {
  std::vector<Point> first;
  std::vector<Point> second;
  std::vector<float> scores;
};

struct MatcherModels {
  /// Either these two, or a whole-pipeline model. With none, a classical corner matcher is used.
  std::optional<ModelSource> extractor;
  std::optional<ModelSource> matcher;
  std::optional<ModelSource> pipeline;
  /// Larger pictures are scaled down to this, for a model that takes any size.
  int longest_side = 1024;
};

/// Finds keypoints in two pictures, and pairs them.
class TIERCEL_API Matcher {
 public:
  explicit Matcher(const MatcherModels& models = {}, const BuildOptions& options = {});
  Matcher(Matcher&& other) noexcept;
  Matcher& operator=(Matcher&& other) noexcept;
  ~Matcher();

  [[nodiscard]] Device device() const;

  /// Features can be kept, and matched any number of times by the Matcher that made them.
  Features extract(const Picture& picture);
  Matches match(const Features& first, const Features& second);
  Matches match(const Picture& first, const Picture& second);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace tiercel::vision
