// The entry points behind the activations' Python classes. All arrays hold `count` values in the
// user's units, and need no padding.
#pragma once

#include "kernels/activation/dead_zone.hpp"
#include "kernels/activation/inverse_and_cost.hpp"
#include "kernels/linalg/arrays.hpp"

namespace pylca::PYLCA_ISA {

// out[i] = the edge of the dead zone at lam[i].
inline void find_thresholds(const Activation& activation, bool nonneg, const double* lam,
                            double* out, Index count) {
  Activator(activation, nonneg).thresholds(lam, out, count);
}

// out[i] = T(u[i]) at lam[i].
inline void apply_activation(const Activation& activation, const double* u, const double* lam,
                             double* out, Index count) {
  // A user's function is called directly, so that checks of it also see inside the dead zone.
  if (activation.activate) {
    for (Index first = 0, last; first < count; first = last + 1) {
      for (last = first; last < count && lam[last] < kInfinity;) ++last;
      activation.activate(u + first, lam + first, out + first, last - first);
      if (last < count) out[last] = 0;
    }
    return;
  }
  constexpr Index kRun = 16 * kPad;
  double excess[kRun], threshold[kRun], weight[kRun], code[kRun], leak[kRun];
  Activator activator(activation, false);
  for (Index first = 0; first < count; first += kRun) {
    const Index run = min(kRun, count - first);
    copy_padded(excess, u + first, run), copy_padded(weight, lam + first, run);
    activator.thresholds(weight, threshold, padded(run));
    for (Index i = 0; i < run; i += kLanes<double>) {
      const Real state = load(excess + i);
      store(excess + i, state - DeadZone<double>(false).nearest(state, load(threshold + i)));
    }
    activator(excess, threshold, weight, code, leak, run);
    __builtin_memcpy(out + first, code, size_t(run) * sizeof(double));
  }
}

// out[i] = λC(a[i]) at lam[i].
inline void apply_cost(const Activation& activation, const double* a, const double* lam,
                       double* out, Index count) {
  Activator activator(activation, false);
  Weight weight{-1, 0};
  for (Index i = 0; i < count; ++i) {
    if (lam[i] != weight.lam) {
      weight = {lam[i], activator.knows_cost() ? 0 : activator.threshold(lam[i])};
    }
    out[i] = cost_of(activator, a[i], weight);
  }
}

// out[i] = a derivative of a built-in T at lam[i], and at the state that gives the code a[i] ≠ 0.
template <double Derivatives::* Which>
void differentiate(const Activation& activation, const double* a, const double* lam, double* out,
                   Index count) {
  const Activator activator(activation, false);
  for (Index i = 0; i < count; ++i) out[i] = activator.derivatives(a[i], {lam[i], 0}).*Which;
}

}  // namespace pylca::PYLCA_ISA
