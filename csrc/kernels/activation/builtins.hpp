// The built-in entrywise activations. Each is the proximal operator of its cost,
//   T(u) = argmin ½(u − a)² + λC(a) over a,
// so that λC′(a) = u − a (Rozell et al., 2008). T is odd, and the formulas are for u ≥ 0 and a ≥ 0.
// To add an activation, define it here, list it in kBuiltins, and give it a class in
// pylca/activations.py.
#pragma once

#include "kernels/activation/types.hpp"
#include "kernels/simd/vector.hpp"

namespace pylca::PYLCA_ISA {

using Real = Vec<Wide>;

// The code T(u) and the leak u − T(u). Either may be far smaller than u, so computing one from the
// other would lose its digits.
struct Response {
  Real code, leak;
};

// ∂T/∂u and ∂T/∂λ.
struct Derivatives {
  double by_state, by_lam;
};

// The base of the activations. Each defines respond(excess, threshold, λ), where the excess is u −
// threshold > 0. For a > 0 it defines cost(a, λ) = λC(a), and derivatives(a, λ) at the state that
// gives a. States, codes and λ may be in any common unit. `from_user` converts a parameter that has
// the dimension of a code to that unit.
struct Prox {
  Wide parameter;
  Rescale from_user;

  static constexpr Family kFamily = Family::entrywise;
  static constexpr double kParameterAbove = -kInfinity;  // the parameter must exceed this
  double threshold(double lam) const { return lam; }
};

// The soft threshold, for the lasso (Tibshirani, 1996): T(u) = max(u − λ, 0), and λC(a) = λa.
struct Soft : Prox {
  static constexpr const char* kName = "Soft";
  static constexpr Family kFamily = Family::soft;

  Response respond(Real excess, Real, Real lam) const { return {excess, lam}; }
  double cost(double a, double lam) const { return lam * a; }
  Derivatives derivatives(double, double) const { return {1, -1}; }
};

// The elastic net (Zou and Hastie, 2005), with the parameter l2: T(u) = max(u − λ, 0)/(1 + l2), and
// λC(a) = λa + ½·l2·a².
struct ElasticNet : Prox {
  static constexpr const char* kName = "ElasticNet";
  static constexpr double kParameterAbove = -0x1p-1074;
  static constexpr Family kFamily = Family::elastic_net;

  Response respond(Real excess, Real, Real lam) const { return shrink(excess, lam, parameter); }

  template <class Ridge>
  static Response shrink(Real excess, Real lam, Ridge l2) {
    const Real code = excess * (1 / (1 + l2));
    return {code, lam + l2 * code};
  }
  double cost(double a, double lam) const { return (lam + parameter * a / 2) * a; }
  Derivatives derivatives(double, double) const {
    return {1 / (1 + parameter), -1 / (1 + parameter)};
  }
};

// The smoothly clipped absolute deviation (Fan and Li, 2001), with the parameter κ. T(u) is the
// soft threshold up to 2λ, then ((κ − 1)u − κλ)/(κ − 2) up to κλ, and then u.
struct Scad : Prox {
  static constexpr const char* kName = "SCAD";
  static constexpr double kParameterAbove = 2;

  Response respond(Real excess, Real, Real lam) const {
    const Real unshrink = min(max((excess - lam) * (1 / (parameter - 2)), Real{}), lam);
    return {excess + unshrink, lam - unshrink};
  }
  double cost(double a, double lam) const {
    const double capped = min(a, parameter * lam);
    return lam * capped - square(max(capped - lam, 0.0)) / (2 * (parameter - 1));
  }
  Derivatives derivatives(double a, double lam) const {
    if (a <= lam) return {1, -1};
    if (a >= parameter * lam) return {1, 0};
    return {(parameter - 1) / (parameter - 2), -parameter / (parameter - 2)};
  }
};

// The minimax concave penalty (Zhang, 2010), with the parameter γ. T(u) is the firm threshold:
// max(u − λ, 0)·γ/(γ − 1) up to γλ, and then u. λC(a) = λa − a²/(2γ) up to a = γλ, and is constant
// beyond.
struct Mcp : Prox {
  static constexpr const char* kName = "MCP";
  static constexpr double kParameterAbove = 1;

