// 2^z and 2^z − 1 for z ≤ 0, the only range that a softmax needs.
#pragma once

#include "kernels/simd/vector.hpp"

namespace pylca::PYLCA_ISA {

inline constexpr double kLn2 = 0.693147180559945309417;

// At or below this exponent the result is flushed to 0. Even 2^31 such weights sum to less than a
// rounding error, and flushing keeps slow subnormal numbers out of later products.
template <class T>
inline constexpr T kLeastExponent = sizeof(T) == 4 ? -64 : -512;

// Range reduction: 2^z = whole · (1 + excess), where whole = 2^round(z).
template <class T>
struct Exp2 {
  Vec<T> whole, excess;
  decltype(whole < excess) significant;

  PYLCA_INLINE explicit Exp2(Vec<T> z) : significant(greater(z, splat(kLeastExponent<T>))) {
    constexpr int kShift = Traits<T>::kMantissaBits;
    // Adding this leaves round(z) plus the exponent bias in the low bits.
    constexpr T kRounder = T(3ull << (kShift - 1)) + Traits<T>::kMaxExponent + 1;
    const Vec<T> rounded = z + kRounder;
    const Vec<T> fraction = z - (rounded - kRounder);
    whole = Vec<T>(Bits<T>(rounded) << kShift);
    excess = fraction * series<1>(fraction, fraction * fraction);
  }

  PYLCA_INLINE Vec<T> value() const { return significant ? whole * excess + whole : Vec<T>{}; }

  PYLCA_INLINE Vec<T> minus_one() const {
    return significant ? whole * excess + (whole - 1) : splat<T>(-1);
  }

 private:
  // The degree at which the Taylor series of 2^x is exact to rounding on [−½, ½].
  static constexpr int kDegree = sizeof(T) == 4 ? 7 : 13;

  static constexpr double coefficient(int k) { return k ? coefficient(k - 1) * kLn2 / k : 1; }

  // The terms from degree K on, divided by x^K. Horner's rule in x² halves the chain of dependent
  // operations.
  template <int K>
  PYLCA_INLINE static Vec<T> series(Vec<T> x, Vec<T> squared) {
    constexpr T kFirst = T(coefficient(K)), kSecond = T(coefficient(K + 1));
    if constexpr (K < kDegree) {
      return series<K + 2>(x, squared) * squared + (kSecond * x + kFirst);
    } else {
      return splat(kFirst);
    }
  }
};

}  // namespace pylca::PYLCA_ISA
