// Applies an entrywise activation T, built in or the user's own. It computes in Wide, which is
// float64 except in an export.
#pragma once

#include "kernels/activation/builtins.hpp"

namespace pylca::PYLCA_ISA {

// One neuron's λ, and its threshold: T(u) = 0 for |u| up to there. Both are infinite for an atom
// that is switched off.
struct Weight {
  double lam, threshold;
  double ridge = -1;  // its own l2 in an elastic net; negative if it has the activation's
};

// The first point at which a user's function gave NaN, in the user's units.
struct Failure {
  bool happened;
  Wide argument, lam;
};

// A state u is passed as its excess, sign(u)·max(|u| − threshold, 0). This keeps the digits of a
// code that is far smaller than λ, which u itself would round away. States, codes and λ are all in
// units of 2^exponent.
class Activator {
 public:
  Activator(const Activation& activation, bool nonneg)
      : activation_(activation), nonneg_(nonneg), functions_(functions_of(activation)) {}

  void set_exponent(int exponent) {
    if (exponent == exponent_) return;
    exponent_ = exponent, to_user_ = Rescale(exponent), prox_.from_user = Rescale(-exponent);
  }

  bool is_users() const { return activation_.activate; }
  bool knows_cost() const { return !is_users() || activation_.cost; }
  const Failure& failure() const { return failure_; }

  // Multiplying a state or λ by this gives the user's units.
  Wide unit() const { return power_of_two<Wide>(exponent_); }

  void fail(Wide argument, Wide lam) {
    if (!failure_.happened) failure_ = {true, argument, lam};
  }

  // The code T(u) and the leak u − T(u), on padded arrays. Both are 0 where the excess is 0.
  // `ridges` are as in Penalty.
  PYLCA_INLINE void operator()(const Wide* excess, const Wide* threshold, const Wide* lam,
                               Wide* code, Wide* leak, Index count, const Wide* ridges = nullptr) {
    if (!kFirmware && is_users()) return call_user(excess, threshold, lam, code, leak, count);
    functions_.respond(prox_, excess, threshold, lam, code, leak, count, ridges);
  }

  struct Point {
    double code, leak;
  };

  PYLCA_INLINE Point operator()(double excess, Weight weight) {
    if (excess == 0) return {0, 0};
    if (is_users()) {
      const double u = excess + __builtin_copysign(weight.threshold, excess);
      const double code = call_user(activation_.activate, u, weight.lam);
      return {prox_.from_user(code), u - prox_.from_user(code)};
    }
    Wide lanes[6][kLanes<Wide>];
    store(lanes[0], splat(Wide(excess)));
    store(lanes[1], splat(Wide(weight.threshold)));
    store(lanes[2], splat(Wide(weight.lam)));
    if (weight.ridge >= 0) store(lanes[5], splat(Wide(weight.ridge)));
    functions_.respond(prox_, lanes[0], lanes[1], lanes[2], lanes[3], lanes[4], 1,
                       weight.ridge >= 0 ? lanes[5] : nullptr);
    return {lanes[3][0], lanes[4][0]};
  }

  // λC(a) for a ≠ 0. Requires knows_cost().
  double cost(double a, Weight weight) {
    if (is_users())
      return prox_.from_user(prox_.from_user(call_user(activation_.cost, a, weight.lam)));
    return functions_.cost(prox_for(weight), abs(a), weight.lam);
  }

  // Those of a built-in T, at the state that gives a ≠ 0.
  Derivatives derivatives(double a, Weight weight) const {
    const Derivatives own = functions_.derivatives(prox_for(weight), abs(a), weight.lam);
    return {own.by_state, a < 0 ? -own.by_lam : own.by_lam};
  }

  // The edge of the dead zone. For a user's function it is found by bisection, which is valid
  // because T is non-decreasing.
  double threshold(double lam) {
    if (!is_users()) return functions_.threshold(prox_, lam);
    if (lam == kInfinity) return lam;
    const auto silent = [&](double u) {
      return call_user(activation_.activate, u, lam) == 0 &&
             (nonneg_ || call_user(activation_.activate, -u, lam) == 0);
    };
    // Underestimating the dead zone costs only time, so the search covers a limited range.
    double low = lam * 0x1p-20, high = lam * 0x1p10;
    if (!(low > 0 && silent(low))) return 0;
    for (double u; (u = midway(low, high)) != low;) (silent(u) ? low : high) = u;
    return low;
  }

  // A run of equal λ, which is the usual case, shares one search.
  void thresholds(const double* lam, double* out, Index count) {
    for (Index n = 0; n < count; ++n) {
      out[n] = n && lam[n] == lam[n - 1] ? out[n - 1] : threshold(lam[n]);
    }
  }

 private:
  Prox prox_for(Weight weight) const {
    return {weight.ridge >= 0 ? Wide(weight.ridge) : prox_.parameter, prox_.from_user};
  }

  // Takes its arguments in scaled units, and returns the result in the user's units.
  double call_user(UserFunction function, double own_x, double own_lam) {
    const Wide x = Wide(to_user_(own_x)), lam = Wide(to_user_(own_lam));
    Wide result;
    function(&x, &lam, &result, 1);
    if (result != result) fail(x, lam);
    return result;
  }

  PYLCA_HOT void call_user(const Wide* excess, const Wide* threshold, const Wide* lam, Wide* code,
                           Wide* leak, Index count) {
    constexpr Index kRun = 8 * kPad;
    alignas(kCacheLine) Wide states[kRun], weights[kRun];
    const Wide to_user = unit(), from_user = 1 / to_user;
    for (Index first = 0; first < count; first += kRun) {
      const Index run = min(kRun, count - first);
      for (Index i = 0, n = first; i < run; i += kLanes<Wide>, n += kLanes<Wide>) {
        // Spare lanes get harmless arguments, so that the function runs on whole vectors. So do
        // those in the dead zone, whose λ may be infinite.
        const auto used = lane_numbers<Wide>() < Wide(run - i);
        const Real over = used ? load(excess + n) : Real{};
        const Real state = over == 0 ? over : over + with_sign(load(threshold + n), over);
        store(leak + n, state), store(states + i, to_user * state);
        store(weights + i, over == 0 ? splat(Wide(1)) : to_user * load(lam + n));
      }
      activation_.activate(states, weights, code + first, round_up(run, kLanes<Wide>));
      for (Index i = 0, n = first; i < run; i += kLanes<Wide>, n += kLanes<Wide>) {
        const Real state = load(leak + n), a = state == 0 ? state : from_user * load(code + n);
        store(code + n, a), store(leak + n, state - a);
        for_each_bit(true_lanes(a != a),
                     [&](int lane) { fail(states[i + lane], weights[i + lane]); });
      }
    }
  }

  Activation activation_;
  bool nonneg_;
  const ProxFunctions& functions_;
  Prox prox_{activation_.parameter, Rescale()};
  Rescale to_user_;
  int exponent_ = 0;
  Failure failure_{};
};

}  // namespace pylca::PYLCA_ISA
