// The soft threshold.
#pragma once

#include "simd/vector.hpp"

namespace pylca::PYLCA_ISA {

// An activation is given by its leak u − T(u), which stays exact when a is far above λ.
template <class T>
class Soft {
 public:
  explicit Soft(bool nonneg) : lower_(nonneg ? T(-kInfinity) : T(-0.0)) {}

  PYLCA_INLINE Vec<T> leak(Vec<T> u, Vec<T> lam) const { return max(min(u, lam), lower_ - lam); }

  // How far u is inside the dead zone; at most 0 if the neuron is active.
  PYLCA_INLINE Vec<T> room(Vec<T> u, Vec<T> lam) const { return lam - max(u, lower_ - u); }

 private:
  T lower_;
};

}  // namespace pylca::PYLCA_ISA
