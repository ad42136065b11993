// The LCA drivers: each cuts a batch into tasks for one kernel.
#pragma once

#include "engine/dictionary.hpp"
#include "engine/sparse_result.hpp"

namespace pylca {

// Calls kernel(first, count, workspace) for groups of signals.
template <class T, class Kernel>
void for_signals(Job& job, const Dictionary<T>& dictionary, Index signals, Index group,
                 Kernel kernel) {
  job.for_rows(signals, group, dictionary.scan_cost(),
               [&](Worker& worker, Index first, Index count) {
                 worker.call([&](Workspace workspace) { return kernel(first, count, workspace); });
               });
}

template <class T>
Index scan_group(const Dictionary<T>& dictionary, Index signals) {
  return vectors_per_task(dictionary.kernels(), signals, dictionary.view().atoms);
}

// Also copies the signals to `kept`, while they are in cache.
template <class T>
SparseResult<T> solve(Job& job, const Dictionary<T>& dictionary, SolveTask<T> batch, T* kept,
                      int64_t* starts) {
  const Index signals = batch.signals.count, length = batch.signals.length;
  const Index group = scan_group(dictionary, signals);
  const Penalty& penalty = batch.penalty;
  const Kernels<T>& kernels = dictionary.kernels();
  const auto kernel = penalty.is_lasso()     ? kernels.solve_lasso
                      : penalty.groups.count ? kernels.solve_groups
                                             : kernels.solve_entrywise;
  // Only the plain lasso's active atoms are sure to be independent.
  const bool independent = penalty.is_lasso() && penalty.ridge() == 0;
  const Index most_active = std::min(dictionary.atom_count(), independent ? length : INT32_MAX);
  SparseResult<T> result(starts, signals, group);
  const double work = 8 * dictionary.scan_cost() + 0x1p14;
  job.for_rows(signals, group, work, [&](Worker& worker, Index first, Index count) {
    SolveTask<T> task = batch;
    task.signals = batch.signals.slice(first, count);
    task.init = batch.init.slice(first, count);
    task.reports += first;
    for (Index i = 0; i < count; ++i)
      std::copy_n(task.signals[i], length, kept + (first + i) * length);
    // The factor grows with the square of the capacity, and few signals need all of it.
    for (Index capacity = 256; !worker.cancelled(); capacity *= 4) {
      task.capacity = std::min(capacity, most_active);
      SparseRows<T> codes;
      worker.call(
          [&](Workspace workspace) { return kernel(task, codes, worker.interrupt(), workspace); });
      if (codes.starts) return result.add(first, count, codes);
    }
  });
  return result;
}

template <class T>
SparseResult<T> simulate(Job& job, const Dictionary<T>& dictionary, SimulateTask<T> batch,
                         int64_t* starts) {
  const Index signals = batch.signals.count;
  const Index group = std::min(scan_group(dictionary, signals), dictionary.kernels().panel);
  SparseResult<T> result(starts, signals, group);
  const double work =
      2 * dictionary.scan_cost() + 32 * double(batch.steps + 4) * double(dictionary.atom_count());
  job.for_rows(signals, group, work, [&](Worker& worker, Index first, Index count) {
    SimulateTask<T> task = batch;
    task.signals = batch.signals.slice(first, count);
    if (batch.start.data) task.start = batch.start.slice(first, count);
    task.states = batch.states.slice(first, count);
    task.history.first_signal = first;
    task.reports += first;
    SparseRows<T> codes;
    worker.call([&](Workspace workspace) {
      return dictionary.kernels().simulate(task, codes, worker.interrupt(), workspace);
    });
    if (codes.starts) result.add(first, count, codes);
  });
  return result;
}

template <class T>
void lam_max(Job& job, const Dictionary<T>& dictionary, const Penalty& penalty,
             Rows<const T> signals, double* out) {
  for_signals(job, dictionary, signals.count, scan_group(dictionary, signals.count),
              [&](Index first, Index count, Workspace workspace) {
                return dictionary.kernels().lam_max(dictionary.view(), penalty,
                                                    signals.slice(first, count), out + first,
                                                    workspace);
              });
}

template <class T>
void objective(Job& job, const Dictionary<T>& dictionary, const Penalty& penalty,
               Rows<const T> signals, CodeRows<T> codes, double* out) {
  for_signals(job, dictionary, signals.count, scan_group(dictionary, signals.count),
              [&](Index first, Index count, Workspace workspace) {
                return dictionary.kernels().objective(
                    dictionary.view(), penalty, signals.slice(first, count),
                    codes.slice(first, count), out + first, workspace);
              });
}

template <class T>
void reconstruct(Job& job, const Dictionary<T>& dictionary, CodeRows<T> codes, Rows<T> out) {
  for_signals(job, dictionary, out.count, dictionary.kernels().panel,
              [&](Index first, Index count, Workspace workspace) {
                return dictionary.kernels().reconstruct(dictionary.view(),
                                                        codes.slice(first, count),
                                                        out.slice(first, count), workspace);
              });
}

template <class T>
void fixed_point_states(Job& job, const Dictionary<T>& dictionary, const Penalty& penalty,
                        Rows<const T> signals, CodeRows<T> codes, Rows<T> out) {
  for_signals(job, dictionary, signals.count, scan_group(dictionary, signals.count),
              [&](Index first, Index count, Workspace workspace) {
                return dictionary.kernels().fixed_point_states(
                    dictionary.view(), penalty, signals.slice(first, count),
                    codes.slice(first, count), out.slice(first, count), workspace);
              });
}

}  // namespace pylca
