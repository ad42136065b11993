// The sparse weightings. With z = (α − 1)β(score − top), weights are (z − τ)₊^(1/(α − 1)), and τ
// makes them sum to 1. It is found without sorting, and ends in closed form.
#pragma once

#include "hopfield/scores.hpp"

namespace pylca::PYLCA_ISA {

// The patterns above τ. Each has z − τ = z − mean + level.
struct Support {
  double top, slope;  // z = slope · (score − top)
  double count, mean, variance, level;

  double tau() const { return mean - level; }
};

inline double entmax_slope(Weighting weighting, double gain) {
  return gain * kLn2 * (weighting == Weighting::entmax ? 0.5 : 1);
}

// The list is not empty. τ only rises, from a point at which the weights sum to at least 1.
template <class T>
PYLCA_HOT Support find_support(Weighting weighting, const Candidates<T>& list) {
  using V = Vec<double>;
  const double top = max_lanes(close_scores(list.score, list.count));
  const double slope = entmax_slope(weighting, list.gain);
  for (double tau = -1, shift = 0;;) {
    V counts{}, sums{}, squares{}, leasts{};
    for (Index n = 0; n < list.count; n += kLanes<double>) {
      const V z = (load_as<double>(list.score + n) - top) * slope;
      const auto inside = z > tau;
      const V deviation = inside ? z - shift : V{};
      counts += inside ? splat(1.0) : V{};
      sums += deviation, squares += deviation * deviation;
      leasts = min(leasts, inside ? z : V{});
    }
    const double count = sum_lanes(counts), offset = sum_lanes(sums) / count;
    const double mean = shift + offset;
    const double variance = max(sum_lanes(squares) / count - square(offset), 0.0);
    const double level = weighting == Weighting::sparsemax
                             ? 1 / count
                             : __builtin_sqrt(max(1 / count - variance, 0.0));
    const Support support{top, slope, count, mean, variance, level};
    if (level > 0 && support.tau() <= -max_lanes(-leasts)) return support;
    double next = support.tau();
    if (weighting == Weighting::entmax) {
      // That root may be too high. Newton's step on the convex ‖(z − τ)₊‖ − 1 never is.
      const double norm = __builtin_sqrt(count * (square(mean - tau) + variance));
      next = tau + norm * (norm - 1) / (count * (mean - tau));
    }
    if (!(next > tau)) return support;
    tau = next, shift = mean;
  }
}

// Turns the scores into weights, and drops those that are 0. `allowed` is N. The reading gets all
// but the share of the energy that its best pattern alone would have.
template <class T>
Reading weigh_entmax(Weighting weighting, Index allowed, bool survey, Candidates<T>& list) {
  const Support support = find_support(weighting, list);
  const bool squared = weighting == Weighting::entmax;
  // Σ pᵢ^α − N^(1−α) is summed as a divergence from even weights, whose terms are all positive.
  const double even = 1 / double(allowed), root = squared ? __builtin_sqrt(even) : even;
  const double surplus = 1 / support.count - even;
  const double lead = squared ? (surplus - support.variance) / (support.level + root) : surplus;
  const auto divergence = [=](double above) {
    return square(above) * (squared ? above + 1.5 * root : 1);
  };
  Reading reading{};
  double shortfall = 0, unevenness = 0;
  Index kept = 0;
  for (Index n = 0; n < list.count; ++n) {
    const double z = (list.score[n] - support.top) * support.slope;
    const double height = z - support.mean + support.level;
    if (!(height > 0)) continue;
    const double weight = squared ? square(height) : height;
    if (z == 0 && reading.weight == 0) reading.weight = weight, reading.index = list.index[n];
    if (survey) {
      shortfall -= weight * z, unevenness += divergence(z - support.mean + lead);
      reading.entropy -= weight * __builtin_log(weight);
    }
    list.index[kept] = list.index[n], list.score[kept++] = T(weight);
  }
  list.count = kept;
  unevenness += double(allowed - kept) * divergence(-root);
  const double z_unit = list.score_unit / entmax_slope(weighting, 1);
  const double excess = shortfall + unevenness / (squared ? 1.5 : 2);
  reading.energy = excess > 0 ? excess * z_unit : 0;
  return reading;
}

}  // namespace pylca::PYLCA_ISA
