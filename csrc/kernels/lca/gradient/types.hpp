// The arguments of the kernels behind gradients. All values are in the user's units.
#pragma once

#include "kernels/activation/types.hpp"
#include "kernels/core/views.hpp"

namespace pylca {

// A dictionary as filters that lie on patches of a window. The window is the whole signal with its
// padding filled in and its channels last. Atom n is filter n % K at position n / K. A matrix is
// the case of one position, whose patch is the signal.
template <class T>
struct PatchAtoms {
  // A place in the padding. It repeats the place `home` if the signal wraps around, and is
  // otherwise 0, with `home` at −1.
  struct Padding {
    Index place, home;
  };

  Rows<const T> filters;  // each is `vectors` SIMD vectors, with zeros where it has no tap
  Index vectors;
  const Index* offsets;  // where each of those vectors lies in the window, from a patch's origin
  Index positions;
  const Index* origins;
  Index window;        // its size: whole SIMD vectors, with room to load any vector of any patch
  Index length;        // of the signal
  const Index* homes;  // the place of each entry of the signal, or −1 if no patch covers it
  const Padding* padding;
  Index padding_count;

  PYLCA_INLINE Index atom_count() const { return positions * filters.count; }
};

// One signal's Euler steps, to be taken backwards.
template <class T>
struct AdjointTask {
  PatchAtoms<T> atoms;
  Penalty penalty;
  const T* signal;
  const T* start;                 // the first states; null for u = 0
  Rows<const uint64_t> supports;  // a row of bits for each step: the neurons active before it
  T rate;                         // dt/τ
  // On entry the gradient with respect to the last states, and on return that for the first.
  T* state_gradient;
  T* signal_gradient;  // is overwritten
  T* lam_gradient;     // one for each atom; is added to, and may be null
  T* filter_gradient;  // in the layout of `atoms.filters`; is added to, and may be null
};

// The entry points of euler_adjoint.hpp and support_gram.hpp.
template <class T>
struct GradientKernels {
  Index (*euler_adjoint)(const AdjointTask<T>&, Interrupt, Workspace);
  Index (*support_gram)(const PatchAtoms<T>&, SparseVector<T>, T* out, Workspace);
};

}  // namespace pylca
