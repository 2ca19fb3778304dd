// The tuner's way to keep a stream busy for a given time.

inline u64 nanoseconds_now() {
  u64 now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

extern "C" __global__ void idle(u64 nanoseconds) {
  const u64 start = nanoseconds_now();
  while (nanoseconds_now() - start < nanoseconds) {
  }
}
