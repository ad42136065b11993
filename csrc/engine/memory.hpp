// Hopfield patterns, prepared for the kernels. They never change, so any thread may use them.
#pragma once

#include <cmath>

#include "engine/dispatch.hpp"
#include "engine/input.hpp"

namespace pylca {

template <class T>
class Memory {
 public:
  Memory(Job& job, Rows<const T> patterns)
      : kernels_(current_kernels<T>()), offsets_(patterns.count * stride(patterns.length) + kPad) {
    require_finite(job, kernels_, patterns, "patterns");
    const Rows<T> offsets{offsets_.data(), patterns.count, patterns.length,
                          stride(patterns.length)};
    std::fill_n(offsets[offsets.count], kPad, T(0));
    view_ = {offsets.view(), nullptr, nullptr, 0,
             store_normalised(job, kernels_, patterns, offsets)};
    choose_centre(job);
    if (view_.centre) subtract_centre(job, offsets);
    measure_reach(job);
  }

  const Kernels<T>& kernels() const { return kernels_; }
  const MemoryView<T>& view() const { return view_; }
  Index count() const { return view_.offsets.count; }
  Index length() const { return view_.offsets.length; }
  // The root mean square distance of the patterns from their mean, in stored units.
  double spread() const { return spread_; }

 private:
  // Rows are aligned where that wastes little, as bandwidth is what a single query waits for.
  static Index stride(Index length) {
    if (length >= 256) return odd_stride<T>(length);
    return 8 * padded(length) <= 9 * length ? padded(length) : length;
  }

  // Calls body(task, row) for each pattern, in at most kTasks runs of rows.
  static constexpr Index kTasks = 64;
  template <class Body>
  void for_patterns(Job& job, Body body) const {
    const double work = kReadCost * double(length());
    const Index between_polls = rows_per_task(work);
    const Index group = std::max(ceil_div(count(), kTasks), between_polls);
    job.for_rows(count(), group, work, [&](Worker& worker, Index first, Index rows) {
      for (Index row = first; row < first + rows; ++row) {
        if (row % between_polls == 0 && worker.cancelled()) return;
        body(first / group, row);
      }
    });
  }

  // Centres only the coordinates that their mean dominates. There the subtraction is exact for all
  // but outliers, and ordinary data is stored as it is.
  void choose_centre(Job& job) {
    const Index d = length(), span = padded(d);
    const T* origin = view_.offsets[0];  // measuring from a pattern keeps the variance's digits
    std::vector<double> moments(std::min(kTasks, count()) * 2 * span);
    for_patterns(job, [&](Index task, Index row) {
      double *sums = &moments[task * 2 * span], *squares = sums + span;
      const T* pattern = view_.offsets[row];
      for (Index k = 0; k < d; ++k) {
        const double x = double(pattern[k]) - origin[k];
        sums[k] += x, squares[k] += x * x;
      }
    });
    for (size_t i = 2 * span; i < moments.size(); ++i) moments[i % (2 * span)] += moments[i];

    centre_.assign(span, 0);
    double total_variance = 0, squared_centre = 0;
    for (Index k = 0; k < d; ++k) {
      const double shift = moments[k] / double(count()), mean = origin[k] + shift;
      const double variance = std::max(moments[span + k] / double(count()) - square(shift), 0.0);
      total_variance += variance;
      if (square(mean) > 4 * variance) centre_[k] = T(mean), squared_centre += square(mean);
    }
    spread_ = std::sqrt(total_variance);
    if (squared_centre > total_variance) view_.centre = centre_.data();
  }

  void subtract_centre(Job& job, Rows<T> offsets) {
    std::vector<double> biases(count());
    for_patterns(job, [&](Index, Index row) {
      T* offset = offsets[row];
      double bias = 0;
      for (Index k = 0; k < length(); ++k) bias += double(offset[k] -= centre_[k]) * centre_[k];
      biases[row] = bias;
    });
    const double top = *std::max_element(biases.begin(), biases.end());
    biases_.assign(padded(count()), 0);
    for (Index row = 0; row < count(); ++row) biases_[row] = T(biases[row] - top);
    view_.biases = biases_.data();
  }

  void measure_reach(Job& job) {
    struct alignas(kCacheLine) {
      double value = -kInfinity;
    } reach[kTasks];
    for_patterns(job, [&](Index task, Index row) {
      const double own = kernels_.reach_of(view_.offsets[row], view_.centre, length());
      reach[task].value = std::max(reach[task].value, own);
    });
    view_.reach = -kInfinity;
    for (const auto& part : reach) view_.reach = std::max(view_.reach, part.value);
  }

  const Kernels<T>& kernels_;
  Buffer<T> offsets_;
  std::vector<T> centre_, biases_;
  MemoryView<T> view_;
  double spread_;
};

}  // namespace pylca
