// The product with the Gram matrix of a support, for the linear system of implicit differentiation.
#pragma once

#include "kernels/lca/gradient/listed_patches.hpp"

namespace pylca::PYLCA_ISA {

// Entry point. out = Φ_ΓᵀΦ_Γ v, where Γ is the ascending indices of v.
template <class T>
Index support_gram(const PatchAtoms<T>& atoms, SparseVector<T> v, T* out, Workspace workspace) {
  Arena arena(workspace);
  ListedPatches<T> patches(arena, atoms, v.count);
  T* window = arena.take<T>(atoms.window);
  if (arena.missing()) return arena.missing();
  patches.list(v.index, v.count);
  patches.combine(v.value, window);
  patches.correlate(window, out);
  return 0;
}

}  // namespace pylca::PYLCA_ISA
