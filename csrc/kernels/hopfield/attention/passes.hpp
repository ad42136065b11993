// One Hopfield update and its gradients, on patterns that are read as they are given. It suits
// memories that change from call to call, as in a model that is being trained.
//
// Queries go a tile at a time, with all their scores at once. The backward pass computes the
// weights again, as in FlashAttention (Dao et al., 2022), so the forward pass need not keep them.
#pragma once

#include "kernels/hopfield/attention/types.hpp"
#include "kernels/hopfield/attention/weights.hpp"
#include "kernels/linalg/accumulate_rows.hpp"

namespace pylca::PYLCA_ISA {

// A table of the rows, centred on the first if all are much nearer to it than to the origin.
template <class T>
Table<T> centred_table(Rows<const T> rows) {
  const double reach = exact_dot(rows[0], rows[0], rows.length) / 16;
  const auto is_near = [&](Index n) {
    return reach > sum_exactly(rows.length, [&](Index k, auto read) {
             return square(read(rows[n] + k) - read(rows[0] + k));
           });
  };
  Index near = 0;
  while (near < rows.count && is_near(near)) ++near;
  const T* centre = near == rows.count ? rows[0] : nullptr;
  const Index ready = centre || rows.length % kPad ? 0 : rows.count;
  return {rows.data, rows.count, rows.length, rows.stride, 1, ready, centre, 0, 0};
}

// The largest squared norm of the padded rows. It is infinite if one of them is not finite. This is
// the first read of the rows, so it prefetches later ones.
template <class T>
PYLCA_HOT T largest_square(Rows<const T> block) {
  Vec<T> largest{};
  for (Index first = 0; first < block.count; first += kLanes<T>) {
    Vec<T> squares[kLanes<T>];
    for (int n = 0; n < kLanes<T>; ++n) {
      const T* row = block[min(first + n, block.count - 1)];
      Vec<T> sum{};
      for (Index k = 0; k < block.length; k += kLanes<T>) {
        __builtin_prefetch(row + k + 2 * kPad * block.stride);
        sum += square(load(row + k));
      }
      squares[n] = sum;
    }
    largest = max(largest, min(sum_each(squares), splat(T(kInfinity))));
  }
  return max_lanes(largest);
}

template <class T>
class Attention {
 public:
  Attention(Arena& arena, const AttentionTask<T>& task)
      : task_(task),
        backward_(task.mean_gradients.data),
        shared_(task.keys.data == task.values.data && task.keys.stride == task.values.stride &&
                task.keys.length == task.values.length),
        count_(task.keys.count),
        height_(min(tuning::kAttentionQueries, task.queries.count)),
        keys_(centred_table(task.keys)),
        values_(shared_ ? keys_ : centred_table(task.values)),
        key_reader_(arena, keys_, kKeys),
        value_reader_(arena, values_, kKeys),
        correlator_(arena, height_, max(keys_.length, values_.length)),
        vectors_(arena.take_rows<T>(2 * height_, max(keys_.length, values_.length))),
        sums_(arena.take_rows<T>(height_, vectors_.length)),
        matrices_(arena.take_rows<T>((1 + backward_) * height_, count_)),
        shares_(arena.take<T>(height_)),
        kept_scores_(arena.take<T>(task.beta_gradients.data ? count_ : 0)),
        contenders_(arena.take<int32_t>(count_)),
        exact_scores_(arena.take<double>(count_)) {}

  // Returns false if it met NaN or inf, or a query that may use no key.
  bool run(Interrupt interrupt) {
    CancelPoller poller(interrupt, 1);
    for (first_ = 0; first_ < task_.queries.count && !poller.stopped(); first_ += height_) {
      size_ = min(height_, task_.queries.count - first_);
      poller.add_work(size_ * count_ * keys_.length);
      if (!(backward_ ? backward() : forward())) return false;
    }
    return true;
  }

 private:
  // The rows in a block of keys or values.
  static constexpr Index kKeys = 2 * kBlockRows;

  // The rows of a tile. Those of the backward pass follow those of the forward pass directly, so
  // that one product can take both.
  Rows<T> queries() const { return vectors_.slice(0, size_).columns(0, keys_.length); }
  Rows<T> mean_gradients() const { return vectors_.slice(size_, size_).columns(0, values_.length); }
  Rows<T> weights() const { return matrices_.slice(backward_ * size_, size_); }
  Rows<T> score_gradients() const { return matrices_.slice(0, size_); }

