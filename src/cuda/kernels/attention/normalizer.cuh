// Given: kZeroesBlindRows, kZeroesNanRows, keys(args).
#pragma once

/// Divides a row's sums by the total of its weights.
struct Normalizer {
  INLINE Normalizer(const Args& args, f32 total)
      : factor(__frcp_rn(total)),
        is_zero((total == 0 && (kZeroesBlindRows || keys(args) == 0)) || (kZeroesNanRows && total != total)) {}
  INLINE f32 operator()(f32 sum) const { return is_zero ? 0 : sum * factor; }

  f32 factor;
  bool is_zero;
};
