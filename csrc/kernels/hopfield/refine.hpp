// Finds the scores whose rounding could change a result, and computes those again directly.
#pragma once

#include "kernels/hopfield/direct_scores.hpp"
#include "kernels/hopfield/entmax.hpp"
#include "kernels/hopfield/softmax_weights.hpp"

namespace pylca::PYLCA_ISA {

// No pattern matters that scores further than this below the top.
template <class T>
Wide window_of(const MemoryView<T>& memory, Selection selection, Wide base2_beta) {
  if (selection.only_top) return Wide(kInfinity);
  if (memory.weighting != Weighting::softmax) return 1 / entmax_slope(memory.weighting, base2_beta);
  return negligible_depth(memory, selection) / base2_beta;
}

// The query with the largest scores, which is the one farthest from the centre.
template <class T>
Index farthest_query(const MemoryView<T>& memory, const Queries<T>& queries) {
  const Table<T>& patterns = memory.patterns;
  if (kFirmware || queries.count == 1) return 0;
  const T* centre = memory.similarity == Similarity::euclidean ? patterns.centre : nullptr;
  const double unit = power_of_two<double>(-patterns.exponent);
  Index farthest = 0;
  double most = 0;
  for (Index i = 0; i < queries.count; ++i) {
    const T* query = queries.data + queries.row(i) * patterns.length;
    const bool* observed = centre ? queries.observed(i) : nullptr;
    double size = 0;
    if (observed) {
      for (Index k = 0; k < patterns.length; ++k)
        size += observed[k] ? square(unit * query[k] - centre[k]) : 0;
    } else {
      size = sum_exactly(patterns.length, [=](Index k, auto read) {
        return square(centre ? unit * read(query + k) - read(centre + k) : unit * read(query + k));
      });
    }
    if (size > most) most = size, farthest = i;
  }
  return farthest;
}

// Whether any of the queries may need refine(), which only a list of candidates can have.
template <class T>
Index may_need_refining(const MemoryView<T>& memory, const Queries<T>& queries, bool& needed,
                        Workspace workspace) {
  Arena arena(workspace);
  T* vector = arena.take<T>(memory.patterns.length);
  if (arena.missing()) return arena.missing();
  const ScaledQuery<T> scaled =
      scale_query(memory, queries, farthest_query(memory, queries), vector);
  T norm = memory.longest, bias = memory.largest_bias;
  if (memory.similarity == Similarity::euclidean && !queries.excluded_starts) {
    // The shortest pattern bounds the distance to the best one. Patterns much farther than that
    // have too little weight for their rounding to matter, so an outlier does not count.
    const Wide query = Wide(scaled.norm) / scaled.bias_scale,
               window = 24 / (Wide(scaled.base2_beta) * scaled.bias_scale);
    norm = T(min<Wide>(query + sqrt(square(query + memory.shortest) + 2 * window), norm));
    bias = square(norm) / 2;
  }
  needed = queries.precise || Wide(scaled.base2_beta) * size_with(score_size(scaled), norm, bias) >
                                  kLargestPlainScore<T>;
  return 0;
}

// The size of the score of entry n of a list.
template <class T>
PYLCA_INLINE T size_of(const MemoryView<T>& memory, const Shortlist<T>& list, Index n) {
  const int32_t pattern = list.index[n];
  return size_with<T>(list.size, memory.norms ? memory.norms[pattern] : 1,
                      memory.biases ? memory.biases[pattern] : 0);
}

// Makes the scores of query i exact enough for its weights. Each score has its own error bound, so
// a pattern that has no weight costs the others nothing.
template <class T>
Index refine(const MemoryView<T>& memory, const Queries<T>& queries, Index i, Selection selection,
             Shortlist<T>& list, Workspace workspace) {
  Arena arena(workspace);
  DirectScorer<T> direct(arena, memory, queries, i);
  if (arena.missing()) return arena.missing();
  const Wide base2_beta = list.base2_beta, rounding = score_rounding(memory);
  const Wide largest = largest_size(memory, list.size);
  if (!queries.precise && base2_beta * largest <= kLargestPlainScore<T>) return 0;

  Index best = place_of(list.score, max_lanes(close_scores(list.score, list.count)));
  // The true top score is at least `least`.
  const Wide best_size = size_of(memory, list, best),
             least = list.score[best] - rounding * best_size;
  // Bit i is set if the true score of entry at + i may reach `floor`. Unless some patterns are much
  // longer than the best, one error bound serves for all.
  const bool alike = largest <= 2 * best_size;
  const auto may_reach = [&](Index at, Wide floor) {
    const T lowered = T(max<Wide>(floor - rounding * largest * Wide(1.125), kNoScore<T>));
    unsigned lanes = true_lanes(at_least(load(list.score + at), splat(lowered)));
    for_each_bit(alike ? 0 : lanes, [&](int lane) {
      const Index n = at + lane;
      lanes ^= unsigned(list.score[n] + rounding * size_of(memory, list, n) < floor) << lane;
    });
    return lanes;
  };
  const Wide weightless = least - window_of(memory, selection, base2_beta);
  Index contenders = 0;
  Wide size = alike ? largest : 0;  // the largest among the contenders
  for (Index at = 0; at < list.count; at += kLanes<T>) {
    for_each_bit(may_reach(at, weightless), [&](int lane) {
      ++contenders;
      if (!alike) size = max<Wide>(size, size_of(memory, list, at + lane));
    });
  }
  size *= base2_beta;
  list.about_best = queries.precise || size > largest_plain_update(memory.patterns);
  if (contenders == 1 || (!queries.precise && size <= kLargestPlainScore<T>)) return 0;

  // If every score is right to one bit, the tiny weights need no second look: their errors together
  // stay below that of a plain score.
  const int faint_bits =
      exponent_of(size / kLargestPlainScore<T> * Wide(contenders)) + 1 + selection.log2_norm_ratio;
  const bool spares_faint = !queries.precise && size * rounding < 1;
  const Wide faint =
      spares_faint ? max(least - Wide(faint_bits) / base2_beta, weightless) : weightless;
  const T top = list.score[best];
  if (!kFirmware && queries.seeds) {
    const Index seed = first_at_least(list.index, list.count, queries.seeds[queries.row(i)]);
    const int lane = int(seed % kLanes<T>);
    if (seed < list.count && may_reach(seed - lane, least) >> lane & 1) best = seed;
  }
  // A comparison is most exact between near patterns, so the best so far is the reference. The
  // entries before the last change of reference are `stale`, and are scored again.
  direct.set_reference(list.index[best]);
  Index stale = 0;
  const auto rescore = [&](Index n, bool may_lead) {
    Wide score = direct.score(list.index[n]);
    if (may_lead && score > 0) direct.set_reference(list.index[stale = n]), score = 0;
    list.score[n] = T(clamp<Wide>(direct.base2_beta() * score, kNoScore<T>, -kNoScore<T>));
  };
  for (Index at = 0; at < list.count; at += kLanes<T>) {
    const unsigned lanes = may_reach(at, faint);
    const Vec<T> none = splat(kNoScore<T>), plain = T(base2_beta) * (load(list.score + at) - top);
    store(list.score + at, spares_faint ? max(plain, none) : none);
    for_each_bit(lanes, [&](int lane) { rescore(at + lane, true); });
  }
  const T spared = spares_faint ? T(-faint_bits - 4) : kNoScore<T>;
  for (Index n = 0; n < stale; ++n) {
    if (list.score[n] > spared) rescore(n, false);
  }
  list.direct = true, list.base2_beta = 1, list.score_unit = Wide(kLn2) / queries.beta;
  return 0;
}

// Keeps the entries that may be among the best `top`, of which the last so far is entry `last`.
// If that leaves more than `top`, `keys` gets numbers that put them in their true order.
template <class T>
Index refine_ranks(const MemoryView<T>& memory, const Queries<T>& queries, Index i, Index top,
                   Index last, Shortlist<T>& list, double* keys, Workspace workspace) {
  Arena arena(workspace);
  DirectScorer<T> direct(arena, memory, queries, i);
  if (arena.missing()) return arena.missing();
  const auto error = [&](Index n) {
    return double(score_rounding(memory)) * size_of(memory, list, n);
  };
  const int32_t reference = list.index[last];
  double least = kInfinity;
  for (Index n = 0; n < list.count; ++n) {
    if (list.score[n] >= list.score[last]) least = min(least, list.score[n] - error(n));
  }
  const double largest_error = double(score_rounding(memory)) * largest_size(memory, list.size);
  Index kept = 0;
  for (Index n = 0; n < list.count; ++n) {
    if (list.score[n] + largest_error < least || list.score[n] + error(n) < least) continue;
    list.index[kept] = list.index[n], list.score[kept++] = list.score[n];
  }
  list.count = kept;
  if (kept <= top) return 0;
  direct.set_reference(reference);
  for (Index n = 0; n < kept; ++n) keys[n] = max(direct.score(list.index[n]), -kInfinity);
  return 0;
}

}  // namespace pylca::PYLCA_ISA
