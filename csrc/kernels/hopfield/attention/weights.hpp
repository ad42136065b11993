// Turns one query's scores into weights, and a gradient for the weights into one for the scores.
// The rows are padded.
#pragma once

#include "kernels/hopfield/entmax.hpp"
#include "kernels/hopfield/softmax_weights.hpp"

namespace pylca::PYLCA_ISA {

// The scores of one query. β times a score is ln 2 · base2_beta · (score − top), up to a constant.
template <class T>
struct ScoreRow {
  T* scores;
  Index count;
  T top, base2_beta;
};

// Replaces the scores by multiples of their weights, and returns the sum of those.
template <class T>
PYLCA_INLINE T weigh_row(Weighting weighting, const ScoreRow<T>& row) {
  T* scores = row.scores;
  if (weighting == Weighting::softmax) {
    // Short runs keep the sum accurate.
    constexpr Index kRun = 1024;
    double total = 0;
    for (Index n = 0; n < row.count; n += kRun) {
      total +=
          sum_lanes(exponentiate(scores + n, min(kRun, row.count - n), row.top, row.base2_beta));
    }
    return T(total);
  }
  const Support support =
      find_support(weighting, Shortlist<T>{nullptr, scores, row.count, row.base2_beta, 0});
  const T slope = T(support.slope), tau = T(support.tau());
  return sum_over<T>(row.count, [&](Index n) {
    const Vec<T> height = max((load(scores + n) - row.top) * slope - tau, Vec<T>{});
    const Vec<T> weight = weighting == Weighting::entmax ? height * height : height;
    store(scores + n, weight);
    return weight;
  });
}

// Divides the weights p by their `total`, and multiplies `gradient` by their Jacobian with respect
// to β times the scores. That is diag(s) − ssᵀ/Σs, with s = p^(2 − α) on the support (Peters et
// al., 2019). The product ignores a constant in `gradient`, so the entry of the `best` pattern is
// subtracted first: otherwise its rounding would swamp the rest when one weight is nearly 1.
template <class T>
PYLCA_INLINE void backpropagate_row(Weighting weighting, T* weights, T total, Index count,
                                    Index best, T* gradient) {
  const auto sensitivity = [=](Vec<T> weight) {
    if (weighting == Weighting::softmax) return weight;
    return weighting == Weighting::entmax ? sqrt(weight) : weight == 0 ? Vec<T>{} : splat(T(1));
  };
  const T share = 1 / total, origin = gradient[best];
  Vec<T> mass{}, moment{};
  for (Index n = 0; n < count; n += kLanes<T>) {
    const Vec<T> weight = share * load(weights + n), s = sensitivity(weight);
    store(weights + n, weight);
    mass += s, moment += s * (load(gradient + n) - origin);
  }
  const T mean = sum_lanes(moment) / sum_lanes(mass);
  for (Index n = 0; n < count; n += kLanes<T>) {
    store(gradient + n, sensitivity(load(weights + n)) * (load(gradient + n) - origin - mean));
  }
}

}  // namespace pylca::PYLCA_ISA