  Response respond(Real excess, Real, Real lam) const {
    const Real unshrink = min(excess * (1 / (parameter - 1)), lam);
    return {excess + unshrink, lam - unshrink};
  }
  double cost(double a, double lam) const {
    const double capped = min(a, parameter * lam);
    return (lam - capped / (2 * parameter)) * capped;
  }
  Derivatives derivatives(double a, double lam) const {
    const double slope = parameter / (parameter - 1);
    return a < parameter * lam ? Derivatives{slope, -slope} : Derivatives{1, 0};
  }
};

// The non-negative garrote (Breiman, 1995; Gao, 1998): T(u) = max(u − λ²/u, 0), and λC(a) =
// λ²(asinh(a/(2λ)) + a/(2u)), where u is the state that gives a.
struct Garrote : Prox {
  static constexpr const char* kName = "Garrote";

  Response respond(Real excess, Real, Real lam) const {
    const Real share = lam / (lam + excess);
    return {excess + excess * share, lam * share};
  }
  double cost(double a, double lam) const {
    if (!(a < lam * 0x1p1000)) return 0;
    const double u = a / 2 + __builtin_hypot(a / 2, lam);
    return lam * (lam * (__builtin_asinh(a / (2 * lam)) + a / (2 * u)));
  }
  Derivatives derivatives(double a, double lam) const {
    const double share = lam / (a / 2 + __builtin_hypot(a / 2, lam));
    return {1 + share * share, -2 * share};
  }
};

// The log-sum penalty (Candès, Wakin and Boyd, 2008), with the parameter s: λC(a) = λs·ln(1 + a/s).
struct LogSum : Prox {
  static constexpr const char* kName = "LogSum";
  static constexpr double kParameterAbove = 0;

  // s in scaled units. Above the upper limit the cost equals λa to rounding, and below the lower
  // limit it is negligible.
  Wide scale() const {
    constexpr Wide kLimit = Wide(sizeof(Wide) == 4 ? 0x1p60 : 0x1p900);
    return clamp(from_user(parameter), 1 / kLimit, kLimit);
  }

  // T(u) is the larger root of a² + (s − u)a − s(u − λ). Of the two forms of the quadratic formula,
  // this takes the one without cancellation.
  Response respond(Real excess, Real threshold, Real lam) const {
    const Wide s = scale();
    const Real u = threshold + excess, per_size = 1 / (u + s);
    const Real lead = (u - s) * per_size, over = excess + (threshold - lam);
    const Real product = (s * per_size) * over;
    const Real root = sqrt(max(lead * lead + 4 * product * per_size, Real{}));
    const Real code = lead > 0 ? (lead + root) * (u + s) / 2 : 2 * product / (root - lead);
    return {code, lam * (s / (s + code))};
  }
  double cost(double a, double lam) const { return lam * (scale() * __builtin_log1p(a / scale())); }
  Derivatives derivatives(double a, double lam) const {
    const double share = scale() / (scale() + a), slope = 1 / (1 - share * lam / (scale() + a));
    return {slope, -slope * share};
  }

  // For λ > s, T jumps at the state where that root and a = 0 have the same objective.
  double threshold(double lam) const {
    const double s = scale();
    if (!(lam > s && lam < kInfinity)) return lam;
    double low = 0x1p-20, high = min(lam / s, 0x1p1000) * 2;  // brackets a/s at the jump
    for (int round = 0; round < 64; ++round) {
      const double x = midway(low, high);
      ((__builtin_log1p(x) - x / (1 + x)) / x > x * (s / lam) / 2 ? low : high) = x;
    }
    return min(s * low + lam / (1 + low), lam);
  }
};

// The hard threshold (Donoho and Johnstone, 1994): T(u) = u for u > λ, and λC(a) = λ²/2 for a ≠ 0.
struct Hard : Prox {
  static constexpr const char* kName = "Hard";
  static constexpr Family kFamily = Family::hard;

