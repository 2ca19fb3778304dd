// What the kernels that work along rows share. A team of kTeam threads takes each row.
// With kInterleaved, neighbouring threads take neighbouring rows, for rows that run across memory.
// With kHeld above zero, each thread keeps that many vectors of its row in registers; else it reads them again.
// Given: kThreads, kTeam, kInterleaved, kHeld, rows(args), length(args), Operand(row, vector).

using Value = Operand::Value;
constexpr int kWidth = Operand::kWidth;
constexpr int kRowsPerBlock = kThreads / kTeam;

class Row {
 public:
  INLINE explicit Row(const Args& args) : args_(args) {
    slot_ = kInterleaved ? threadIdx.x % kRowsPerBlock : threadIdx.x / kTeam;
    member = kInterleaved ? threadIdx.x / kRowsPerBlock : threadIdx.x % kTeam;
    number = Index(block_number(args)) * kRowsPerBlock + slot_;
    exists = number < rows(args);
    wait_for_earlier_kernels();
    UNROLL for (int i = 0; i < kHeld; ++i) {
      if (holds(i)) Operand::read(args, number, vector_at(i), held_[i]);
    }
  }

  INLINE Index vector_at(int i) const { return member + i * kTeam; }
  INLINE bool holds(int i) const { return exists && vector_at(i) < length(args_) / kWidth; }

  /// Calls `visit(vector, values, i)` for each of this thread's vectors, in rising order.
  template <class Visit>
  INLINE void for_each(Visit visit) {
    if constexpr (kHeld > 0) {
      UNROLL for (int i = 0; i < kHeld; ++i) {
        if (holds(i)) visit(vector_at(i), held_[i], i);
      }
    } else if (exists) {
#pragma unroll 4
      for (Index vector = member; vector < length(args_) / kWidth; vector += kTeam) {
        Value values[kWidth];
        Operand::read(args_, number, vector, values);
        visit(vector, values, 0);
      }
    }
  }

  /// Combines one value from each of the team's threads, and gives all of them the same result.
  template <class T, class Combine>
  INLINE T across_team(T value, Combine combine) const {
    constexpr int kStep = kInterleaved ? kRowsPerBlock : 1;
    constexpr int kInWarp = kStep >= 32 ? 1 : (kTeam < 32 / kStep ? kTeam : 32 / kStep);
    UNROLL for (int distance = kInWarp / 2; distance > 0; distance /= 2) {
      value = combine(value, shuffle_xor(value, distance * kStep));
    }
    if constexpr (kTeam > kInWarp) {
      __shared__ T parts[kTeam / kInWarp][kRowsPerBlock];
      __syncthreads();
      if (member % kInWarp == 0) parts[member / kInWarp][slot_] = value;
      __syncthreads();
      value = parts[0][slot_];
      UNROLL for (int i = 1; i < kTeam / kInWarp; ++i) value = combine(value, parts[i][slot_]);
    }
    return value;
  }

  /// Combines `term(x)` over the whole row.
  template <class Term, class Combine>
  INLINE Value fold(Value start, Term term, Combine combine) {
    for_each([&](Index, const Value* values, int) {
      UNROLL for (int lane = 0; lane < kWidth; ++lane) start = combine(start, term(values[lane]));
    });
    return across_team(start, combine);
  }

  template <class Term>
  INLINE Value sum(Term term) {
    return fold(Value(0), term, [](Value a, Value b) { return op::add(a, b); });
  }

  Index number;
  int member;
  bool exists;

 private:
  const Args& args_;
  int slot_;
  Value held_[kHeld > 0 ? kHeld : 1][kWidth];
};
