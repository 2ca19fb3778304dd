// What happens between the bodies of a CUDA graph's conditional nodes: some copies, and then a decision.
// It is given nothing. `run/conditional_graph.cpp` has the same arguments, and says what they mean.

extern "C" __device__ __cudart_builtin__ void cudaGraphSetConditional(u64 handle, unsigned value);

enum Decision { kNone, kBranch, kFirstStep, kNextStep };

struct Move {
  u8* to;
  const u8* from;
  u64 bytes;
  u64 step_bytes;
};

struct Steering {
  Move moves[16];
  i32 move_count;
  i32 decision;
  u64 handles[2];
  const u8* condition;
  const i64* most_steps;
  i64* step;
  const volatile u32* faults;
};

template <class Piece>
INLINE void move_pieces(u8* to, const u8* from, u64 bytes) {
  for (u64 i = blockIdx.x * blockDim.x + threadIdx.x; i < bytes / sizeof(Piece); i += gridDim.x * blockDim.x) {
    reinterpret_cast<Piece*>(to)[i] = reinterpret_cast<const Piece*>(from)[i];
  }
}

extern "C" __global__ void steer(const __grid_constant__ Steering args) {
  ROLLED for (int i = 0; i < args.move_count; ++i) {
    const Move& move = args.moves[i];
    u8* to = move.to + (move.step_bytes == 0 ? 0 : *args.step * move.step_bytes);
    if ((u64(to) | u64(move.from) | move.bytes) % 16 == 0) {
      move_pieces<Vector<u32, 4>>(to, move.from, move.bytes);
    } else {
      move_pieces<u8>(to, move.from, move.bytes);
    }
  }
  __syncthreads();
  if (args.decision == kNone || blockIdx.x != 0 || threadIdx.x != 0) return;
  bool holds = *args.condition != 0;
  if (args.decision == kBranch) {
    cudaGraphSetConditional(args.handles[1], !holds);
  } else {
    const i64 step = args.decision == kFirstStep ? 0 : *args.step + 1;
    *args.step = step;
    holds = holds && step < *args.most_steps;
    // The word lies in the host's memory, and reading it takes about as long as a step.
    if (step % 64 == 63 && args.faults != nullptr) holds = holds && (args.faults[0] | args.faults[1]) == 0;
  }
  cudaGraphSetConditional(args.handles[0], holds);
}
