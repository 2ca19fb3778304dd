#include <unistd.h>

#include <cstdlib>
#include <system_error>

#include "cli/vision/commands.h"
#include "core/fail.h"

namespace tiercel::cli {

// The server is Python's own, so that the command need carry none.
void page_command(char** arguments) {
  constexpr const char* kStart = R"(
import sys
sys.path[:] = filter(None, sys.path)
try:
    from tiercel.page import main
except ImportError as error:
    sys.exit(f"tiercel: error: the page needs the tiercel package, which {sys.executable} cannot import ({error}); "
             "install it, or name another Python in TIERCEL_PYTHON")
sys.exit(main())
)";
  const char* named = std::getenv("TIERCEL_PYTHON");
  std::vector<const char*> words{named != nullptr && *named != '\0' ? named : "python3", "-c", kStart};
  for (; *arguments != nullptr; ++arguments) words.push_back(*arguments);
  words.push_back(nullptr);
  ::execvp(words[0], const_cast<char* const*>(words.data()));
  fail(ErrorCode::unavailable, "the page needs Python, and '{}' cannot be run: {}; name one in TIERCEL_PYTHON",
       words[0], std::generic_category().message(errno));
}

}  // namespace tiercel::cli
