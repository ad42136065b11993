// Sparsemax (α = 2; Martins and Astudillo, 2016) and 1.5-entmax (Peters et al., 2019). With z = (α
// − 1)β(score − top), the weights are (z − τ)₊^(1/(α − 1)), and τ makes them sum to 1. For a given
// support τ has a closed form, so the search shrinks the support until it is consistent, as in
// Michelot (1986). Nothing is sorted.
#pragma once

#include "kernels/hopfield/scores.hpp"

namespace pylca::PYLCA_ISA {

// Statistics of z over the support, the patterns above τ. For each, z − τ = z − mean + level.
struct Support {
  Wide top, slope;  // z = slope · (score − top)
  Wide count, mean, variance, level;

  Wide tau() const { return mean - level; }
};

inline Wide entmax_slope(Weighting weighting, Wide base2_beta) {
  return base2_beta * Wide(kLn2) / (weighting == Weighting::entmax ? 2 : 1);
}

// The list must not be empty. τ starts at −1, where the weights sum to at least 1, and only rises.
template <class T>
PYLCA_HOT Support find_support(Weighting weighting, const Shortlist<T>& list) {
  using V = Vec<Wide>;
  const Wide top = max_lanes(close_scores(list.score, list.count));
  const Wide slope = entmax_slope(weighting, list.base2_beta);
  for (Wide tau = -1, shift = 0;;) {
    V counts{}, sums{}, squares{}, leasts{};
    for (Index n = 0; n < list.count; n += kLanes<Wide>) {
      const V z = (load_as<Wide>(list.score + n) - top) * slope;
      const auto inside = greater(z, splat(tau));
      const V deviation = inside ? z - shift : V{};
      counts += inside ? splat(Wide(1)) : V{};
      sums += deviation, squares += deviation * deviation;
      leasts = min(leasts, inside ? z : V{});
    }
    const Wide count = sum_lanes(counts), offset = sum_lanes(sums) / count;
    const Wide mean = shift + offset;
    const Wide variance = max(sum_lanes(squares) / count - square(offset), Wide(0));
    const Wide level =
        weighting == Weighting::sparsemax ? 1 / count : sqrt(max(1 / count - variance, Wide(0)));
    const Support support{top, slope, count, mean, variance, level};
    if (level > 0 && support.tau() <= -max_lanes(-leasts)) return support;
    Wide next = support.tau();
    if (weighting == Weighting::entmax) {
      // The closed form may overshoot here. Newton's step on the convex ‖(z − τ)₊‖ − 1 never does.
      const Wide norm = sqrt(count * (square(mean - tau) + variance));
      next = tau + norm * (norm - 1) / (count * (mean - tau));
    }
    if (!(next > tau)) return support;
    tau = next, shift = mean;
  }
}

// Turns the scores into weights, and drops those that are 0. `allowed` is the number of patterns
// that the query may use. With `statistics`, the result has the entropy and the excess energy.
template <class T>
RetrievalStats weigh_entmax(Weighting weighting, Index allowed, bool statistics,
                            Shortlist<T>& list) {
  const Support support = find_support(weighting, list);
  const bool squared = weighting == Weighting::entmax;
  // Σ pᵢ^α − N^(1−α) is summed as a divergence from even weights, whose terms are all positive.
  const Wide even = 1 / Wide(allowed), root = squared ? sqrt(even) : even;
  const Wide surplus = 1 / support.count - even;
  const Wide lead = squared ? (surplus - support.variance) / (support.level + root) : surplus;
  const auto divergence = [=](Wide above) {
    return square(above) * (squared ? above + 3 * root / 2 : 1);
  };
  RetrievalStats stats{};
  Wide shortfall = 0, unevenness = 0;
  Index kept = 0;
  for (Index n = 0; n < list.count; ++n) {
    const Wide z = (list.score[n] - support.top) * support.slope;
    const Wide height = z - support.mean + support.level;
    const Wide weight = squared ? square(height) : height;
    if (z == 0 && stats.weight == 0) stats.weight = weight, stats.index = list.index[n];
    if (!kFirmware && statistics && height > 0) {
      shortfall -= weight * z, unevenness += divergence(z - support.mean + lead);
      stats.entropy -= weight * Wide(__builtin_log(weight));
    }
    // A branch on the support would often be mispredicted.
    list.index[kept] = list.index[n], list.score[kept] = T(weight), kept += height > 0;
  }
  list.count = kept;
  unevenness += Wide(allowed - kept) * divergence(-root);
  const Wide z_unit = list.score_unit / entmax_slope(weighting, 1);
  const Wide excess = shortfall + unevenness / (squared ? Wide(1.5) : 2);
  stats.energy = excess > 0 ? excess * z_unit : 0;
  return stats;
}

}  // namespace pylca::PYLCA_ISA
