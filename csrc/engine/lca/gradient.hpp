// Runs the gradient kernels on a batch.
#pragma once

#include "engine/dictionary/patches.hpp"
#include "engine/lca/problem.hpp"
#include "kernels/core/tuning/simulate.hpp"

namespace pylca {

// What the forward pass of a batch started from, and the `supports` of its History.
template <class T>
struct Trajectories {
  Rows<const T> signals, start;
  PenaltyRows penalties;
  const uint64_t* supports;
  Index steps;
  double rate;
};

// AdjointTask describes these. The last two have no data if they are not wanted.
template <class T>
struct Gradients {
  Rows<T> states, signals, lam, filters;
};

// Backpropagates through the Euler steps.
template <class T>
void simulate_gradients(Job& job, const PatchDictionary<T>& patches, const Penalty& shared,
                        const Trajectories<T>& run, const Gradients<T>& out) {
  const Rows<const T> layout = patches.view().filters;
  const Index signals = run.signals.count, atoms = patches.view().atom_count();
  const Index size = out.filters.data ? layout.count * layout.stride : 0;
  const Index words = ceil_div(atoms, 64);
  // Each part of the batch has its own sum for the filters, so threads do not change its rounding.
  const Index parts = std::min(signals, tuning::gradient_parts(size));
  const Buffer<T> sums(parts * size);
  const double work = double(signals) * double(run.steps) * double(atoms * layout.length) / 2;

  job.run(parts, work, [&](Worker& worker, Index part) {
    T* sum = size ? sums.data() + part * size : nullptr;
    std::fill_n(sum, size, T(0));
    const RowPenalty<T> penalty(shared, atoms, run.penalties);
    const Index last = (part + 1) * signals / parts;
    for (Index i = part * signals / parts; i < last && !worker.cancelled(); ++i) {
      penalty.start(i);
      const AdjointTask<T> task{
          .atoms = patches.view(),
          .penalty = penalty.view(),
          .signal = run.signals[i],
          .start = run.start.data ? run.start[i] : nullptr,
          .supports = {run.supports + i * words, run.steps, words, signals * words},
          .rate = T(run.rate),
          .state_gradient = out.states[i],
          .signal_gradient = out.signals[i],
          .lam_gradient = out.lam.data ? out.lam[i] : nullptr,
          .filter_gradient = sum};
      worker.call([&](Workspace workspace) {
        return patches.kernels().euler_adjoint(task, worker.interrupt(), workspace);
      });
    }
  });

  const double each = double(parts + 1) * double(layout.length);
  job.for_rows(out.filters.count, rows_per_task(each), each,
               [&](Worker&, Index first, Index count) {
                 for (Index k = first; k < first + count; ++k) {
                   T* total = sums.data() + k * layout.stride;
                   for (Index part = 1; part < parts; ++part) {
                     for (Index t = 0; t < layout.length; ++t) total[t] += total[part * size + t];
                   }
                   for (Index t = 0; t < out.filters.length; ++t)
                     out.filters[k][t] = total[patches.place_of(t)];
                 }
               });
}

// out[i] = Φ_ΓᵀΦ_Γ values[i], where Γ is the first counts[i] entries of supports[i]. The rest of
// each row of `out` becomes 0.
template <class T>
void support_gram(Job& job, const PatchDictionary<T>& patches, Rows<const int32_t> supports,
                  const int64_t* counts, Rows<const T> values, Rows<T> out) {
  const PatchAtoms<T>& atoms = patches.view();
  const double work = 4 * double(out.length * atoms.filters.length + atoms.window);
  job.for_rows(out.count, rows_per_task(work), work, [&](Worker& worker, Index first, Index count) {
    for (Index i = first; i < first + count; ++i) {
      std::fill(out[i] + counts[i], out[i] + out.length, T(0));
      if (!counts[i]) continue;
      worker.call([&](Workspace workspace) {
        return patches.kernels().support_gram(atoms, {supports[i], values[i], Index(counts[i])},
                                              out[i], workspace);
      });
    }
  });
}

}  // namespace pylca
