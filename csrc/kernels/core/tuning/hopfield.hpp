// The thresholds by which the Hopfield planners choose a method. bench/test_retrieve.py and
// bench/sweep time these routes.
#pragma once

#include "kernels/simd/base.hpp"

namespace pylca::tuning {

// A memory with fewer patterns, or fewer entries in all, is scored as fast as it could be scanned.
inline constexpr Index kLeastScannedPatterns = 64, kLeastScannedEntries = 1 << 14;

// Patterns shorter than this are read as fast as an 8-bit copy of them would be, so they get none.
inline constexpr Index kLeastInt8PatternLength = 40;

// The cost of one pattern of length d in the online softmax and in a shortlist, in like units.
PYLCA_INLINE constexpr Index softmax_pattern_cost(Index length) { return length + 12; }
PYLCA_INLINE constexpr Index shortlist_pattern_cost(Index length) { return 3 * length + 200; }

// How many quantized scans cost as much as one online softmax, with an 8-bit copy and without.
PYLCA_INLINE constexpr Index scans_per_softmax(Index length) {
  return length >= kLeastInt8PatternLength ? 6 : 3;
}

// To raise a cutoff, the patterns with the highest levels are scored in full precision: twice `top`
// and this many more, but only a few for the softmax, which needs just the best score.
inline constexpr Index kMostLeaders = 128, kMostSoftmaxLeaders = 8;

// That is not worth its passes over the levels unless the shortlist is longer than this.
PYLCA_INLINE constexpr Index short_shortlist(Index top) { return 3 * top + 24; }

// A softmax counts as peaked if this share of the range of its scores exceeds the window in which
// weights matter. This many queries of a batch vote on it.
inline constexpr double kPeakedRangeShare = 0.8;
inline constexpr Index kPeakedVoters = 8;

// How many queries of a batch are scanned on trial, to see whether scanning the others will pay.
PYLCA_INLINE constexpr Index trial_scans(Index queries) {
  return queries < 32 ? queries : queries < 256 ? 3 : 16;
}

// The quantized scores of a window of queries take between these many bytes. The window aims at
// this many queries, which is enough for every thread to get large groups.
inline constexpr Index kLeastWindowBytes = 8 << 20, kMostWindowBytes = 64 << 20;
inline constexpr Index kWindowQueries = 256;

// A score of size S/β is rounded by about Sε/β, which changes a weight by the fraction Sε. Up to
// this S, in bits, that stays below the default tol. Larger scores are computed from differences.
template <class T>
inline constexpr Wide kLargestPlainScore = sizeof(T) == 4 ? 512 : 0x1p20;

// A memory is built again once removals have cut its sum of squared distances from the mean by the
// first factor, since sums from which an outlier was subtracted have lost digits. The same holds
// if they have cut its longest row by the second, since the levels of a scan span that row.
inline constexpr double kMostScatterDrop = 256, kMostNormDrop = 4;

// A state has stalled on rounding once the size of its moves has had this many local minima, each
// within this factor of the move that would count as converged.
inline constexpr int kStallMinima = 4, kStallFactor = 4096;

// The attention kernel takes this many queries at once: a panel of the widest vectors.
inline constexpr Index kAttentionQueries = 32;

}  // namespace pylca::tuning
