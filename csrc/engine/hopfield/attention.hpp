// Runs the attention kernel on a batch of memories.
#pragma once

#include <atomic>

#include "engine/runtime/dispatch.hpp"
#include "engine/runtime/input.hpp"

namespace pylca {

// Matrices of one shape. A `step` of 0 repeats one matrix.
template <class T>
struct Stack {
  Rows<T> first = {};
  Index count = 0, step = 0;

  Rows<T> operator[](Index i) const {
    return {first.data + i * step, first.count, first.length, first.stride};
  }
};

// The arrays of AttentionTask, with a matrix for each item of the batch. The queries of an item
// are cut into `shares` tasks, and each task has its own matrix in the gradients for keys and
// values.
template <class T>
struct AttentionBatch {
  Weighting weighting = {};
  Index shares = 1;
  const int64_t* memories = nullptr;  // the keys and values of each item; null if they are in order
  Stack<const T> keys = {}, values = {}, queries = {};
  Stack<const double> betas = {};
  Stack<const bool> excluded_flags = {};
  Stack<const int64_t> excluded_indices = {};
  Stack<T> means = {};
  Stack<const T> mean_gradients = {};
  Stack<T> query_gradients = {}, key_gradients = {}, value_gradients = {};
  Stack<double> beta_gradients = {};

  AttentionTask<T> task(Index number) const {
    const Index item = number / shares, share = number % shares, total = queries.first.count;
    const Index first = total * share / shares, count = total * (share + 1) / shares - first;
    const Index memory = memories ? memories[item] : item;
    const auto own = [=](const auto& stack) { return stack[item].slice(first, count); };
    return {
        weighting,           keys[memory],         values[memory],        own(queries),
        own(betas),          own(excluded_flags),  own(excluded_indices), own(means),
        own(mean_gradients), own(query_gradients), key_gradients[number], value_gradients[number],
        own(beta_gradients)};
  }
};

// Returns false if a task met NaN or inf, or a query that may use no key.
template <class T>
bool attend(Job& job, const AttentionBatch<T>& batch) {
  const Kernels<T>& kernels = current_kernels<T>();
  const double entries = double(batch.queries.count) * double(batch.keys.first.count) *
                         double(batch.keys.first.length + batch.values.first.length);
  std::atomic<bool> all_sound = true;
  job.run(batch.queries.count * batch.shares,
          entries * (double(batch.queries.first.count) + kReadCost),
          [&](Worker& worker, Index task) {
            bool sound = true;
            worker.call([&](Workspace workspace) {
              return kernels.attend(batch.task(task), sound, worker.interrupt(), workspace);
            });
            if (!sound) all_sound = false;
          });
  return all_sound;
}

}  // namespace pylca
