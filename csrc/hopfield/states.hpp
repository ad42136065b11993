// Turns weighted sums into outputs.
#pragma once

#include "hopfield/types.hpp"
#include "linalg/arrays.hpp"

namespace pylca::PYLCA_ISA {

// Writes the updated states, which may overwrite the queries, with their observed entries clamped.
// If `moved` is given, it gets how far each state moved, in stored units. Spends the sums.
template <class T>
void write_states(const Queries<T>& queries, const Parts<T>& parts, T* states, T* lows, T* moved) {
  const Table<T>& patterns = *parts.payload;
  const Index length = patterns.length;
  const T unit = power_of_two<T>(patterns.exponent), per_unit = power_of_two<T>(-patterns.exponent);
  for (Index i = 0; i < queries.count; ++i) {
    const Index at = queries.row(i) * length;
    const T share = T(1 / parts.softmax[i].total);
    const T* old = queries.data + at;
    const bool* observed = queries.observed(i);
    T *state = states + at, *__restrict sum = parts.sums[i];
    if (!patterns.centre && !observed) {
      for (Index k = 0; k < length; ++k) {
        const T mean = share * sum[k];
        sum[k] = mean - per_unit * old[k];
        state[k] = unit * mean;
      }
    } else {
      for (Index k = 0; k < length; ++k) {
        const bool clamped = observed && observed[k];
        const T offset = share * sum[k], centre = patterns.centre ? patterns.centre[k] : 0;
        const T rounded = centre + offset, low = queries.low ? queries.low[at + k] : 0;
        sum[k] = clamped ? 0 : offset - (per_unit * old[k] - centre) - low;
        state[k] = clamped ? old[k] : unit * rounded;
        if (lows) lows[at + k] = clamped ? 0 : offset - (rounded - centre);
      }
    }
    if (moved) {
      fill<T>(sum + length, padded(length) - length, 0);
      moved[queries.row(i)] = sqrt(dot<T>(sum, sum, length));
    }
  }
}

// Writes the weighted means of a table without a centre.
template <class T>
void write_means(const Queries<T>& queries, const Parts<T>& parts, T* means) {
  const Index length = parts.payload->length;
  const T unit = power_of_two<T>(parts.payload->exponent);
  for (Index i = 0; i < queries.count; ++i) {
    const T share = T(1 / parts.softmax[i].total), *sum = parts.sums[i];
    T* mean = means + queries.row(i) * length;
    for (Index k = 0; k < length; ++k) mean[k] = unit * (share * sum[k]);
  }
}

}  // namespace pylca::PYLCA_ISA
