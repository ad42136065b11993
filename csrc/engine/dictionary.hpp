// A dense dictionary, prepared for the kernels. It never changes, so any thread may use it.
#pragma once

#include <cmath>

#include "engine/dispatch.hpp"
#include "engine/input.hpp"

namespace pylca {

template <class T>
class Dictionary {
 public:
  // Caches the Gram matrix, and with it the coarse atoms, if they take at most `gram_limit` bytes.
  Dictionary(Job& job, Rows<const T> atoms, Index gram_limit)
      : kernels_(current_kernels<T>()),
        atoms_(atoms.count * atom_stride(atoms.length)),
        norms_(atoms.count),
        inverse_norms_(padded(atoms.count)) {
    require_finite(job, kernels_, atoms, "Phi", "column");
    const Rows<T> stored{atoms_.data(), atoms.count, atoms.length, atom_stride(atoms.length)};
    job.set_span(0, 0);
    const int exponent = store_normalised(job, kernels_, atoms, stored);
    view_ = {stored.view(), {}, norms_.data(), inverse_norms_.data(), exponent, {}, nullptr};
    measure_norms(job);
    job.set_span(0, 1);
    if (cache_bytes(atoms.count, atoms.length) > double(gram_limit)) return;
    cache_gram(job);
    if (wants_coarse(atoms.count, atoms.length) && kernels_.coarsen) cache_coarse_atoms(job);
  }

  static double cache_bytes(Index atoms, Index length) {
    const Index coarse = wants_coarse(atoms, length) ? odd_stride<Pair>(pair_count(length)) : 0;
    return double(atoms) * double(odd_stride<T>(atoms) * sizeof(T) + coarse * sizeof(Pair));
  }

  const Kernels<T>& kernels() const { return kernels_; }
  const DictionaryView<T>& view() const { return view_; }
  Index atom_count() const { return view_.atoms.count; }
  Index signal_length() const { return view_.atoms.length; }
  // Multiply-adds in Φᵀy.
  double scan_cost() const { return double(atom_count()) * double(signal_length()); }

 private:
  static Index atom_stride(Index length) {
    return length < 256 ? padded(length) : odd_stride<T>(length);
  }

  // For short signals Φᵀy is a small part of a solve, and for tall Φ the copy would dwarf ΦᵀΦ.
  static bool wants_coarse(Index atoms, Index length) { return length >= 96 && length <= atoms; }

  void cache_coarse_atoms(Job& job) {
    const Index count = atom_count(), pairs = pair_count(signal_length());
    coarse_atoms_ = Buffer<Pair>(count * odd_stride<Pair>(pairs));
    const Rows<Pair> coarse{coarse_atoms_.data(), count, pairs, odd_stride<Pair>(pairs)};
    rounded_norms_.assign(padded(count), 0);
    job.set_span(1, 1);
    for_atoms(job, [&](Index n) {
      kernels_.coarsen(view_.atoms[n], signal_length(), norms_[n], coarse[n]);
      rounded_norms_[n] = T(norms_[n]);
    });
    view_.coarse_atoms = coarse.view(), view_.rounded_norms = rounded_norms_.data();
  }

  template <class Body>
  void for_atoms(Job& job, Body body) const {
    const double work = kReadCost * double(signal_length());
    job.for_rows(atom_count(), rows_per_task(work), work, [&](Worker&, Index first, Index count) {
      for (Index n = first; n < first + count; ++n) body(n);
    });
  }

  void measure_norms(Job& job) {
    // Below this, an atom's products may underflow; treating it as larger keeps error bounds true.
    constexpr double kLeastNorm = sizeof(T) == 4 ? 0x1p-40 : 0x1p-400;
    std::fill_n(inverse_norms_.data(), inverse_norms_.size(), T(0));
    for_atoms(job, [&](Index n) {
      norms_[n] = std::sqrt(kernels_.reach_of(view_.atoms[n], nullptr, signal_length()));
      inverse_norms_[n] = T(1 / std::max(norms_[n], kLeastNorm));
    });
  }

  void cache_gram(Job& job) {
    const Index count = atom_count(), height = 2 * kernels_.panel;
    const Index width = padded((Index{1} << 27) / (height * signal_length()) + 1);
    const Index across = ceil_div(count, width);
    gram_ = Buffer<T>(count * odd_stride<T>(count));
    const Rows<T> gram{gram_.data(), count, count, odd_stride<T>(count)};
    job.run(ceil_div(count, height) * across, double(count) * scan_cost(),
            [&](Worker& worker, Index task) {
              const Index top = task / across * height, rows = std::min(height, count - top);
              const Index left = task % across * width, columns = std::min(width, count - left);
              worker.call([&](Workspace workspace) {
                return kernels_.correlate(
                    view_.atoms.slice(left, columns), view_.atoms.slice(top, rows),
                    {gram[top] + left, rows, columns, gram.stride}, workspace);
              });
            });
    view_.gram = gram.view();
  }

  const Kernels<T>& kernels_;
  Buffer<T> atoms_, gram_;
  Buffer<double> norms_;
  Buffer<T> inverse_norms_;
  Buffer<Pair> coarse_atoms_;
  std::vector<T> rounded_norms_;
  DictionaryView<T> view_;
};

}  // namespace pylca