  PYLCA_HOT bool forward() {
    if (!score()) return false;
    for (Index i = 0; i < size_; ++i) {
      ScoreRow<T> row;
      if (!complete(i, row)) return false;
      shares_[i] = 1 / weigh_row(task_.weighting, row);
    }
    combine(weights(), value_reader_, values_.length);
    bool finite = true;
    for (Index i = 0; i < size_; ++i) {
      T* mean = task_.means[first_ + i];
      scale(sums_[i], values_.length, shares_[i], mean);
      for (Index k = 0; values_.centre && k < values_.length; ++k) mean[k] += values_.centre[k];
      finite &= all_finite(mean, values_.length);
    }
    return finite;
  }

  PYLCA_HOT bool backward() {
    if (!score()) return false;
    correlate(task_.mean_gradients, mean_gradients(), value_reader_, score_gradients(),
              [](Rows<const T>) {});
    for (Index i = 0; i < size_; ++i) {
      if (!backpropagate(i)) return false;
    }
    if (task_.query_gradients.data) {
      combine(score_gradients(), key_reader_, keys_.length);
      for (Index i = 0; i < size_; ++i)
        copy(sums_[i], keys_.length, task_.query_gradients[first_ + i]);
    }
    const Rows<T> for_keys = task_.key_gradients, for_values = task_.value_gradients;
    const bool summed = for_keys.data == for_values.data;
    if (for_keys.data) distribute(0, (1 + summed) * size_, for_keys);
    if (for_values.data && !summed) distribute(size_, size_, for_values);
    return true;
  }

  // Fills weights() with scores. The first tile also measures the keys, while they are in cache.
  bool score() {
    bool finite = true;
    correlate(task_.queries, queries(), key_reader_, weights(), [&](Rows<const T> block) {
      if (first_ > 0) return;
      largest_square_ = max(largest_square_, largest_square(block));
      for (Index n = 0; largest_square_ == T(kInfinity) && n < block.count; ++n)
        finite &= all_finite(block[n], block.length);
    });
    return finite;
  }

  // Copies the tile's rows of `given` to `vectors`, and sets out[i][n] = vectors[i] · row n.
  template <class Visit>
  void correlate(Rows<const T> given, Rows<T> vectors, const Reader<T>& reader, Rows<T> out,
                 Visit visit_block) const {
    for (Index i = 0; i < size_; ++i) copy_padded(vectors[i], given[first_ + i], given.length);
    correlator_.prepare(vectors.view());
    // With few queries the time goes to waiting for memory, and short blocks overlap that best.
    const Index step = fills_panel<T>(size_) ? kKeys : kPad;
    for (Index n = 0; n < count_; n += step) {
      const Rows<const T> block = reader.block(n, min(step, count_ - n));
      visit_block(block);
      correlator_.apply(block, vectors.view(), out.columns(n, block.count));
    }
  }

  // sums_[i] = Σ factors[i][n] · row n.
  void combine(Rows<T> factors, const Reader<T>& reader, Index length) const {
    for (Index i = 0; i < size_; ++i) clear(sums_[i], length);
    for (Index n = 0; n < count_; n += kKeys) {
      const Rows<const T> block = reader.block(n, min(kKeys, count_ - n));
      if (size_ >= 4) {
        add_block(block, factors.columns(n, block.count).view(), sums_.slice(0, size_));
        continue;
      }
      for (Index i = 0; i < size_; ++i)
        add_rows(every_row(block), factors[i] + n, block.count, length, sums_[i]);
    }
  }

  // out[n] += Σ matrices_[i][n] · vectors_[i], over `depth` rows i from `from`.
  void distribute(Index from, Index depth, Rows<T> out) const {
    for (Index n = 0; n < count_; n += kBlockRows) {
      const Rows<T> block = out.slice(n, min(kBlockRows, count_ - n));
      if (first_ == 0) clear(block.data, block.count * block.stride);
      add_block<true>(vectors_.slice(from, depth).columns(0, out.length).view(),
                      matrices_.slice(from, depth).columns(n, block.count).view(), block);
    }
  }

