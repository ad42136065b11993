// What the Hopfield kernels take and return.
#pragma once

#include "linalg/views.hpp"

namespace pylca {

// Pattern i is 2^exponent · (centre + offsets[i]). Softmax ignores what all scores share, so
// taking out a large common part keeps the digits that tell the patterns apart.
template <class T>
struct MemoryView {
  Rows<const T> offsets;  // readable and finite to the padding of each row
  const T* centre;        // zero-padded; null if it is 0
  const T* biases;        // offsets[i]·centre less the largest of these; padded; null likewise
  double reach;           // max ‖centre + offsets[i]‖² − ‖centre‖²
  int exponent;
};

// Query i is row rows[first + i] of `data`, or row first + i if there is no list.
template <class T>
struct Queries {
  const T* data;
  const T* low;  // what rounding took from each entry of `data`, in stored units; may be null
  const Index* rows;
  Index first, count;
  double beta;

  PYLCA_INLINE Index row(Index i) const { return rows ? rows[first + i] : first + i; }
  PYLCA_INLINE Queries slice(Index from, Index queries) const {
    return {data, low, rows, first + from, queries, beta};
  }
};

// One query's softmax over some of the patterns, with weights 2^z, z = gain · (score − top).
struct Softmax {
  double gain, top;
  double total;  // Σ 2^z
  // Only in a survey:
  double deficit;  // Σ (2^z − 1), which keeps its digits when all z are near 0
  double moment;   // Σ z·2^z
  double count;
  double score_unit;  // the true score per unit of z
  Index best;
};

// Softmax parts for a group of queries, and in an update their weighted sums of the offsets.
template <class T>
struct Parts {
  Softmax* softmax;
  Rows<T> sums;  // padded; of length 0 in a survey
};

// What a state retrieves.
struct Reading {
  double energy, weight, entropy;
  int64_t index;
};

}  // namespace pylca
