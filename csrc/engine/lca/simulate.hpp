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

  SimulateBatch slice(Index first, Index count) const {
    History<T> own = history;
    own.first_signal += first;
    return {signals.slice(first, count),  mask.slice(first, count),
            start.slice(first, count),    own,
            states.slice(first, count),   reports ? reports + first : nullptr,
            penalties.slice(first, count)};
  }
};

// The signals in each task. A convolution's steps gain nothing from a panel.
template <class T>
Index signals_per_simulation(const Dictionary<T>& dictionary, const SimulateBatch<T>& batch) {
  if (batch.penalties.vary()) return 1;
  const Index signals = batch.signals.count;
  const DictionaryView<T>& view = dictionary.view();
  const Index atoms = dictionary.atom_count(), panel = dictionary.kernels().panel;
  if (view.is(Storage::convolution) || atoms > tuning::kMaxPanelAtoms) return 1;
  if (atoms <= tuning::kMaxFullPanelAtoms)
    return std::min(product_group(dictionary, signals), panel);
  return view.is_operator() ? 1 : clamp<Index>(signals / tuning::kLeastLargeTasks, 1, panel);
}

// The multiply-adds of one signal, roughly.
template <class T>
double simulation_work(const Dictionary<T>& dictionary, Index steps) {
  return 2 * dictionary.scan_cost() + 32 * double(steps + 4) * double(dictionary.atom_count());
}

// Runs the kernel on one task's signals, and starts `penalty` on them. The codes are in the
// worker's workspace, and have no starts if the job was cancelled.
template <class T>
SparseRows<T> simulate_task(Worker& worker, const Problem<T>& problem, Dynamics dynamics,
                            const SimulateBatch<T>& batch, const RowPenalty<T>& penalty) {
  EngineCallbacks<T> callbacks(worker, problem.dictionary);
  penalty.start(0);
  SimulateTask<T> task{.dictionary = callbacks.view(),
                       .penalty = penalty.view(),
                       .lam_start = dynamics.lam_start,
                       .signals = batch.signals,
                       .mask = batch.mask,
                       .start = batch.start,
                       .steps = problem.stop.max_iterations,
                       .rate = dynamics.rate,
                       .tol = problem.stop.tol,
                       .history = batch.history,
                       .states = batch.states,
                       .reports = batch.reports,
                       .overrides = current_overrides<SimulateMethod>.load()};
  // A mask changes the Gram matrix for each signal, so the cached one is of no use.
  if (batch.mask.data) task.dictionary.gram = {};
  SparseRows<T> codes{};
  worker.call([&](Workspace workspace) {
    return problem.dictionary.kernels().simulate(task, codes, worker.interrupt(), workspace);
  });
  return codes;
}

// In the problem's stop rule, `max_iterations` is the number of Euler steps. `tol` is on the
// relative residual, and is negative to run every step.
template <class T>
SparseResult<T> simulate(Job& job, const Problem<T>& problem, Dynamics dynamics,
                         const SimulateBatch<T>& batch, int64_t* starts) {
  const Dictionary<T>& dictionary = problem.dictionary;
  const Index signals = batch.signals.count, group = signals_per_simulation(dictionary, batch);
  SparseResult<T> result(starts, signals, group);
  const double work = simulation_work(dictionary, problem.stop.max_iterations);
  job.for_rows(signals, group, work, [&](Worker& worker, Index first, Index count) {
    const SimulateBatch<T> own = batch.slice(first, count);
    const RowPenalty<T> penalty(problem.penalty, dictionary.atom_count(), own.penalties);
    const SparseRows<T> codes = simulate_task(worker, problem, dynamics, own, penalty);
    if (codes.starts) result.add(first, count, codes);
  });
  return result;
}

}  // namespace pylca
