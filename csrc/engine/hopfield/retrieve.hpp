// The Hopfield iteration, stopped query by query.
#pragma once

#include "engine/hopfield/calls.hpp"

namespace pylca {

struct Stopping {
  double tol;  // relative to the spread of the patterns
  Index max_iterations;
};

// Calls use(i, moments) for the patterns that query i may use; only for the first if all share
// them.
template <class T, class Use>
void for_moments(Job& job, const Memory<T>& memory, const Queries<T>& queries, Use use) {
  if (!queries.excluded_starts) return use(0, memory.measures().moments());
  const Index lists = queries.shares_excluded ? std::min<Index>(queries.count, 1) : queries.count;
  const double rows = double(queries.excluded_starts[lists] + lists);
  job.run(lists, 8 * rows * double(memory.length()), [&](Worker&, Index i) {
    use(i, memory.measures().moments_without(memory.kernels(), queries.excluded(i)));
  });
}

// How far each query may move in its last update, in stored units.
template <class T>
std::vector<double> settling_distances(Job& job, const Memory<T>& memory, const Queries<T>& queries,
                                       double tol) {
  std::vector<double> distances(std::max<Index>(queries.count, 1));
  for_moments(job, memory, queries, [&](Index i, const Moments& moments) {
    distances[i] = memory.settling_distance(moments, tol);
  });
  if (!queries.own_exclusions()) std::fill(distances.begin(), distances.end(), distances.front());
  return distances;
}

struct Progress {
  int64_t* iterations;
  bool* converged;
};

// Iterates the queries in `states`, which is their data. A state leaves the batch once a step has
// barely moved it. If there is an `observe`, all states keep in step, and it is called after each
// iteration. Returns how many did not converge.
template <class T>
Index retrieve(Job& job, const Memory<T>& memory, Queries<T> queries, T* states, Stopping stopping,
               Progress progress, const std::function<void()>& observe) {
  const Table<T>& patterns = memory.view().patterns;
  const Index total = queries.count;
  job.set_span(0, 0);
  const std::vector<double> settled = settling_distances(job, memory, queries, stopping.tol);
  std::vector<Index> moving;
  std::vector<T> moved(total);
  std::vector<int32_t> best(total);
  // Around a distant centre the states alone are too coarse to show convergence.
  std::vector<T> lows(patterns.centre ? total * memory.length() : 0);
  T* low = lows.empty() ? nullptr : lows.data();
  // Scores on the observed entries alone never change, so a second update would repeat the first.
  const bool repeats = memory.view().similarity == Similarity::euclidean && queries.mask.data;
  Router<T> router(memory, {0, patterns.contrast}, total, true);
  const auto finish = [&](const Queries<T>& group, const Parts<T>& parts) {
    memory.kernels().write_states(group, parts, states, low, moved.data());
    for (Index i = 0; i < group.count; ++i) best[group.row(i)] = int32_t(parts.softmax[i].best);
  };

  // Queries go a window at a time, so that the router remembers them.
  const Index window = observe ? total : router.window();
  Index unconverged = 0;
  for (Index first = 0; first < total; first += window) {
    const Index end = std::min(first + window, total);
    moving.resize(end - first), std::iota(moving.begin(), moving.end(), first);
    for (Index iteration = 1; iteration <= stopping.max_iterations && !moving.empty();
         ++iteration) {
      queries.low = low, queries.rows = moving.data(), queries.count = Index(moving.size());
      queries.seeds = iteration > 1 ? best.data() : nullptr;
      const double done = double(end - queries.count) / double(total);
      job.set_span(done, done);
      const bool repeated = repeats && iteration > 1;
      if (!repeated) combine(job, memory, router, queries, patterns, nullptr, finish);
      std::erase_if(moving, [&](Index row) {
        progress.iterations[row] = iteration;
        return progress.converged[row] = repeated || moved[row] <= settled[row];
      });
      if (observe) observe();
    }
    unconverged += Index(moving.size());
  }
  return unconverged;
}

}  // namespace pylca
