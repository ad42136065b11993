// Computes the scores of queries with blocks of patterns, for every similarity, mask and exclusion.
#pragma once

#include "kernels/hopfield/scaled_query.hpp"
#include "kernels/linalg/gemm.hpp"
#include "kernels/linalg/strided_matrix.hpp"

namespace pylca::PYLCA_ISA {

// Pads a row of scores with −∞ to a whole vector, and returns the top score of each lane.
template <class T>
PYLCA_INLINE Vec<T> close_scores(T* scores, Index count) {
  Vec<T> even = splat(kNoScore<T>), odd = even;
  Index i = 0;
  for (; i + 2 * kLanes<T> <= count; i += 2 * kLanes<T>) {
    even = max(even, load(scores + i)), odd = max(odd, load(scores + i + kLanes<T>));
  }
  for (; i < count; i += kLanes<T>) {
    const Vec<T> score = first_lanes<T>(count - i) ? load(scores + i) : splat(T(-kInfinity));
    store(scores + i, score);
    even = max(even, score);
  }
  return max(even, odd);
}

// Writes `mark` at the excluded patterns. `row` covers `count` patterns from `first`.
template <class T, class Entry>
PYLCA_INLINE void mark_excluded(SparseVector<T> excluded, Index first, Index count, Entry mark,
                                Entry* row) {
  Index at = first_at_least(excluded.index, excluded.count, first);
  for (; at < excluded.count && excluded.index[at] < first + count; ++at) {
    row[excluded.index[at] - first] = mark;
  }
}

// The rows of scores that it writes still need close_scores().
template <class T>
class Scorer {
 public:
  Scorer(Arena& arena, const MemoryView<T>& memory, const Queries<T>& queries)
      : memory_(memory),
        queries_(queries),
        length_(memory.patterns.length),
        tiled_(fills_panel<T>(queries.count)),
        adjusts_(memory.scales || memory.biases || queries.excluded_starts || memory.removed.count),
        height_(min(height_for(length_, tiled_), padded(memory.patterns.count))),
        masks_(memory.similarity != Similarity::euclidean || !queries.mask.data ? 0
               : queries.mask.stride                                            ? queries.count
                                                                                : 1),
        scaled_(arena.take<ScaledQuery<T>>(queries.count)),
        vectors_(arena.take_rows<T>(queries.count, length_)),
        reader_(arena, memory.patterns, height_),
        correlator_(arena, queries.count, length_),
        observed_(arena.take_rows<T>(masks_, length_)),
        squares_(arena.take_rows<T>(masks_ ? height_ : 0, length_)),
        masked_biases_(arena.take_rows<T>(masks_, height_)),
        mask_correlator_(arena, masks_, length_) {}

  void prepare() {
    for (Index i = 0; i < queries_.count; ++i) {
      scaled_[i] = scale_query(memory_, queries_, i, vectors_[i]);
    }
    for (Index i = 0; i < masks_; ++i) {
      copy_padded(observed_[i], queries_.observed(i), length_, T(-0.5));
    }
    if (masks_) mask_correlator_.prepare(observed_.view());
  }

  const ScaledQuery<T>& scaled(Index i) const { return scaled_[i]; }
  bool tiled() const { return tiled_; }
  // The most rows in a block.
  Index height() const { return height_; }
  Rows<const T> vectors() const { return vectors_.view(); }
  // Whether distances are over the observed entries.
  bool masked() const { return masks_ > 0; }

  // A bound on the rounding error of any score of query i.
  T rounding(Index i) const {
    return score_rounding(memory_) * largest_size(memory_, score_size(scaled_[i]));
  }

  // The offsets of a block of patterns, for score_one() and score_all().
  PYLCA_INLINE Rows<const T> block(Index first, Index count) const {
    const Rows<const T> rows = reader_.block(first, count);
    if (masks_) weigh_squares(rows);
    return rows;
  }

  template <class Prefetch>
  PYLCA_INLINE void score_one(Index i, Index first, Rows<const T> block, T* out,
                              Prefetch&& prefetch) const {
    dots(every_row(block), block.count, vectors_[i], length_, out, prefetch);
    if (adjusts_) adjust(i, first, block.count, out);
  }

  [[gnu::noinline]] void score_all(Index first, Rows<const T> block, Rows<T> out) {
    if (!packed_) correlator_.prepare(vectors_.view());
    packed_ = true;
    correlator_.apply(block, vectors_.view(), out);
    for (Index i = 0; adjusts_ && i < queries_.count; ++i) adjust(i, first, block.count, out[i]);
  }

  // The scores of query i with up to kPicked listed patterns.
  PYLCA_HOT void rescore(Index i, const int32_t* index, Index count, Picked<T>& picked,
                         T* out) const {
    reader_.pick(index, count, picked);
    dots(picked.row_at(), count, vectors_[i], length_, out);
    const T bias_scale = scaled_[i].bias_scale;
    for (Index n = 0; memory_.scales && n < count; ++n) out[n] *= memory_.scales[index[n]];
    for (Index n = 0; bias_scale != 0 && n < count; ++n) {
      out[n] += bias_scale * (masks_ ? masked_bias(i, picked.rows[n]) : memory_.biases[index[n]]);
    }
  }

 private:
  // With few queries, two blocks must fit the L1 cache: the one in use and the one being
  // prefetched.
  static Index height_for(Index length, bool tiled) {
    if (tiled) return 4 * kBlockRows;
    return clamp(padded(12288 / (length * Index(sizeof(T)))), kPad, 4 * kBlockRows);
  }

  // Under a mask, the bias of a distance is −½ Σ offset² over the observed entries alone.
  [[gnu::noinline]] void weigh_squares(Rows<const T> block) const {
    for (Index n = 0; n < block.count; ++n) {
      copy_padded(squares_[n], block[n], length_);
      multiply(squares_[n], squares_[n], length_, squares_[n]);
    }
    mask_correlator_.apply(squares_.slice(0, block.count).view(), observed_.view(), masked_biases_);
  }

  T masked_bias(Index i, const T* offset) const {
    const T* halves = observed_[min(i, masks_ - 1)];
    return sum_over<T>(
        length_, [=](Index k) { return load(halves + k) * load(offset + k) * load(offset + k); });
  }

  [[gnu::noinline]] void adjust(Index i, Index first, Index count, T* scores) const {
    const T* scales = memory_.scales;
    for (Index n = 0; scales && n < count; n += kLanes<T>) {
      store(scores + n, load(scores + n) * load(scales + first + n));
    }
    if (const T bias_scale = scaled_[i].bias_scale; bias_scale != 0) {
      const T* biases = masks_ ? masked_biases_[min(i, masks_ - 1)] : memory_.biases + first;
      for (Index n = 0; n < count; n += kLanes<T>) {
        store(scores + n, load(scores + n) + bias_scale * load(biases + n));
      }
    }
    mark_excluded(queries_.excluded(i), first, count, T(-kInfinity), scores);
    if (!kFirmware) mark_excluded(memory_.removed, first, count, T(-kInfinity), scores);
  }

  const MemoryView<T>& memory_;
  const Queries<T>& queries_;
  Index length_;
  bool tiled_, adjusts_;
  Index height_, masks_;
  bool packed_ = false;
  ScaledQuery<T>* scaled_;
  Rows<T> vectors_;
  Reader<T> reader_;
  Correlator<T> correlator_;
  Rows<T> observed_, squares_, masked_biases_;
  Correlator<T> mask_correlator_;
};

}  // namespace pylca::PYLCA_ISA
