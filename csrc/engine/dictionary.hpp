// A dense dictionary, prepared for the kernels. It never changes, so any thread may use it.
#pragma once

#include <cmath>

#include "engine/dispatch.hpp"
#include "engine/input.hpp"

namespace pylca {

template <class T>
class Dictionary {
 public:
  // Caches the Gram matrix if it takes at most `gram_limit` bytes.
  Dictionary(Job& job, Rows<const T> atoms, Index gram_limit)
      : kernels_(current_kernels<T>()),
        atoms_(atoms.count * atom_stride(atoms.length)),
        norms_(atoms.count),
        inverse_norms_(padded(atoms.count)) {
    require_finite(job, kernels_, atoms, "Phi", "column");
    const Rows<T> stored{atoms_.data(), atoms.count, atoms.length, atom_stride(atoms.length)};
    job.set_span(0, 0);
    const int exponent = store_normalised(job, kernels_, atoms, stored);
    view_ = {stored.view(), {}, norms_.data(), inverse_norms_.data(), exponent};
    measure_norms(job);
    job.set_span(0, 1);
    if (gram_bytes(atoms.count) <= double(gram_limit)) cache_gram(job);
  }

  static double gram_bytes(Index atoms) {
    return double(atoms) * double(odd_stride<T>(atoms)) * sizeof(T);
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

  void measure_norms(Job& job) {
    // Below this, an atom's products may underflow; treating it as larger keeps error bounds true.
    constexpr double kLeastNorm = sizeof(T) == 4 ? 0x1p-40 : 0x1p-400;
    const double work = kReadCost * double(signal_length());
    std::fill_n(inverse_norms_.data(), inverse_norms_.size(), T(0));
    job.for_rows(atom_count(), rows_per_task(work), work, [&](Worker&, Index first, Index count) {
      for (Index n = first; n < first + count; ++n) {
        norms_[n] = std::sqrt(kernels_.reach_of(view_.atoms[n], nullptr, signal_length()));
        inverse_norms_[n] = T(1 / std::max(norms_[n], kLeastNorm));
      }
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
  DictionaryView<T> view_;
};

}  // namespace pylca
