// Brings queries into the memory's own frame.
#pragma once

#include "hopfield/types.hpp"
#include "linalg/arrays.hpp"
#include "simd/exp.hpp"

namespace pylca::PYLCA_ISA {

// A query's score for pattern i is offsets[i]·vector + anchor·biases[i], up to a constant and a
// power of two. Scores are then near 1, and β enters only after the top score is taken out.
template <class T>
struct Probe {
  T anchor;
  T gain;
  double score_unit;
};

// Writes query i to `vector`, zero-padded.
template <class T>
Probe<T> make_probe(const MemoryView<T>& memory, const Queries<T>& queries, Index i, T* vector) {
  const Index length = memory.offsets.length, at = queries.row(i) * length;
  const int exponent = copy_normalised(vector, queries.data + at, length);
  T anchor = 0;
  if (memory.centre && memory.exponent - exponent < 32) {
    // A query that is nearer the origin than the centre is more exact as it stands.
    const T unit = T(Rescale(memory.exponent - exponent)(1.0));
    const T from_centre = sum_over<T>(
        length, [&](Index k) { return square(load(vector + k) - unit * load(memory.centre + k)); });
    if (from_centre < dot(vector, vector, length)) {
      anchor = unit;
      for (Index k = 0; k < length; ++k) vector[k] -= unit * memory.centre[k];
      if (queries.low) {
        for (Index k = 0; k < length; ++k) vector[k] += unit * queries.low[at + k];
      }
    }
  }
  // Below the least gain every weight is 1 to rounding, and the energy is linear in the scores.
  constexpr double kLeastGain = sizeof(T) == 4 ? 0x1p-60 : 0x1p-500;
  const Rescale true_score(exponent + memory.exponent);
  const double gain = true_score(queries.beta) / kLn2;
  return {anchor, T(clamp<double>(gain, kLeastGain, Traits<T>::kHuge)),
          gain < kLeastGain ? true_score(1 / kLeastGain) : kLn2 / queries.beta};
}

// Adds the biases to the scores of `count` patterns from `first`, sets the rest of the last vector
// to −∞, and returns the top score of each lane.
template <class T>
PYLCA_INLINE Vec<T> finish_scores(const MemoryView<T>& memory, Index first, Index count, T anchor,
                                  T* scores) {
  const Vec<T> none = splat(T(-kInfinity));
  Vec<T> top = none;
  for (Index i = 0; i < count; i += kLanes<T>) {
    Vec<T> score = load(scores + i);
    if (anchor != 0) score += anchor * load(memory.biases + first + i);
    if (i + kLanes<T> > count) score = lane_numbers<T>() < T(count - i) ? score : none;
    store(scores + i, score);
    top = max(top, score);
  }
  return top;
}

}  // namespace pylca::PYLCA_ISA
