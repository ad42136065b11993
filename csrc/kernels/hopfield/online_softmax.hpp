// The online softmax (Milakov and Gimelshein, 2018), fused with both products as in FlashAttention
// (Dao et al., 2022). For each block of patterns it computes the scores, rescales the running sums
// if the top score has risen, and adds Σ exp(β(score − top))·x. The block stays in cache between
// the two products, so each pattern is read from memory once.
#pragma once

#include "kernels/hopfield/logsumexp_merge.hpp"
#include "kernels/hopfield/softmax_weights.hpp"
#include "kernels/linalg/accumulate_rows.hpp"

namespace pylca::PYLCA_ISA {

template <class T>
class OnlineSoftmax {
 public:
  OnlineSoftmax(Arena& arena, const MemoryView<T>& memory, const Queries<T>& queries,
                const SoftmaxAccumulator<T>& accumulator)
      : memory_(memory),
        queries_(queries),
        accumulator_(accumulator),
        values_(accumulator.values ? *accumulator.values : memory.patterns),
        separate_(&values_ != &memory.patterns),
        scorer_(arena, memory, queries),
        value_reader_(arena, values_, separate_ ? scorer_.height() : 0),
        scores_(arena.take_rows<T>(queries.count, scorer_.height())),
        totals_(arena.take<T>(queries.count * kLanes<T>)) {}

  void run(Index first, Index last) {
    scorer_.prepare();
    for (Index i = 0; i < queries_.count; ++i) {
      const ScaledQuery<T>& scaled = scorer_.scaled(i);
      accumulator_.softmax[i] = {
          scaled.base2_beta, kNoScore<T>, scaled.score_unit, 0, 0, 0, 0, 0, 0};
      store(totals(i), Vec<T>{});
      if (accumulator_.values) clear(accumulator_.sums[i], values_.length);
    }
    if (!kFirmware && scorer_.tiled()) {
      absorb_together(first, last);
    } else {
      absorb_singly(first, last);
    }
    for (Index i = 0; i < queries_.count; ++i) {
      accumulator_.softmax[i].total += sum_lanes(load(totals(i)));
    }
  }

 private:
  T* totals(Index i) const { return totals_ + i * kLanes<T>; }

  void absorb_together(Index first, Index last) {
    for (Index count; first < last; first += count) {
      count = min(scorer_.height(), last - first);
      const Rows<const T> block = scorer_.block(first, count);
      scorer_.score_all(first, block, scores_);
      for (Index i = 0; i < queries_.count; ++i) weigh(i, scores_[i], first, count);
      if (!accumulator_.values) continue;
      add_block(separate_ ? value_reader_.block(first, count) : block, scores_.view(),
                accumulator_.sums.slice(0, queries_.count));
    }
  }

  // With few queries the time goes to waiting for memory, so both products prefetch the next block.
  PYLCA_HOT void absorb_singly(Index first, Index last) {
    const Table<T>& patterns = memory_.patterns;
    T* scores = scores_.data;
    for (Index count; first < last; first += count) {
      count = min(scorer_.height(), last - first);
      const Rows<const T> block = scorer_.block(first, count);
      const Rows<const T> rows = separate_ ? value_reader_.block(first, count) : block;
      for (Index i = 0; i < queries_.count; ++i) {
        NextBlock prefetch(patterns.data + (first + count) * patterns.across);
        scorer_.score_one(i, first, block, scores, prefetch);
        weigh(i, scores, first, count);
        if (accumulator_.values)
          add_rows(every_row(rows), scores, count, rows.length, accumulator_.sums[i], prefetch);
      }
    }
  }

  PYLCA_INLINE void weigh(Index i, T* scores, Index first, Index count) {
    if (accumulator_.scores.data)
      scale<T>(scores, count, 1, accumulator_.scores[queries_.row(i)] + first);
    Softmax& softmax = accumulator_.softmax[i];
    const T* scales = memory_.scales ? memory_.scales + first : nullptr;
    const Vec<T> tops = close_scores(scores, count);
    // A new top score is rare, so this branch is predicted and does not delay the weights.
    if (true_lanes(greater(tops, splat(T(softmax.top)))))
      raise(i, scores, first, max_lanes(tops), scales);
    if (!kFirmware && !accumulator_.values) return add_statistics(scores, scales, count, softmax);
    store(totals(i),
          load(totals(i)) + exponentiate(scores, count, T(softmax.top), T(softmax.base2_beta)));
  }

  [[gnu::noinline]] void raise(Index i, T* scores, Index first, T top, const T* scales) {
    Softmax& softmax = accumulator_.softmax[i];
    const Index place = place_of(scores, top);
    softmax.best = first + place;
    if (!kFirmware && !accumulator_.values) {
      raise_top<T>(softmax, top);
      return add_top_statistics(scores, scales, place, softmax);
    }
    const Vec<T> keep = Exp2<T>(splat((T(softmax.top) - top) * T(softmax.base2_beta))).value();
    softmax.top = top;
    store(totals(i), keep * load(totals(i)));
    T* sum = accumulator_.sums[i];
    for (Index k = 0; k < values_.length; k += kLanes<T>) store(sum + k, keep * load(sum + k));
  }

  const MemoryView<T>& memory_;
  const Queries<T>& queries_;
  const SoftmaxAccumulator<T>& accumulator_;
  const Table<T>& values_;
  bool separate_;
  Scorer<T> scorer_;
  Reader<T> value_reader_;
  Rows<T> scores_;
  T* totals_;
};

// Fills the accumulator from patterns [first, last). `first` is a multiple of kPad.
template <class T>
Index online_softmax(const MemoryView<T>& memory, const Queries<T>& queries, Index first,
                     Index last, const SoftmaxAccumulator<T>& accumulator, Workspace workspace) {
  Arena arena(workspace);
  OnlineSoftmax<T> fold(arena, memory, queries, accumulator);
  if (!arena.missing()) fold.run(first, last);
  return arena.missing();
}

}  // namespace pylca::PYLCA_ISA
