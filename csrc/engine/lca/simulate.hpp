// Runs `simulate` on a batch, one panel of signals to a task.
#pragma once

#include "engine/lca/calls.hpp"
#include "engine/lca/problem.hpp"
#include "engine/runtime/overrides.hpp"
#include "engine/runtime/sparse_result.hpp"
#include "kernels/core/tuning/simulate.hpp"

namespace pylca {

// How the network moves. SimulateTask describes the fields of this struct and the next.
struct Dynamics {
  double rate;
  const double* lam_start;
};

// What belongs to each signal.
template <class T>
struct SimulateBatch {
  Rows<const T> signals;
  Rows<const bool> mask;
  Rows<const T> start;
  History<T> history;
  Rows<T> states;
  Report* reports;
  PenaltyRows penalties;
};

// The signals in each task. A convolution's steps gain nothing from a panel.
template <class T>
Index signals_per_simulation(const Dictionary<T>& dictionary, Index signals) {
  const DictionaryView<T>& view = dictionary.view();
  const Index atoms = dictionary.atom_count(), panel = dictionary.kernels().panel;
  if (view.is(Storage::convolution) || atoms > tuning::kMaxPanelAtoms) return 1;
  if (atoms <= tuning::kMaxFullPanelAtoms)
    return std::min(product_group(dictionary, signals), panel);
  return view.is_operator() ? 1 : clamp<Index>(signals / tuning::kLeastLargeTasks, 1, panel);
}

// In the problem's stop rule, `max_iterations` is the number of Euler steps. `tol` is on the
// relative residual, and is negative to run every step.
template <class T>
SparseResult<T> simulate(Job& job, const Problem<T>& problem, Dynamics dynamics,
                         const SimulateBatch<T>& batch, int64_t* starts) {
  const Dictionary<T>& dictionary = problem.dictionary;
  const Index signals = batch.signals.count, steps = problem.stop.max_iterations;
  const Overrides<SimulateMethod> overrides = current_overrides<SimulateMethod>.load();
  const Index group = batch.penalties.vary() ? 1 : signals_per_simulation(dictionary, signals);
  SparseResult<T> result(starts, signals, group);
  const double work =
      2 * dictionary.scan_cost() + 32 * double(steps + 4) * double(dictionary.atom_count());
  job.for_rows(signals, group, work, [&](Worker& worker, Index first, Index count) {
    EngineCallbacks<T> callbacks(worker, dictionary);
    const RowPenalty<T> penalty(problem.penalty, dictionary.atom_count(), batch.penalties);
    penalty.start(first);
    SimulateTask<T> task{.dictionary = callbacks.view(),
                         .penalty = penalty.view(),
                         .lam_start = dynamics.lam_start,
                         .signals = batch.signals.slice(first, count),
                         .mask = batch.mask.slice(first, count),
                         .start = batch.start.slice(first, count),
                         .steps = steps,
                         .rate = dynamics.rate,
                         .tol = problem.stop.tol,
                         .history = batch.history,
                         .states = batch.states.slice(first, count),
                         .reports = batch.reports + first,
                         .overrides = overrides};
    task.history.first_signal = first;
    // A mask changes the Gram matrix for each signal, so the cached one is of no use.
    if (batch.mask.data) task.dictionary.gram = {};
    SparseRows<T> codes;
    worker.call([&](Workspace workspace) {
      return dictionary.kernels().simulate(task, codes, worker.interrupt(), workspace);
    });
    if (codes.starts) result.add(first, count, codes);
  });
  return result;
}

}  // namespace pylca
