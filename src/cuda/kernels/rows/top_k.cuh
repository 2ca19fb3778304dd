// What the TopK kernels share. Candidates stay in the order of their positions, which settles ties.
// Given: kLargest, kFirstStage, candidates(args), k(args), Operand(row, vector) over the candidates' values, and
// after the first stage earlier_positions(args).
#pragma once

using Value = Operand::Value;
using Key = AtomicWord<sizeof(Value)>::Type;

/// An unsigned number that is greater for a value that ranks earlier.
template <class T>
INLINE Key key_of(T value) {
  constexpr Key kSign = Key(1) << (8 * sizeof(Key) - 1);
  Key key;
  if constexpr (kIsFloat<T>) {
    const Key bits = bit_cast<Key>(value == T(0) ? T(0) : value);
    key = value != value ? ~Key(0) : (bits & kSign) ? ~bits : bits | kSign;
  } else {
    key = kIsSigned<T> ? Key(value) ^ kSign : Key(value);
  }
  return kLargest ? key : ~key;
}

template <class Arguments>
INLINE i64 position_of(const Arguments& args, Index row, Index candidate) {
  if constexpr (kFirstStage) {
    return candidate;
  } else {
    return earlier_positions(args)[row * candidates(args) + candidate];
  }
}
