#pragma once

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace tiercel::cpu {

/// While it lives, this thread takes floats below 2^-126 as zero. Training leaves such weights in dead channels, and
/// Intel's processors spend over a hundred cycles on each multiplication that meets one.
class SubnormalsAsZero {
 public:
  SubnormalsAsZero(const SubnormalsAsZero&) = delete;
  SubnormalsAsZero& operator=(const SubnormalsAsZero&) = delete;
#if defined(__x86_64__)
  SubnormalsAsZero() { _mm_setcsr(earlier_ | kResults | kOperands); }
  ~SubnormalsAsZero() { _mm_setcsr(earlier_); }

 private:
  static constexpr unsigned kResults = 0x8000;
  static constexpr unsigned kOperands = 0x40;

  unsigned earlier_ = _mm_getcsr();
#else
  SubnormalsAsZero() = default;
#endif
};

}  // namespace tiercel::cpu
