// All steps of a recurrent layer. A step is too short to pay for a launch or for loading weights, so kBlocks blocks
// keep one row and direction from start to end, with the weights on the chip. Several blocks are a cluster, which the
// GPU starts together, and they hand each other the hidden state through shared memory.
//
// A block has kUnits hidden units, and kSplit lanes share the sums of each. A lane's part is kChunks chunks of four
// weights for every gate: kHeld in registers, kShared in shared memory, and any others read again in each step.
//
// Given: those constants; kCell, kGates, kSize, kDirections, kReverses, kThreads, kWeightsAreConstant and CLUSTER;
// steps, batch, inputs, weights, biases, first_states, outputs, last_states; and with HAS_LENGTHS, lengths.

enum Cell { kTanh, kRelu, kGru, kLinearGru, kLstm };
using Four = Vector<f32, 4>;
constexpr int kPaddedSize = 4 * kChunks * kSplit;

/// What a thread wrote before `arrive` is seen by all of the row's threads after `wait`.
INLINE void arrive() {
  if constexpr (kBlocks > 1) asm volatile("barrier.cluster.arrive.release;" ::: "memory");
}
INLINE void wait() {
  if constexpr (kBlocks > 1) {
    asm volatile("barrier.cluster.wait.acquire;" ::: "memory");
  } else {
    __syncthreads();
  }
}

struct Lane {
  int part;
  int unit;
  const f32* own_weights;  // Of the first gate.
  Four* shared_weights;
  Four held[kHeld > 0 ? kHeld : 1][kGates];

  INLINE Four fetch(int chunk, int gate) const {
    const int first = 4 * (chunk * kSplit + part);
    const f32* at = own_weights + gate * kSize * kSize + first;
    Four four{};
    if constexpr (kSize % 4 == 0) {
      four = load<4>(at, first < kSize).data;
    } else {
      UNROLL for (int i = 0; i < 4; ++i) four.lanes[i] = first + i < kSize ? at[i] : 0.0f;
    }
    return four;
  }
  INLINE Four& shared(int chunk, int gate) const { return shared_weights[(chunk * kGates + gate) * kThreads]; }

  INLINE void load_weights() {
    UNROLL for (int chunk = 0; chunk < kHeld; ++chunk) {
      UNROLL for (int gate = 0; gate < kGates; ++gate) held[chunk][gate] = fetch(chunk, gate);
    }
    for (int chunk = 0; chunk < kShared; ++chunk) {
      UNROLL for (int gate = 0; gate < kGates; ++gate) shared(chunk, gate) = fetch(kHeld + chunk, gate);
    }
  }

  /// Gives every lane of the unit the products of some gates with a state.
  template <int kFirst, int kEnd>
  INLINE void multiply(const f32* state, f32 (&sums)[kGates]) const {
    const auto add = [&](int chunk, const auto& weights_of) {
      const Four values = reinterpret_cast<const Four*>(state)[chunk * kSplit + part];
      UNROLL for (int gate = kFirst; gate < kEnd; ++gate) {
        const Four four = weights_of(gate);
        UNROLL for (int i = 0; i < 4; ++i) sums[gate] = fmaf(four.lanes[i], values.lanes[i], sums[gate]);
      }
    };
    UNROLL for (int gate = kFirst; gate < kEnd; ++gate) sums[gate] = 0;
    UNROLL for (int chunk = 0; chunk < kHeld; ++chunk) add(chunk, [&](int gate) { return held[chunk][gate]; });
    _Pragma("unroll 2") for (int chunk = 0; chunk < kShared; ++chunk) {
      add(kHeld + chunk, [&](int gate) { return shared(chunk, gate); });
    }
    _Pragma("unroll 2") for (int chunk = kHeld + kShared; chunk < kChunks; ++chunk) {
      add(chunk, [&](int gate) { return fetch(chunk, gate); });
    }
    UNROLL for (int mask = kSplit / 2; mask > 0; mask /= 2) {
      UNROLL for (int gate = kFirst; gate < kEnd; ++gate) sums[gate] += shuffle_xor(sums[gate], mask);
    }
  }

  /// Stores the unit's value in the state of every block.
  INLINE void publish(f32* state, f32 value) const {
    if constexpr (kBlocks > 1) {
      for (int rank = part; rank < kBlocks; rank += kSplit) {
        u32 address = shared_address(state + unit);
        asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
        asm volatile("st.shared::cluster.f32 [%0], %1;" ::"r"(address), "f"(value) : "memory");
      }
    } else if (part == 0) {
      state[unit] = value;
    }
  }
};