  // Applies the exclusions to the scores of query i, and makes them exact enough for its weights.
  bool complete(Index i, ScoreRow<T>& row) const {
    T *scores = weights()[i], *query = queries()[i];
    const double base2_beta = *task_.betas[first_ + i] / kLn2;
    // The constant stands for what underflow may have taken from a square.
    const double size = (sqrt(double(dot(query, query, keys_.length))) + 0x1p-50) *
                        (sqrt(double(largest_square_)) + 0x1p-50);
    const bool may_overflow = !(size < Traits<T>::kHuge);
    if (may_overflow && !all_finite(query, keys_.length)) return false;
    // Scores in float64 are as exact as they can be made.
    const bool rescores = sizeof(T) == 4 && !(base2_beta * size <= kLargestPlainScore<T>);
    if (rescores && may_overflow) clear(scores, count_);
    exclude(first_ + i, scores);
    row = {scores, count_, max_lanes(close_scores(scores, count_)),
           T(min<double>(base2_beta, Traits<T>::kHuge))};
    if (!(row.top > kNoScore<T> && row.top < T(kInfinity))) return false;
    if (rescores) rescore(query, base2_beta, size, row);
    return true;
  }

  void exclude(Index query, T* __restrict scores) const {
    if (task_.excluded_flags.data) {
      const auto* flags = reinterpret_cast<const unsigned char*>(task_.excluded_flags[query]);
      for (Index n = 0; n < count_; ++n) scores[n] = flags[n] ? T(-kInfinity) : scores[n];
    }
    for (Index at = 0; at < task_.excluded_indices.length; ++at) {
      const int64_t n = task_.excluded_indices[query][at];
      if (0 <= n && n < count_) scores[n] = T(-kInfinity);
    }
  }

  // Computes in float64 the scores that may have weight, given the rounding of scores of this size.
  [[gnu::noinline]] void rescore(const T* query, double base2_beta, double size,
                                 ScoreRow<T>& row) const {
    const double error = double(keys_.length + 8) * Traits<T>::kEpsilon * size;
    const double depth = task_.weighting == Weighting::softmax ? -kLeastExponent<T> : 2 / kLn2;
    const T floor = T(max<double>(row.top - 2 * error - depth / base2_beta, kNoScore<T>));
    Index found = 0;
    double top = -kInfinity;
    for (Index n = 0; (n = first_reaching(row.scores, n, count_, false, floor)) < count_; ++n) {
      contenders_[found] = int32_t(n);
      top = max(top, exact_scores_[found++] = exact_dot(query, task_.keys[n], keys_.length));
    }
    fill(row.scores, count_, T(-kInfinity));
    for (Index at = 0; at < found; ++at) {
      const double behind = exact_scores_[at] - top;
      row.scores[contenders_[at]] = behind ? T(max<double>(base2_beta * behind, kNoScore<T>)) : 0;
    }
    row.top = 0, row.base2_beta = 1;
  }

  // Makes row i of weights() the weights, and of score_gradients() the gradient for the scores.
  bool backpropagate(Index i) const {
    ScoreRow<T> row;
    if (!complete(i, row)) return false;
    const Index best = place_of(row.scores, row.top);
    if (task_.beta_gradients.data) copy(row.scores, padded(count_), kept_scores_);
    T* gradient = score_gradients()[i];
    backpropagate_row(task_.weighting, row.scores, weigh_row(task_.weighting, row), count_, best,
                      gradient);
    const double beta = *task_.betas[first_ + i];
    if (task_.beta_gradients.data) {
      const T moment = sum_over<T>(count_, [&](Index n) {
        const Vec<T> part = load(gradient + n);
        return part == 0 ? Vec<T>{} : part * (load(kept_scores_ + n) - row.top);
      });
      *task_.beta_gradients[first_ + i] = moment * (row.base2_beta * kLn2 / beta);
    }
    const T factor = T(min<double>(beta, Traits<T>::kHuge));
    for (Index n = 0; n < count_; n += kLanes<T>) store(gradient + n, factor * load(gradient + n));
    return true;
  }

  const AttentionTask<T>& task_;
  bool backward_, shared_;
  Index count_, height_;
  Table<T> keys_, values_;
  Reader<T> key_reader_, value_reader_;
  Correlator<T> correlator_;
  Rows<T> vectors_, sums_, matrices_;
  T *shares_, *kept_scores_;
  int32_t* contenders_;
  double* exact_scores_;
  T largest_square_ = 0;        // of the keys
  Index first_ = 0, size_ = 0;  // the queries of the tile
};

// Entry point. `sound` becomes false if the task is not: see Attention::run.
template <class T>
Index attend(const AttentionTask<T>& task, bool& sound, Interrupt interrupt, Workspace workspace) {
  Arena arena(workspace);
  Attention<T> attention(arena, task);
  if (!arena.missing()) sound = attention.run(interrupt);
  return arena.missing();
}

}  // namespace pylca::PYLCA_ISA
