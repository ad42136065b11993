// Products with the few atoms on a list. The atoms of one position share a patch, which is held in
// registers while their filters pass through.
#pragma once

#include "kernels/core/arena.hpp"
#include "kernels/lca/gradient/types.hpp"
#include "kernels/linalg/arrays.hpp"

namespace pylca::PYLCA_ISA {

template <class T>
class ListedPatches {
 public:
  // A list has at most `capacity` atoms.
  ListedPatches(Arena& arena, const PatchAtoms<T>& atoms, Index capacity)
      : atoms_(atoms),
        positions_(arena.take<int32_t>(capacity)),
        filters_(arena.take<int32_t>(capacity)),
        starts_(arena.take<int32_t>(min(capacity, atoms.positions) + 1)) {}

  // Takes the ascending atoms on which the next products work.
  PYLCA_HOT void list(const int32_t* __restrict index, Index count) {
    int32_t* __restrict positions = positions_, * __restrict filters = filters_;
    const int32_t each = int32_t(atoms_.filters.count);
    // Unlike an integer division, this is vectorised.
    const double inverse = 1.0 / each;
    for (Index i = 0; i < count; ++i) {
      positions[i] = int32_t((index[i] + 0.5) * inverse);
      filters[i] = index[i] - positions[i] * each;
    }
    int32_t* starts = starts_;
    Index runs = count > 0;
    starts[0] = 0;
    for (Index i = 1; i < count && atoms_.positions > 1; ++i)
      starts[runs] = int32_t(i), runs += positions[i] != positions[i - 1];
    starts[runs] = int32_t(count);
    runs_ = runs, count_ = count;
  }

  // out[i] = atom i · window.
  PYLCA_HOT void correlate(const T* window, T* out) const {
    fill<T>(out, count_, 0);
    const Rows<const T> filters = atoms_.filters;
    for_patches<kHeld>([=]<int Vectors>(const Patch& patch) __attribute__((always_inline)) {
      Vec<T> held[Vectors];
      patch.read(window, held);
      for (Index i = patch.first; i < patch.last; ++i) {
        const T* filter = patch.filter(filters, i);
        Vec<T> sums[2] = {};
        PYLCA_UNROLL
        for (int v = 0; v < Vectors; ++v) sums[v % 2] += held[v] * load(filter + v * kLanes<T>);
        out[i] += sum_lanes(Vectors > 1 ? sums[0] + sums[1] : sums[0]);
      }
    });
  }

  // window = Σ weights[i] · atom i.
  PYLCA_HOT void combine(const T* weights, T* window) const {
    clear(window, atoms_.window);
    const Rows<const T> filters = atoms_.filters;
    for_patches<kHeld>([=]<int Vectors>(const Patch& patch) __attribute__((always_inline)) {
      Vec<T> sums[Vectors] = {};
      for (Index i = patch.first; i < patch.last; ++i) {
        const T* filter = patch.filter(filters, i);
        PYLCA_UNROLL
        for (int v = 0; v < Vectors; ++v) sums[v] += weights[i] * load(filter + v * kLanes<T>);
      }
      PYLCA_UNROLL
      for (int v = 0; v < Vectors; ++v) {
        T* to = window + patch.origin + patch.offsets[v];
        store(to, load(to) + sums[v]);
      }
    });
    mend_padding(window);
  }

  // Adds a[i] · (its patch of x) + b[i] · (its patch of y) to the row of each atom's filter.
  PYLCA_HOT void add_outer(const T* a, const T* x, const T* b, const T* y, T* gradient) const {
    const Rows<T> rows{gradient, atoms_.filters.count, atoms_.filters.length,
                       atoms_.filters.stride};
    constexpr int kMost = PYLCA_VECTOR_BYTES > 32 ? kHeld : kHeld * 2 / 3;
    for_patches<kMost>([=]<int Vectors>(const Patch& patch) __attribute__((always_inline)) {
      Vec<T> of_x[Vectors], of_y[Vectors];
      patch.read(x, of_x), patch.read(y, of_y);
      for (Index i = patch.first; i < patch.last; ++i) {
        T* row = patch.filter(rows, i);
        const T first = a[i], second = b[i];
        PYLCA_UNROLL
        for (int v = 0; v < Vectors; ++v) {
          T* to = row + v * kLanes<T>;
          store(to, load(to) + first * of_x[v] + second * of_y[v]);
        }
      }
    });
  }

  void to_window(const T* signal, T* window) const {
    clear(window, atoms_.window);
    for (Index k = 0; k < atoms_.length; ++k) {
      if (atoms_.homes[k] >= 0) window[atoms_.homes[k]] = signal[k];
    }
    mend_padding(window);
  }

  void from_window(const T* window, T* signal) const {
    for (Index k = 0; k < atoms_.length; ++k)
      signal[k] = atoms_.homes[k] >= 0 ? window[atoms_.homes[k]] : 0;
  }

 private:
  // The most SIMD vectors of one patch that are held in registers.
  static constexpr int kHeld = 9;

  // Some consecutive SIMD vectors of a patch, and the listed atoms [first, last) that lie on it.
  struct Patch {
    Index origin, first, last, first_tap;
    const Index* offsets;
    const int32_t* filters;

    template <int Vectors>
    PYLCA_INLINE void read(const T* window, Vec<T> (&to)[Vectors]) const {
      PYLCA_UNROLL
      for (int v = 0; v < Vectors; ++v) to[v] = load(window + origin + offsets[v]);
    }

    template <class Entry>
    PYLCA_INLINE Entry* filter(Rows<Entry> rows, Index i) const {
      return opaque(rows[filters[i]] + first_tap);
    }
  };

  // Calls visit<Vectors>(patch) for all parts of all listed patches, with Vectors up to Most.
  template <int Most, class Visit>
  PYLCA_INLINE void for_patches(Visit visit) const {
    for (Index done = 0, passes = ceil_div(atoms_.vectors, Most); passes > 0; --passes) {
      const Index vectors = ceil_div(atoms_.vectors - done, passes);
      one_pass<Most>(done, vectors, visit);
      done += vectors;
    }
  }

  template <int Vectors, class Visit>
  PYLCA_INLINE void one_pass(Index first, Index vectors, Visit visit) const {
    if constexpr (Vectors > 1) {
      if (vectors < Vectors) return one_pass<Vectors - 1>(first, vectors, visit);
    }
    const int32_t *starts = starts_, *positions = positions_;
    const Index* origins = atoms_.origins;
    Patch patch{0, 0, 0, first * kLanes<T>, atoms_.offsets + first, filters_};
    for (Index run = 0, runs = runs_; run < runs; ++run) {
      patch.first = starts[run], patch.last = starts[run + 1];
      patch.origin = origins[positions[patch.first]];
      visit.template operator()<Vectors>(patch);
    }
  }

  // Moves what has been added to the padding into the signal, and fills the padding in again.
  void mend_padding(T* window) const {
    const auto *first = atoms_.padding, *last = first + atoms_.padding_count;
    for (auto own = first; own < last; ++own) {
      if (own->home >= 0) window[own->home] += window[own->place];
    }
    for (auto own = first; own < last; ++own)
      window[own->place] = own->home >= 0 ? window[own->home] : 0;
  }

  const PatchAtoms<T>& atoms_;
  int32_t *positions_, *filters_;  // of each listed atom
  int32_t* starts_;                // of each run of atoms that share a position
  Index runs_ = 0, count_ = 0;
};

}  // namespace pylca::PYLCA_ISA
