#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <csignal>
#include <cstdio>

#include "cli/commands.h"
#include "cli/diagnostics.h"
#include "cli/plugins.h"
#include "cli/quantize.h"
#include "cli/terminal.h"
#include "cli/vision/commands.h"
#include "tiercel/tiercel.h"

namespace tiercel::cli {
namespace {

constexpr int kFailed = 1;
constexpr int kWrongUsage = 2;

struct Flags {
  DoctorFlags doctor;
  EngineFlags engine;
  BenchOptions bench;
  DiagnosticFlags diagnostic;
  SegmentFlags segment;
  MatchFlags match;
  WarpFlags warp;
  SequenceFlags sequence;
  DetectFlags detect;
  TrackFlags track;
  QuantizeFlags quantize;
  InputFlags inputs;
  std::vector<std::string> plugins;
  std::string output;
  bool json = false;
  bool verbose = false;
  bool quiet = false;
};

std::string check_device_name(const std::string& name) {
  const bool is_numbered =
      name.starts_with("cuda:") && name.size() > 5 && name.find_first_not_of("0123456789", 5) == std::string::npos;
  if (name == "auto" || name == "cpu" || name == "cuda" || is_numbered) return {};
  return fmt::format("'{}' is not a device; use auto, cpu, cuda or cuda:N", name);
}

void add_repeated(CLI::App& command, const char* name, std::vector<std::string>& values, const char* form,
                  const char* help) {
  command.add_option(name, values, help)->type_name(form)->allow_extra_args(false);
}

/// A command that runs a model.
CLI::App& add_running_command(CLI::App& app, Flags& flags, const char* name, const char* summary) {
  CLI::App& command = *app.add_subcommand(name, summary);
  command.add_option("--threads", flags.engine.threads, "Threads for the CPU (the default is all)")
      ->type_name("N")
      ->check(CLI::Range(1, 4096).description(""));
  add_repeated(command, "--plugin", flags.plugins, "FILE",
               "A shared library or a Python file of plugins; may be repeated");
  CLI::Option* verbose = command.add_flag("-v,--verbose", flags.verbose, "Say more on stderr");
  command.add_flag("-q,--quiet", flags.quiet, "No progress bar and no warnings")->excludes(verbose);
  command.parse_complete_callback([&flags] {
    start_logging(flags.quiet ? Verbosity::quiet : (flags.verbose ? Verbosity::verbose : Verbosity::normal));
    load_plugins(flags.plugins);
  });
  return command;
}

/// One that does so on any device.
CLI::App& add_device_command(CLI::App& app, Flags& flags, const char* name, const char* summary) {
  CLI::App& command = add_running_command(app, flags, name, summary);
  EngineFlags& engine = flags.engine;
  command.add_option("--device", engine.device, "auto (the default), cpu, cuda or cuda:N")
      ->type_name("DEVICE")
      ->check(check_device_name);
  CLI::Option* cache = command.add_option_function<std::string>(
      "--cache-dir", [&engine](const std::string& value) { engine.cache_directory = value; },
      "Where compiled kernels and tuning results are kept");
  command
      .add_flag_callback(
          "--no-cache", [&engine] { engine.cache_directory = ""; }, "Neither read nor write that cache")
      ->excludes(cache->type_name("DIR"));
  return command;
}

void add_precision(CLI::App& command, EngineFlags& engine) {
  command
      .add_option_function<std::string>(
          "--precision", [&engine](const std::string& value) { engine.precision = value; },
          "fp32 (the default), tf32, fp16, bf16, int8 or fp8")
      ->type_name("PRECISION");
}

/// A command that works on an engine.
CLI::App& add_command(CLI::App& app, Flags& flags, const char* name, const char* summary, const char* file_help) {
  CLI::App& command = add_device_command(app, flags, name, summary);
  EngineFlags& engine = flags.engine;
  command.add_option("file", engine.file, file_help)->required()->type_name("FILE");
  add_precision(command, engine);
  add_repeated(command, "--shape", engine.shapes, "NAME=SHAPE",
               "Such as x=1x3x64x64, or x=MIN:OPT:MAX; may be repeated");
  add_repeated(command, "--multiple-of", engine.multiple_of, "NAME=SHAPE",
               "Such as x=1x1x32x32: each dimension of that profile is a multiple of this");
  add_repeated(command, "--tune-for", engine.tune_for, "NAME=SHAPE", "A further shape to tune for; may be repeated");
  add_repeated(command, "--cap", engine.caps, "NAME=COUNT",
               "Room for the results of a node such as NonZero; may be repeated");
  add_repeated(command, "--calibrate", engine.calibration, "FILE",
               "An .npz of typical inputs, to quantise on or to find what fails in 16 bits; may be repeated");
  add_repeated(command, "--fp32-node", engine.fp32_nodes, "NAME",
               "Keep a node in fp32; * is a wildcard; may be repeated");
  add_repeated(command, "--state", engine.state, "INPUT=OUTPUT", "Keep an output as an input of the next run");
  add_repeated(command, "--preprocess", engine.preprocess, "NAME=WORDS",
               "Make an input from an image, such as x=rgb,letterbox,imagenet or x=nv12,bt709,mean=0.5,std=0.5");
  add_repeated(command, "--warp", engine.warps, "NAME=WORDS",
               "Put a camera warp in front of an input, such as img=qualcomm=1928x1208,history=5");
  return command;
}

void add_tolerance(CLI::App& command, std::optional<double>& tolerance, const char* help) {
  command.add_option_function<double>(
             "--tolerance", [&tolerance](double value) { tolerance = value; }, help)
      ->type_name("ERROR")
      ->check(CLI::Range(0.0, 1e6).description(""));
}

void add_inputs(CLI::App& command, InputFlags& inputs, const char* help) {
  add_repeated(command, "--input", inputs.files, "NAME=FILE", help);
  command.add_option("--inputs", inputs.archive, "An .npz file of inputs, by name")->type_name("FILE");
}

void define_diagnostics(CLI::App& app, Flags& flags, const char* file_help) {
  DiagnosticFlags& diagnostic = flags.diagnostic;
  CLI::App& profile = add_command(app, flags, "profile", "Time each kernel", file_help);
  CLI::App& verify = add_command(app, flags, "verify", "Compare each kernel with the fp32 reference", file_help);
  for (CLI::App* command : {&profile, &verify}) {
    add_inputs(*command, flags.inputs, "An input's .npy or image file; the others are made up");
    command->add_flag("--json", flags.json, "Print JSON");
  }
  profile.add_option("--runs", diagnostic.runs, "How many runs to time (20)")
      ->type_name("N")
      ->check(CLI::Range(1, 1'000'000).description(""));
  profile.add_option("--trace", diagnostic.trace, "Write a trace that Perfetto opens")->type_name("FILE");
  profile.final_callback([&] { profile_command(flags.engine, flags.inputs, diagnostic, flags.json); });
  add_tolerance(verify, diagnostic.tolerance, "The largest relative error that counts as agreement");
  verify.add_option("--expected", diagnostic.expected, "An .npz file of outputs, by name, to take as the reference")
      ->type_name("FILE");
  verify.final_callback([&] { verify_command(flags.engine, flags.inputs, diagnostic, flags.json); });
}

CLI::Option* add_text(CLI::App& command, const char* name, std::string& value, const char* form, const char* help) {
  return command.add_option(name, value, help)->type_name(form);
}

void define_picture_commands(CLI::App& app, Flags& flags) {
  CLI::App& segment = add_device_command(app, flags, "segment", "Cut an object out of an image with SAM2");
  add_precision(segment, flags.engine);
  add_text(segment, "picture", flags.segment.picture, "FILE", "An image")->required();
  add_text(segment, "--encoder", flags.segment.encoder, "FILE", "An engine or an ONNX model")->required();
  add_text(segment, "--decoder", flags.segment.decoder, "FILE", "An engine or an ONNX model")->required();
  add_repeated(segment, "--point", flags.segment.points, "X,Y", "A point on the object; may be repeated");
  add_repeated(segment, "--background", flags.segment.background, "X,Y", "A point that is not on it");
  add_repeated(segment, "--box", flags.segment.boxes, "L,T,R,B", "A box around it; each of several is an object");
  add_text(segment, "--output-dir", flags.segment.output_folder, "DIR",
           "For overlay.png, mask.png and segment.json (.)");
  segment.add_flag("--json", flags.json, "Print the JSON too");
  segment.final_callback([&] { segment_command(flags.engine, flags.segment, flags.json); });

  CLI::App& match = add_device_command(app, flags, "match", "Find the points that two images share");
  add_precision(match, flags.engine);
  add_text(match, "first", flags.match.first, "FILE", "An image")->required();
  add_text(match, "second", flags.match.second, "FILE", "Another")->required();
  add_text(match, "--extractor", flags.match.extractor, "FILE", "Such as SuperPoint or XFeat (a corner detector)");
  add_text(match, "--matcher", flags.match.matcher, "FILE", "Such as LightGlue (correlation)");
  add_text(match, "--pipeline", flags.match.pipeline, "FILE", "One model that does both");
  match.add_option("--longest-side", flags.match.longest_side, "Scale larger images down to this (1024)")
      ->type_name("PIXELS");
  add_text(match, "--output-dir", flags.match.output_folder, "DIR", "For matches.png and matches.json (.)");
  match.add_flag("--json", flags.json, "Print the JSON too");
  match.final_callback([&] { match_command(flags.engine, flags.match, flags.json); });
}

CLI::App& add_sequence_command(CLI::App& app, Flags& flags, const char* name, const char* summary,
                               const char* outputs) {
  CLI::App& command = add_device_command(app, flags, name, summary);
  add_precision(command, flags.engine);
  SequenceFlags& sequence = flags.sequence;
  add_text(command, "input", sequence.input, "PATH", "An image, a folder of images or a video")->required();
  add_text(command, "--output-dir", sequence.output_folder, "DIR", outputs);
  command.add_option("--max-frames", sequence.most_frames, "Stop after so many")
      ->type_name("N")
      ->check(CLI::Range(1, 1'000'000'000).description(""));
  command.add_flag("--no-draw", sequence.skips_drawing, "Write only the JSON lines");
  command.add_flag("--json", sequence.prints, "Print them too");
  return command;
}

void define_sequence_commands(CLI::App& app, Flags& flags) {
  CLI::App& detect = add_sequence_command(app, flags, "detect", "Find objects in images or a video",
                                          "For detections.jsonl and the drawings (.)");
  DetectFlags& chosen = flags.detect;
  add_text(detect, "--model", chosen.model, "FILE",
           "An ONNX model: YOLO, YOLOX, DETR, RT-DETR, or one that ends in NMS")
      ->required();
  add_text(detect, "--layout", chosen.layout, "NAME", "How its outputs are read, where the file does not show it");
  add_text(detect, "--preprocess", chosen.preprocess, "WORDS",
           "In the place of the layout's own, such as letterbox,padding=114");
  add_text(detect, "--size", chosen.size, "WxH", "The network's, where the model leaves it open");
  add_text(detect, "--names", chosen.names, "FILE", "The classes' names, one on each line (the model's own)");
  detect.add_option("--threshold", chosen.threshold, "A box needs a higher score (the layout's own)")
      ->type_name("SCORE");
  detect.add_option("--iou", chosen.iou, "The overlap above which a box is suppressed (the layout's own)")
      ->type_name("SHARE");
  detect.add_option("--max-detections", chosen.most, "In a frame (300)")->type_name("N");
  detect.final_callback([&] { detect_command(flags.engine, flags.sequence, flags.detect); });

  CLI::App& track = add_sequence_command(app, flags, "track", "Follow objects through a video with SAM2",
                                         "For tracks.jsonl and the drawings (.)");
  add_text(track, "--model", flags.track.model, "DIR", "What `python -m tiercel.export sam2 --video` wrote")
      ->required();
  add_repeated(track, "--point", flags.track.points, "[OBJECT[@FRAME]:]X,Y", "A point on an object (1, in frame 0)");
  add_repeated(track, "--background", flags.track.background, "[OBJECT[@FRAME]:]X,Y", "A point that is not on it");
  add_repeated(track, "--box", flags.track.boxes, "[OBJECT[@FRAME]:]L,T,R,B",
               "A box around an object (1, 2 and so on, in frame 0)");
  track.add_flag("--masks", flags.track.writes_masks, "Write masks/FRAME_OBJECT.png too");
  track.final_callback([&] { track_command(flags.engine, flags.sequence, flags.track); });

  app.add_subcommand("page", "Serve a local page on which to segment and track by clicking");
}

void define_warp_command(CLI::App& app, Flags& flags) {
  CLI::App& warp = add_device_command(app, flags, "warp", "Warp and pack camera frames for a driving model");
  WarpFlags& chosen = flags.warp;
  add_text(warp, "frames", chosen.input, "FILE", "A video, or with --frame-size raw NV12; - is stdin");
  add_text(warp, "--frame-size", chosen.frame_size, "WxH", "The size of raw frames");
  add_text(warp, "--stride", chosen.stride, "BYTES", "From one row to the next (the width)");
  add_text(warp, "--uv-offset", chosen.uv_offset, "BYTES", "Where U and V start (after the last row)");
  add_text(warp, "--frame-bytes", chosen.frame_bytes, "BYTES", "From one frame to the next");
  warp.add_flag("--qualcomm", chosen.qualcomm, "The frames are padded as Qualcomm's cameras pad");
  warp.add_option("--max-frames", chosen.most_frames, "Stop after so many")
      ->type_name("N")
      ->check(CLI::Range(1, 1'000'000'000).description(""));
  add_text(warp, "--matrix", chosen.matrix, "A,B,...", "Nine numbers, from model to camera (the whole frame)");
  add_text(warp, "--calibration", chosen.calibration, "R,P,Y", "Or the camera's roll, pitch and yaw, in radians");
  add_text(warp, "--focal-length", chosen.focal_length, "PIXELS", "The camera's, for a calibration");
  warp.add_flag("--wide", chosen.wide, "Calibrate for the wide model, not the road one");
  add_text(warp, "--size", chosen.size, "WxH", "Of the warped luma (512x256)");
  add_text(warp, "--history", chosen.history, "N", "How many frames are kept (2)");
  warp.add_flag("--bilinear", chosen.bilinear, "Interpolate, instead of taking the nearest sample");
  add_text(warp, "--fill", chosen.fill, "Y,U,V", "What lies outside the frame (its edge)");
  add_text(warp, "--output-dir", chosen.output_folder, "DIR", "Where to write a .npy file for each frame");
  add_text(warp, "--preview", chosen.preview, "FILE", "A PNG or JPEG image of the last result");
  add_text(warp, "--save", chosen.save, "FILE", "Save the warp; no frames are needed");
  add_text(warp, "--cameras", chosen.cameras, "N", "How many the saved warp is built for (1)");
  add_text(warp, "--arch", flags.engine.architecture, "ARCH", "Save it for a GPU that need not be here");
  add_text(warp, "--load", chosen.load, "FILE", "Use a saved warp");
  warp.final_callback([&] { warp_command(flags.engine, flags.warp); });
}

void define_quantize_command(CLI::App& app, Flags& flags) {
  CLI::App& quantize = add_running_command(app, flags, "quantize", "Write an ONNX model with 8-bit layers");
  EngineFlags& model = flags.engine;
  QuantizeFlags& chosen = flags.quantize;
  add_text(quantize, "file", model.file, "FILE", "The float ONNX model")->required();
  quantize.add_option("samples,--calibrate", chosen.samples, "Typical inputs: .npz files, images, or folders of them")
      ->required()
      ->type_name("PATH");
  add_text(quantize, "-o,--output", flags.output, "FILE", "The ONNX file to write")->required();
  quantize.add_option("--precision", model.precision, "int8 (the default) or fp8")->type_name("PRECISION");
  add_text(quantize, "--ranges", chosen.ranges, "METHOD", "mse (for int8), minmax (for fp8), percentile or entropy");
  quantize.add_option("--percentile", chosen.percentile, "For that method (99.99)")->type_name("PERCENT");
  quantize
      .add_option("--smoothing", chosen.smoothing, "How much of an outlier moves into the weights (0.5; 0 for fp8)")
      ->type_name("SHARE");
  quantize
      .add_option("--tolerance", model.tolerance, "The outputs' relative error, for which layers stay in floats (0.1)")
      ->type_name("ERROR");
  add_repeated(quantize, "--fp32-node", model.fp32_nodes, "NAME",
               "Keep a layer in floats; * is a wildcard; may be repeated");
  add_repeated(quantize, "--shape", model.shapes, "NAME=SHAPE", "For an input whose size the model leaves open");
  add_repeated(quantize, "--preprocess", model.preprocess, "NAME=WORDS",
               "How an image becomes the input, such as x=imagenet");
  quantize.final_callback([&] { quantize_command(flags.engine, flags.quantize, flags.output); });
}

void define_commands(CLI::App& app, Flags& flags) {
  constexpr const char* kEither = "An engine, or an ONNX model to build first";
  constexpr const char* kArchitecture = "Compile, untuned, for a GPU that need not be here, such as sm_90";
  constexpr const char* kJson = "Print JSON";

  CLI::App& build = add_command(app, flags, "build", "Compile an ONNX model into an engine file", "The ONNX model");
  build.add_option("-o,--output", flags.output, "The engine file to write")->required()->type_name("FILE");
  build.add_option("--arch", flags.engine.architecture, kArchitecture)->type_name("ARCH");
  add_text(build, "--dump", flags.engine.dump_directory, "DIR",
           "Write the IR after each pass, the schedule and each GPU kernel's source there");
  add_tolerance(build, flags.engine.tolerance, "The relative error in the outputs that --calibrate allows");
  build.final_callback([&] { build_command(flags.engine, flags.output); });

  define_quantize_command(app, flags);

  CLI::App& extract = *app.add_subcommand("extract", "Write an engine's ONNX model back out");
  add_text(extract, "file", flags.engine.file, "FILE", "The engine")->required();
  add_text(extract, "-o,--output", flags.output, "FILE", "The ONNX file to write; external data goes beside it")
      ->required();
  extract.final_callback([&] { extract_command(flags.engine.file, flags.output); });

  CLI::App& run = add_command(app, flags, "run", "Run once on .npy files or images", kEither);
  add_inputs(run, flags.inputs, "An input's .npy or image file; may be repeated");
  run.add_option("--output-dir", flags.output, "Where to write NAME.npy for each output")->required()->type_name("DIR");
  run.final_callback([&] { run_command(flags.engine, flags.inputs, flags.output); });

  CLI::App& bench = add_command(app, flags, "bench", "Measure latency and throughput", kEither);
  const auto seconds = CLI::Range(0.0, 1e6).description("");
  add_inputs(bench, flags.inputs, "An input's .npy or image file; the others are made up");
  bench.add_option("--duration", flags.bench.seconds, "For each measurement (1)")->type_name("SECONDS")->check(seconds);
  bench.add_option("--warmup", flags.bench.warmup_seconds, "Before each (0.2)")->type_name("SECONDS")->check(seconds);
  bench.add_option("--runs", flags.bench.runs, "The fewest runs to time (10)")
      ->type_name("N")
      ->check(CLI::Range(1, 100'000'000).description(""));
  bench.add_option("--contexts", flags.bench.contexts, "How many run at once, each on its own stream (1)")
      ->type_name("N")
      ->check(CLI::Range(1, 1024).description(""));
  bench.add_flag("--json", flags.json, kJson);
  bench.final_callback([&] { bench_command(flags.engine, flags.inputs, flags.bench, flags.json); });

  CLI::App& inspect = add_command(app, flags, "inspect", "List tensors, memory and kernels", kEither);
  inspect.add_option("--arch", flags.engine.architecture, kArchitecture)->type_name("ARCH");
  inspect.add_flag("--json", flags.json, kJson);
  inspect.final_callback([&] { inspect_command(flags.engine, flags.json); });

  define_diagnostics(app, flags, kEither);
  define_picture_commands(app, flags);
  define_sequence_commands(app, flags);
  define_warp_command(app, flags);

  CLI::App& doctor = *app.add_subcommand("doctor", "Report the devices and libraries found, and what is missing");
  doctor.add_flag("--json", flags.json, kJson);
  CLI::Option* self_test = doctor.add_flag("--self-test", flags.doctor.tests_itself,
                                           "Check each family of kernels against the reference, in about a minute");
  doctor.add_option("--device", flags.engine.device, "The one to test: auto, cpu, cuda or cuda:N")
      ->type_name("DEVICE")
      ->needs(self_test);
  doctor.add_option("--seconds", flags.doctor.seconds, "How long to go on with further tile sizes; the default is 60")
      ->type_name("SECONDS")
      ->needs(self_test);
  doctor.add_flag("-v,--verbose", flags.doctor.is_verbose, "Name each kernel on stderr before it runs")
      ->needs(self_test);
  doctor.final_callback([&] { doctor_command(flags.doctor, flags.engine.device, flags.json); });

  app.add_subcommand("trtexec", "Build and time an engine with the flags of TensorRT's trtexec");
}

int run_program(int argc, char** argv) {
  if (argc > 1 && std::string_view(argv[1]) == "trtexec") {
    trtexec_command({argv + 2, argv + argc});
    return 0;
  }
  if (argc > 1 && std::string_view(argv[1]) == "page") page_command(argv + 2);
  CLI::App app("Tiercel compiles ONNX models into engines, and runs them on NVIDIA GPUs and CPUs.", "tiercel");
  app.set_version_flag("--version", fmt::format("tiercel {}", version()));
  app.require_subcommand(0, 1);
  Flags flags;
  define_commands(app, flags);
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    throw UsageError(fmt::format("{}; see --help", error.what()));
  }
  if (!app.get_subcommands().empty()) return 0;
  std::fputs(app.help().c_str(), stderr);
  return kWrongUsage;
}

}  // namespace
}  // namespace tiercel::cli

/// Python calls this in a library made of the same objects, to run the command with plugins of its own.
extern "C" TIERCEL_API int tiercel_hosted_main(int argc, char** argv, tiercel::cli::PythonLoader loader) {
  using namespace tiercel::cli;
  prepare_plugins(argv, loader);
  // Python ignores SIGPIPE, and its `tiercel` script hands that on. A size limit should be an error, not a core dump.
  std::signal(SIGPIPE, SIG_DFL);
  std::signal(SIGXFSZ, SIG_IGN);
  try {
    const int status = run_program(argc, argv);
    if (std::fflush(stdout) != 0) throw std::runtime_error("cannot write to stdout");
    return status;
  } catch (const UsageError& error) {
    report("error", error.what());
    return kWrongUsage;
  } catch (const std::exception& error) {
    report("error", error.what());
    return kFailed;
  }
}

int main(int argc, char** argv) { return tiercel_hosted_main(argc, argv, nullptr); }
