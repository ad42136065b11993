// Turns rows of scores, padded with −∞, into softmax weights or into their statistics.
#pragma once

#include "kernels/hopfield/scores.hpp"

namespace pylca::PYLCA_ISA {

// A weight under 2^−depth of the top weight is negligible: N such weights on the longest row add
// less than the rounding of the shortest row.
template <class T>
T negligible_depth(const MemoryView<T>& memory, Selection selection) {
  const int bits = 64 - __builtin_clzll(uint64_t(memory.patterns.count));
  return min(T(Traits<T>::kMantissaBits + 1 + bits + selection.log2_norm_ratio),
             -kLeastExponent<T>);
}

// The first index at which `score` occurs, which it must.
template <class T>
PYLCA_INLINE Index place_of(const T* scores, T score) {
  for (Index at = 0;; at += kLanes<T>) {
    if (const unsigned lanes = true_lanes(equal(load(scores + at), splat(score))))
      return at + __builtin_ctz(lanes);
  }
}

// Replaces each score by 2^(base2_beta · (score − top)). Returns the sums of the lanes.
template <class T>
PYLCA_INLINE Vec<T> exponentiate(T* scores, Index count, T top, T base2_beta) {
  Vec<T> sum{};
  // Two short loops are faster than one, whose long dependency chain the processor cannot overlap.
  for (Index n = 0; n < count; n += kLanes<T>)
    store(scores + n, (load(scores + n) - top) * base2_beta);
  PYLCA_UNROLL_BY(4)
  for (Index n = 0; n < count; n += kLanes<T>) {
    const Vec<T> weight = Exp2<T>(load(scores + n)).value();
    store(scores + n, weight);
    sum += weight;
  }
  return sum;
}

// Counts the top score in the statistics and removes it from the row, since its weight of 1 would
// round the small weights away.
template <class T>
void add_top_statistics(T* scores, const T* scales, Index place, Softmax& softmax) {
  const T mass = scales ? 1 / scales[place] : 1;
  scores[place] = T(-kInfinity);
  softmax.total += 1, softmax.mass += mass, softmax.weighted += mass;
}

// Adds a row of scores to the statistics. `scales` is padded, or null.
template <class T>
PYLCA_HOT void add_statistics(const T* scores, const T* scales, Index count, Softmax& softmax) {
  const T top = T(softmax.top), base2_beta = T(softmax.base2_beta);
  // Partial sums move to float64 after a few terms, to stay accurate.
  constexpr Index kRun = 12 * kLanes<T>;
  for (Index start = 0; start < count; start += kRun) {
    Vec<T> total{}, moment{}, mass{}, weighted{}, deficit{};
    for (Index n = start; n < min(start + kRun, count); n += kLanes<T>) {
      const Vec<T> score = load(scores + n), z = (score - top) * base2_beta;
      const Exp2<T> weight(z);
      const Vec<T> own = scales ? 1 / load(scales + n) : splat(T(1));
      const Vec<T> m = score > T(-kInfinity) ? own : Vec<T>{};
      total += weight.value();
      moment += weight.significant ? z * weight.value() : Vec<T>{};
      mass += m, weighted += m * weight.value(), deficit += m * weight.minus_one();
    }
    softmax.total += sum_lanes(total);
    softmax.moment += sum_lanes(moment);
    softmax.mass += sum_lanes(mass);
    softmax.weighted += sum_lanes(weighted);
    softmax.deficit += sum_lanes(deficit);
  }
}

// Turns all the scores of a query, which are not padded, into its weights.
template <class T>
void write_weights(const Softmax& softmax, Index count, T* scores) {
  const T top = T(softmax.top), base2_beta = T(softmax.base2_beta), share = T(1 / softmax.total);
  const auto weight = [=](const T* from) {
    return share * Exp2<T>((load(from) - top) * base2_beta).value();
  };
  Index n = 0;
  for (; n + kLanes<T> <= count; n += kLanes<T>) store(scores + n, weight(scores + n));
  T rest[kLanes<T>];
  for (int lane = 0; lane < kLanes<T>; ++lane)
    rest[lane] = n + lane < count ? scores[n + lane] : top;
  const Vec<T> last = weight(rest);
  for (int lane = 0; n + lane < count; ++lane) scores[n + lane] = last[lane];
}

}  // namespace pylca::PYLCA_ISA
