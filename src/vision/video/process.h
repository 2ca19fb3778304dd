#pragma once

#include <sys/types.h>

#include <cstdio>
#include <map>
#include <memory>
#include <string>
#include <vector>

namespace tiercel::vision {

using OpenFile = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;

/// ffmpeg or ffprobe at work. It is killed if it is dropped before `finish`.
class Process {
 public:
  /// Each of `connected` is a descriptor of the child that leads to this process.
  Process(std::vector<std::string> words, std::initializer_list<int> connected);
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process();

  /// This process's end. It is a socket, so that writing to a child that has gone need raise no signal.
  [[nodiscard]] std::FILE* end(int descriptor) const { return ends_.at(descriptor).get(); }
  /// Empty at the end.
  [[nodiscard]] std::string read_line(int descriptor) const;
  /// Makes it end at once, and with it any read that waits for it.
  void kill() const;
  /// Closes the ends and waits. Gives the child's first complaint, or nothing if all went well.
  std::string finish();

 private:
  std::map<int, OpenFile> ends_;
  OpenFile complaints_;
  pid_t id_ = 0;
};

}  // namespace tiercel::vision
