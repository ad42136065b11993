// The network's input Φᵀy, for a group of signals.
#pragma once

#include "lca/types.hpp"
#include "linalg/products.hpp"

namespace pylca::PYLCA_ISA {

// Signal i is 2^exponents[i] · signals[i], and its drive is atoms · signals[i].
template <class T>
struct Drives {
  Rows<T> signals, drives;
  int* exponents;
  Correlator<T> correlator;

  Drives(Arena& arena, Rows<const T> atoms, Index count)
      : signals(arena.take_rows<T>(count, atoms.length)),
        drives(arena.take_rows<T>(count, atoms.count)),
        exponents(arena.take<int>(count)),
        correlator(arena, count, atoms.length) {}

  void normalise(Rows<const T> given) const {
    for (Index i = 0; i < given.count; ++i) {
      exponents[i] = copy_normalised(signals[i], given[i], given.length);
    }
  }

  void correlate(Rows<const T> atoms) const { correlator(atoms, signals.view(), drives); }

  void compute(Rows<const T> atoms, Rows<const T> given) const {
    normalise(given);
    correlate(atoms);
  }
};

}  // namespace pylca::PYLCA_ISA
