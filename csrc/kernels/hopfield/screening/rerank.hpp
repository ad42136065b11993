// The exact re-rank: lists the patterns at or above each query's cutoff with their scores in full
// precision, and turns such shortlists into weights.
#pragma once

#include "kernels/hopfield/energy.hpp"
#include "kernels/hopfield/refine.hpp"
#include "kernels/hopfield/screening/score_scan.hpp"
#include "kernels/linalg/accumulate_rows.hpp"

namespace pylca::PYLCA_ISA {

// Each list must have room for its ScoreQuantization::count entries, or for every pattern if there
// was no scan, and its scores for padding beyond those.
template <class T>
Index rerank(const MemoryView<T>& memory, const Queries<T>& queries,
             const QuantizedScores<T>& quantized, Shortlist<T>* lists, Interrupt interrupt,
             Workspace workspace) {
  const Table<T>& patterns = memory.patterns;
  Arena arena(workspace);
  Scorer<T> scorer(arena, memory, queries);
  const Rows<T> scores = arena.take_rows<T>(queries.count, scorer.height());
  Index* cursors = arena.take<Index>(queries.count);
  if (arena.missing()) return arena.missing();
  scorer.prepare();
  for (Index i = 0; i < queries.count; ++i) {
    const Index place = queries.row(i) - quantized.first;
    int32_t* end = lists[i].index;
    const auto list = [&](Index n) { *end++ = int32_t(n); };
    if (!kFirmware && quantized.rows.data) {
      for_reaching(quantized.rows[place], 0, patterns.count, quantized.quantizations[place].cutoff,
                   list);
    } else {
      for_allowed(patterns.count, memory.removed, queries.excluded(i), list);
    }
    lists[i].count = end - lists[i].index;
    lists[i].base2_beta = scorer.scaled(i).base2_beta,
    lists[i].score_unit = scorer.scaled(i).score_unit;
    lists[i].size = score_size(scorer.scaled(i));
  }

  const bool tiled = tiles_pay(lists, queries.count, patterns.count, patterns.length);
  CancelPoller poller(interrupt, 1);
  Index first = 0;
  const auto begin = [&](Index from, Index count) {
    first = from;
    if (!kFirmware && tiled) scorer.score_all(first, scorer.block(first, count), scores);
    return !poller.stopped();
  };
  const auto visit = [&](Index i, Index from, Index to) {
    const Shortlist<T> list = lists[i];
    poller.add_work((to - from) * patterns.length);
    for (; tiled && from < to; ++from) list.score[from] = scores[i][list.index[from] - first];
    for (; from < to; from += kPicked) {
      Picked<T> picked;
      scorer.rescore(i, list.index + from, min(kPicked, to - from), picked, list.score + from);
    }
  };
  const Index stretch = tiled ? scorer.height() : stretch_for(lists, queries.count, patterns);
  in_stretches(lists, queries.count, patterns.count, stretch, cursors, begin, visit);
  return 0;
}

// Turns the scores into weights, and drops those that are negligible.
template <class T>
RetrievalStats weigh_softmax(T depth, Shortlist<T>& list) {
  const T top = max_lanes(close_scores(list.score, list.count));
  const int32_t best = list.index[place_of(list.score, top)];
  Wide total = 0;
  for (Index n = 0; n < list.count; n += 16 * kPad) {
    total += sum_lanes(
        exponentiate(list.score + n, min(16 * kPad, list.count - n), top, T(list.base2_beta)));
  }
  const T least = power_of_two<T>(-int(depth)), share = T(1 / total);
  Index kept = 0;
  for (Index at = 0; at < list.count; at += kLanes<T>) {
    for_each_bit(true_lanes(at_least(load(list.score + at), splat(least))), [&](int lane) {
      list.index[kept] = list.index[at + lane], list.score[kept++] = share * list.score[at + lane];
    });
  }
  list.count = kept;
  return {0, 1 / total, 0, best, 0, 0};
}

// The statistics of a shortlist. It overwrites the scores, and `scales` is scratch.
template <class T>
RetrievalStats softmax_statistics(const MemoryView<T>& memory, SparseVector<T> excluded, T* scales,
                                  const Shortlist<T>& list) {
  const T top = max_lanes(close_scores(list.score, list.count));
  const Index place = place_of(list.score, top);
  Softmax softmax{list.base2_beta, top, list.score_unit, list.index[place], 0, 0, 0, 0, 0};
  for (Index n = 0; scales && n < padded(list.count); ++n) {
    scales[n] = memory.scales[list.index[min(n, list.count - 1)]];
  }
  add_top_statistics(list.score, scales, place, softmax);
  add_statistics(list.score, scales, list.count, softmax);
  const bool whole = list.count == memory.allowed(excluded);
  return stats_of(softmax, whole ? softmax.mass : allowed_mass(memory, excluded));
}

// Turns the shortlist of query i into weights that sum to 1. With `statistics` it computes the
// entropy and the excess energy instead.
template <class T>
Index weigh_shortlist(const MemoryView<T>& memory, const Queries<T>& queries, Index i,
                      Selection selection, bool statistics, Shortlist<T>& list,
                      RetrievalStats& stats, Workspace workspace) {
  const SparseVector<T> excluded = queries.excluded(i);
  Arena arena(workspace);
  T* scales = !kFirmware && statistics && memory.scales ? arena.take<T>(list.count) : nullptr;
  if (arena.missing()) return arena.missing();
  if (const Index bytes = refine(memory, queries, i, selection, list, arena.rest())) {
    return arena.used() + bytes;
  }
  if (memory.weighting != Weighting::softmax) {
    stats = weigh_entmax(memory.weighting, memory.allowed(excluded), statistics, list);
  } else if (!kFirmware && statistics) {
    stats = softmax_statistics(memory, excluded, scales, list);
  } else {
    stats = weigh_softmax(negligible_depth(memory, selection), list);
  }
  return 0;
}

}  // namespace pylca::PYLCA_ISA