extern "C" __global__ void CLUSTER __launch_bounds__(kThreads, 1) recurrent(const __grid_constant__ Args args) {
  // Two states, so that one barrier is enough for each exchange, and then the weights.
  extern __shared__ Four recurrent_memory[];
  f32* const states = reinterpret_cast<f32*>(recurrent_memory);
  const int way = blockIdx.x / kBlocks % kDirections;
  const i64 row = blockIdx.x / kBlocks / kDirections;
  const int wanted_unit = blockIdx.x % kBlocks * kUnits + threadIdx.x / kSplit;
  // Spare threads repeat the last unit, and store nothing.
  const bool is_real = threadIdx.x < kUnits * kSplit && wanted_unit < kSize;
  Lane lane;
  lane.part = threadIdx.x % kSplit;
  lane.unit = least(wanted_unit, kSize - 1);
  lane.own_weights = weights(args) + (way * kGates * kSize + lane.unit) * kSize;
  lane.shared_weights = recurrent_memory + 2 * kPaddedSize / 4 + threadIdx.x;
  const bool stores = is_real && lane.part == 0;
  if constexpr (!kWeightsAreConstant) wait_for_earlier_kernels();
  lane.load_weights();
  if constexpr (kWeightsAreConstant) wait_for_earlier_kernels();

  const i64 state_at = (way * i64(batch(args)) + row) * kSize;
  const i64 memory_at = state_at + kDirections * i64(batch(args)) * kSize;
  for (int i = threadIdx.x; i < 2 * kPaddedSize; i += kThreads) {
    states[i] = i < kSize ? first_states(args)[state_at + i] : 0.0f;
  }
  f32 hidden = first_states(args)[state_at + lane.unit];
  f32 memory = kCell == kLstm ? first_states(args)[memory_at + lane.unit] : 0.0f;
  f32 bias[kGates];
  UNROLL for (int gate = 0; gate < kGates; ++gate) bias[gate] = biases(args)[(way * kGates + gate) * kSize + lane.unit];
#ifdef HAS_LENGTHS
  const i64 length = least<i64>(greatest<i64>(lengths(args)[row], 0), steps(args));
#else
  const i64 length = steps(args);
#endif

  // A place counts through [steps, batch, directions].
  const i64 stride = i64(batch(args)) * kDirections;
  const bool is_reversed = way == 1 || kReverses;
  i64 place = (is_reversed ? length - 1 : 0) * stride + row * kDirections + way;
  f32 input[kGates];
  const auto load_input = [&] {
    UNROLL for (int gate = 0; gate < kGates; ++gate) input[gate] =
        inputs(args)[(place * kGates + gate) * kSize + lane.unit];
  };
  if (length > 0) load_input();
  arrive();
  wait();

  int turn = 0;
  ROLLED for (i64 left = length; left > 0; --left) {
    f32 sums[kGates];
    lane.multiply<0, kCell == kGru ? 2 : kGates>(states + turn, sums);
    const auto total = [&](int gate) { return sums[gate] + bias[gate] + input[gate]; };
    if constexpr (kCell == kLstm) {
      memory = op::sigmoid(total(2)) * memory + op::sigmoid(total(0)) * op::tanh(total(3));
      hidden = op::sigmoid(total(1)) * op::tanh(memory);
    } else if constexpr (kGates == 3) {
      constexpr int kLast = kGates - 1;
      const f32 reset = op::sigmoid(total(1));
      if constexpr (kCell == kGru) {
        turn = kPaddedSize - turn;
        if (is_real) lane.publish(states + turn, reset * hidden);
        arrive();
        wait();
        lane.multiply<kLast, kGates>(states + turn, sums);
      }
      const f32 candidate = op::tanh(kCell == kGru ? total(kLast) : input[kLast] + reset * (sums[kLast] + bias[kLast]));
      hidden = candidate + op::sigmoid(total(0)) * (hidden - candidate);
    } else {
      hidden = kCell == kTanh ? op::tanh(total(0)) : op::max(total(0), 0.0f);
    }
    turn = kPaddedSize - turn;
    if (is_real) lane.publish(states + turn, hidden);
    // Global memory is touched after arriving, so that no other block waits for it.
    arrive();
    if (stores) outputs(args)[place * kSize + lane.unit] = hidden;
    place += is_reversed ? -stride : stride;
    if (left > 1) load_input();
    wait();
  }

  if (!stores) return;
  last_states(args)[state_at + lane.unit] = hidden;
  if constexpr (kCell == kLstm) last_states(args)[memory_at + lane.unit] = memory;
  for (i64 step = length; step < steps(args); ++step) {
    outputs(args)[(step * stride + row * kDirections + way) * kSize + lane.unit] = 0;
  }
}
