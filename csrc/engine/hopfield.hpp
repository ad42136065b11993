// The Hopfield drivers.
#pragma once

#include <numeric>

#include "engine/softmax_pass.hpp"

namespace pylca {

template <class T>
void step(Job& job, const Memory<T>& memory, const Queries<T>& queries, T* states,
          T* lows = nullptr, double* moved = nullptr) {
  if (queries.count == 0) return;
  SoftmaxPass<T>(memory, queries, SoftmaxPass<T>::update)
      .run(job, [&](Index first, const Queries<T>& group, const Parts<T>& parts) {
        memory.kernels().write_states(memory.view(), group, parts, states, lows,
                                      moved ? moved + first : nullptr);
      });
}

template <class T>
void read(Job& job, const Memory<T>& memory, const Queries<T>& queries, Reading* readings) {
  if (queries.count == 0) return;
  SoftmaxPass<T>(memory, queries, SoftmaxPass<T>::survey)
      .run(job, [&](Index, const Queries<T>& group, const Parts<T>& parts) {
        memory.kernels().write_readings(memory.view(), group, parts, readings);
      });
}

struct Stopping {
  double tol;  // relative to the spread of the patterns
  Index max_iterations;
};

// Iterates `states` in place; a state leaves the batch once a step has barely moved it. Calls
// observe() after each iteration, and returns how many states did not converge.
template <class T, class Observe>
Index retrieve(Job& job, const Memory<T>& memory, Rows<T> states, double beta, Stopping stopping,
               int64_t* iterations, bool* converged, Observe observe) {
  std::vector<Index> moving(states.count);
  std::iota(moving.begin(), moving.end(), 0);
  std::vector<double> moved(states.count);
  // Around a distant centre the states alone are too coarse to show convergence.
  std::vector<T> lows(memory.view().centre ? states.count * states.length : 0);
  T* low = lows.empty() ? nullptr : lows.data();
  for (Index iteration = 1; iteration <= stopping.max_iterations && !moving.empty(); ++iteration) {
    const double done = 1 - double(moving.size()) / double(states.count);
    job.set_span(done, done);
    step(job, memory, {states.data, low, moving.data(), 0, Index(moving.size()), beta}, states.data,
         low, moved.data());
    size_t kept = 0;
    for (size_t i = 0; i < moving.size(); ++i) {
      const Index row = moving[i];
      iterations[row] = iteration;
      converged[row] = moved[i] <= stopping.tol * memory.spread();
      if (!converged[row]) moving[kept++] = row;
    }
    moving.resize(kept);
    observe();
  }
  return Index(moving.size());
}

}  // namespace pylca
