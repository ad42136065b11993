// Continues a signal with an autoregressive model that is fitted by Burg's method (Burg, 1975,
// "Maximum entropy spectral analysis"). Such a model is always stable. It keeps up tones and
// offsets, and lets noise fade at once.
#pragma once

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>
#include <vector>

#include "kernels/core/tuning/window.hpp"

namespace pylca {

// The weights that predict an entry of x from the ones before it, the oldest first.
inline std::vector<double> burg_weights(const std::vector<double>& x, size_t order) {
  // The errors of predicting forwards, and of predicting backwards. Each order has one fewer.
  std::vector<double> forward_errors = x, backward_errors = x, weights;
  std::span<double> forward = forward_errors, backward = backward_errors;
  const auto dot = [](std::span<const double> a, std::span<const double> b) {
    return std::transform_reduce(a.begin(), a.end(), b.begin(), 0.0);
  };
  const double noise = tuning::kPredictionNoise * dot(x, x);
  while (weights.size() < order) {
    forward = forward.subspan(1), backward = backward.first(forward.size());
    const double reflection =
        2 * dot(forward, backward) / (dot(forward, forward) + dot(backward, backward) + noise);
    for (size_t i = 0; i < forward.size(); ++i) {
      const double ahead = forward[i], behind = backward[i];
      forward[i] = ahead - reflection * behind, backward[i] = behind - reflection * ahead;
    }
    // Levinson's recursion.
    const std::vector<double> reversed(weights.rbegin(), weights.rend());
    for (size_t i = 0; i < weights.size(); ++i) weights[i] -= reflection * reversed[i];
    weights.insert(weights.begin(), reflection);
  }
  return weights;
}

// Fills `future` with the entries that are expected after `past`.
inline void predict_linearly(std::span<const double> past, std::span<double> future) {
  std::fill(future.begin(), future.end(), 0);
  double peak = 0;
  for (const double entry : past) peak = std::max(peak, std::abs(entry));
  if (peak == 0) return;
  std::vector<double> x(past.begin(), past.end());
  for (double& entry : x) entry /= peak;
  const std::vector<double> weights =
      burg_weights(x, std::min(size_t(tuning::kPredictionOrder), past.size() / 3));
  for (double& entry : future) {
    const double next =
        std::transform_reduce(weights.begin(), weights.end(), x.end() - std::ssize(weights), 0.0);
    // A stable model can still ring loudly after a sudden change.
    if (std::abs(next) > tuning::kLoudestPrediction || !std::isfinite(next * peak)) return;
    // Subnormal numbers would be slow.
    x.push_back(std::abs(next) < tuning::kFaintestPrediction ? 0 : next);
    entry = x.back() * peak;
  }
}

}  // namespace pylca
