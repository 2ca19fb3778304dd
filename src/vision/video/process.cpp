#include "vision/video/process.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <utility>

#include "vision/support.h"

namespace tiercel::vision {
namespace {

OpenFile adopt(int descriptor) {
  OpenFile file(::fdopen(descriptor, "r"), std::fclose);
  if (!file) fail(ErrorCode::io, "cannot connect to ffmpeg: {}", std::generic_category().message(errno));
  return file;
}

std::string line_from(std::FILE* file) {
  std::array<char, 512> line{};
  while (std::fgets(line.data(), line.size(), file) == nullptr && std::ferror(file) != 0 && errno == EINTR) {
    std::clearerr(file);
  }
  return line.data();
}

int wait_for(pid_t id) {
  int status = 0;
  while (::waitpid(id, &status, 0) < 0 && errno == EINTR) continue;
  return status;
}

}  // namespace

Process::Process(std::vector<std::string> words, std::initializer_list<int> connected)
    : complaints_(adopt(::memfd_create("complaints", MFD_CLOEXEC))) {
  std::map<int, OpenFile> theirs;
  for (const int descriptor : connected) {
    std::array ends{-1, -1};
    ::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data());
    ends_.emplace(descriptor, adopt(ends[0]));
    theirs.emplace(descriptor, adopt(ends[1]));
  }
  std::vector<char*> arguments(words.size() + 1);
  std::ranges::transform(words, arguments.begin(), [](std::string& word) { return word.data(); });
  posix_spawn_file_actions_t actions;
  ::posix_spawn_file_actions_init(&actions);
  ::posix_spawn_file_actions_adddup2(&actions, ::fileno(complaints_.get()), STDERR_FILENO);
  ::posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  for (const auto& [descriptor, file] : theirs) {
    ::posix_spawn_file_actions_adddup2(&actions, ::fileno(file.get()), descriptor);
  }
  const int problem = ::posix_spawnp(&id_, arguments[0], &actions, nullptr, arguments.data(), environ);
  ::posix_spawn_file_actions_destroy(&actions);
  if (problem != 0) {
    fail(ErrorCode::unavailable, "video needs the program {}, which cannot be run: {}; install ffmpeg 5.1 or later",
         words[0], std::generic_category().message(problem));
  }
}

Process::~Process() {
  if (id_ == 0) return;
  kill();
  wait_for(id_);
}

std::string Process::read_line(int descriptor) const { return line_from(end(descriptor)); }

void Process::kill() const {
  if (id_ != 0) ::kill(id_, SIGKILL);
}

std::string Process::finish() {
  // A forked copy of this process may hold an end too, so closing alone would not tell the child.
  for (const auto& [descriptor, file] : ends_) ::shutdown(::fileno(file.get()), SHUT_RDWR);
  ends_.clear();
  const int status = wait_for(std::exchange(id_, 0));
  std::rewind(complaints_.get());
  std::string line = line_from(complaints_.get());
  if (line.starts_with('[')) line.erase(0, line.find("] ") + 2);  // The name and address of one of ffmpeg's parts.
  line.erase(line.find_last_not_of(".\n") + 1);
  return line.empty() && status != 0 ? "it was stopped" : line;
}

}  // namespace tiercel::vision
