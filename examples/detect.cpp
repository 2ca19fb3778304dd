// Prints what a detector finds in each frame of a video.
#include <tiercel/tiercel.h>

#include <cstdio>

int main(int argc, char** argv) {
  if (argc != 3) {
    std::fputs("usage: example_detect MODEL.onnx VIDEO\n", stderr);
    return 2;
  }
  try {
    tiercel::vision::Detector detector(argv[1]);
    tiercel::vision::VideoReader video(argv[2], detector.device());
    while (const auto frame = video.read()) {
      const tiercel::vision::Detections found = detector.detect({frame->pixels});
      for (std::size_t i = 0; i < found.boxes.size(); ++i) {
        const auto [left, top, right, bottom] = found.boxes[i];
        std::printf("%.2f s: %s at %.0f,%.0f,%.0f,%.0f\n", frame->seconds, found.names[i].c_str(), left, top, right,
                    bottom);
      }
    }
  } catch (const tiercel::Error& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