  Response respond(Real excess, Real, Real lam) const { return {excess + lam, Real{}}; }
  double cost(double, double lam) const { return lam * lam / 2; }
  Derivatives derivatives(double, double) const { return {1, 0}; }
};

// An activation as a table of functions, so that the solvers and the simulator are compiled once
// for all activations.
struct ProxFunctions {
  const char* name;
  Family family;
  double parameter_above;
  // On padded arrays. The excess has the sign of u, and is 0 in the dead zone. `ridges`, if given,
  // replace the elastic net's parameter.
  void (*respond)(const Prox&, const Wide* excess, const Wide* threshold, const Wide* lam,
                  Wide* code, Wide* leak, Index count, const Wide* ridges) noexcept;
  double (*cost)(const Prox&, double a, double lam);
  double (*threshold)(const Prox&, double lam);
  Derivatives (*derivatives)(const Prox&, double a, double lam);
};

template <class Builtin>
PYLCA_HOT void respond_to_all(const Prox& prox, const Wide* excess, const Wide* threshold,
                              const Wide* lam, Wide* code, Wide* leak, Index count,
                              const Wide* ridges) noexcept {
  Builtin builtin;
  static_cast<Prox&>(builtin) = prox;
  for (Index i = 0; i < count; i += kLanes<Wide>) {
    const Real given = load(excess + i);
    Response response = builtin.respond(abs(given), load(threshold + i), load(lam + i));
    if constexpr (Builtin::kFamily == Family::elastic_net) {
      if (ridges) response = Builtin::shrink(abs(given), load(lam + i), load(ridges + i));
    }
    const auto inactive = equal(given, Real{});
    store(code + i, inactive ? Real{} : with_sign(response.code, given));
    store(leak + i, inactive ? Real{} : with_sign(response.leak, given));
  }
}

template <class Builtin>
constexpr ProxFunctions functions_of() {
  ProxFunctions builtin{
      Builtin::kName, Builtin::kFamily, Builtin::kParameterAbove, respond_to_all<Builtin>, nullptr,
      nullptr,        nullptr};
#if !defined(PYLCA_FIRMWARE)
  builtin.cost = [](const Prox& prox, double a, double lam) { return Builtin{prox}.cost(a, lam); };
  builtin.threshold = [](const Prox& prox, double lam) { return Builtin{prox}.threshold(lam); };
  builtin.derivatives = [](const Prox& prox, double a, double lam) {
    return Builtin{prox}.derivatives(a, lam);
  };
#endif
  return builtin;
}

inline constexpr ProxFunctions kBuiltins[] = {
    functions_of<Soft>(),    functions_of<ElasticNet>(), functions_of<Scad>(), functions_of<Mcp>(),
    functions_of<Garrote>(), functions_of<LogSum>(),     functions_of<Hard>()};

// An export names its activation, so that the code of the others is left out.
#if defined(PYLCA_BUILTIN)
inline constexpr ProxFunctions kExported = functions_of<PYLCA_BUILTIN>();
PYLCA_INLINE const ProxFunctions& functions_of(const Activation&) { return kExported; }
#else
PYLCA_INLINE const ProxFunctions& functions_of(const Activation& activation) {
  return kBuiltins[activation.builtin];
}
#endif

// Fills in the activation of this name. Returns false if there is none, or if
// `activation.parameter` is out of its range.
inline bool find_builtin(const char* name, Activation& activation) {
  for (const ProxFunctions& prox : kBuiltins) {
    if (__builtin_strcmp(name, prox.name) != 0) continue;
    activation.family = prox.family, activation.builtin = int(&prox - kBuiltins);
    return activation.parameter > prox.parameter_above && activation.parameter < kInfinity;
  }
  return false;
}

}  // namespace pylca::PYLCA_ISA
