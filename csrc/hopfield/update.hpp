// The fused update ξ ← X softmax(βXᵀξ). An online softmax takes the patterns in blocks that stay
// in cache between the two products, so each is read from memory once.
#pragma once

#include "hopfield/probe.hpp"
#include "linalg/products.hpp"

namespace pylca::PYLCA_ISA {

// A panel of queries on its way through the patterns.
template <class T>
struct PanelUpdate {
  T anchor[kPanel<T>], gain[kPanel<T>], top[kPanel<T>], total[kPanel<T>];
  T *queries, *sums;

  void absorb(Rows<const T> block, const T* biases, T* weights) {
    T keep[kPanel<T>], new_top[kPanel<T>];
    score(block, weights, new_top);
    for (int lane = 0; lane < kPanel<T>; lane += kLanes<T>) {
      if (biases) store(new_top + lane, add_biases(biases, block.count, weights + lane, lane));
      weigh(block.count, weights + lane, load(new_top + lane), lane, keep);
    }
    combine_panel(block, weights, keep, sums);
  }

 private:
  PYLCA_HOT void score(Rows<const T> block, T* scores, T* tops) const {
    fill(tops, kPanel<T>, T(-kInfinity));
    correlate_panel(block, queries, [=](Index first, int v, const auto& column) {
      Vec<T> best = load(tops + v * kLanes<T>);
      store_column(scores + first * kPanel<T> + v * kLanes<T>, column);
      for (const Vec<T> score : column) best = max(best, score);
      store(tops + v * kLanes<T>, best);
    });
  }

  // Returns the top scores anew.
  Vec<T> add_biases(const T* biases, Index count, T* scores, int lane) const {
    const Vec<T> anchors = load(anchor + lane);
    Vec<T> best = splat(T(-kInfinity));
    for (Index i = 0; i < count; ++i, scores += kPanel<T>) {
      store(scores, load(scores) + anchors * biases[i]);
      best = max(best, load(scores));
    }
    return best;
  }

  // Turns one vector of lanes from scores into weights; `keep` gets the factor on earlier weights.
  PYLCA_HOT void weigh(Index count, T* scores, Vec<T> best, int lane, T* keep) {
    const Vec<T> old_top = load(top + lane), new_top = max(old_top, best),
                 gains = load(gain + lane);
    Vec<T> sum{};
    // Two short loops, as the processor cannot overlap enough of one long chain of operations.
    for (Index i = 0; i < count; ++i) {
      store(scores + i * kPanel<T>, (load(scores + i * kPanel<T>) - new_top) * gains);
    }
    PYLCA_UNROLL_BY(4)
    for (Index i = 0; i < count; ++i) {
      const Vec<T> weight = Exp2<T>(load(scores + i * kPanel<T>)).value();
      store(scores + i * kPanel<T>, weight);
      sum += weight;
    }
    const Vec<T> kept = Exp2<T>((old_top - new_top) * gains).value();
    store(keep + lane, kept);
    store(top + lane, new_top);
    store(total + lane, kept * load(total + lane) + sum);
  }
};

// One query on its way through the patterns.
template <class T>
struct RowUpdate {
  Vec<T> totals;
  Probe<T> probe;
  T top;

  PYLCA_HOT void absorb(const MemoryView<T>& memory, Index first, Index count, const T* query,
                        T* weights, T* sum) {
    const Rows<const T> block = memory.offsets.slice(first, count);
    NextBlock prefetch(block[count]);
    dots(every_row(block), count, query, block.length, weights, prefetch);
    const Vec<T> tops = finish_scores(memory, first, count, probe.anchor, weights);
    T keep = 1;
    // A new top is rare, so the weights need not wait for it.
    if (true_lanes(tops > top)) {
      const T new_top = max_lanes(tops);
      keep = Exp2<T>(splat((top - new_top) * probe.gain)).value()[0];
      top = new_top;
    }
    const Vec<T> level = splat(top), gain = splat(probe.gain);
    Vec<T> added{};
    for (Index i = 0; i < count; i += kLanes<T>) {
      const Vec<T> weight = Exp2<T>((load(weights + i) - level) * gain).value();
      store(weights + i, weight);
      added += weight;
    }
    totals = keep * totals + added;
    sweep(
        every_row(block), weights, count, block.length, [](Index) { return Vec<T>{}; },
        [=](Index k, Vec<T> part) { store(sum + k, keep * load(sum + k) + part); }, Order::forwards,
        prefetch);
  }
};

// The softmax parts of a group of queries over patterns [first, last); `first` is padded.
template <class T>
Index update(const MemoryView<T>& memory, const Queries<T>& queries, Index first, Index last,
             const Parts<T>& parts, Workspace workspace) {
  const Index length = memory.offsets.length, spare = queries.count % kPanel<T>;
  const Index packed = fills_panel<T>(spare) ? queries.count : queries.count - spare;
  const Index panel_count = ceil_div(packed, kPanel<T>), singles = queries.count - packed;
  const Index panel_size = padded(length) * kPanel<T>;
  Arena arena(workspace);
  const Rows<T> vectors = arena.take_rows<T>(min<Index>(queries.count, kPanel<T>), length);
  T* weights = arena.take<T>(kBlockRows * kPanel<T>);
  T* panel_data = arena.take<T>(2 * panel_count * panel_size);
  PanelUpdate<T>* panels = arena.take<PanelUpdate<T>>(panel_count);
  if (arena.missing()) return arena.missing();

  for (Index p = 0; p < panel_count; ++p) {
    PanelUpdate<T>& panel = panels[p];
    panel = {
        {}, {}, {}, {}, panel_data + 2 * p * panel_size, panel_data + (2 * p + 1) * panel_size};
    fill(panel.top, kPanel<T>, T(-kInfinity));
    fill(panel.gain, kPanel<T>, T(1));
    const Index count = min<Index>(kPanel<T>, packed - p * kPanel<T>);
    for (Index i = 0; i < count; ++i) {
      const Probe<T> probe = make_probe(memory, queries, p * kPanel<T> + i, vectors[i]);
      panel.anchor[i] = probe.anchor, panel.gain[i] = probe.gain;
    }
    pack(vectors.slice(0, count).view(), panel.queries);
    clear(panel.sums, panel_size);
  }
  RowUpdate<T> rows[kPanel<T>];
  for (Index i = 0; i < singles; ++i) {
    rows[i] = {Vec<T>{}, make_probe(memory, queries, packed + i, vectors[i]), T(-kInfinity)};
    clear(parts.sums[packed + i], length);
  }

  for (Index start = first; start < last; start += kBlockRows) {
    const Index count = min(kBlockRows, last - start);
    const T* biases = memory.biases ? memory.biases + start : nullptr;
    for (Index p = 0; p < panel_count; ++p) {
      panels[p].absorb(memory.offsets.slice(start, count), biases, weights);
    }
  }
  // Two blocks fit the first-level cache: the one in use and the one on its way.
  const Index height =
      clamp(padded(8192 / (memory.offsets.stride * Index(sizeof(T)))), kPad, 4 * kBlockRows);
  for (Index start = first; start < last && singles; start += height) {
    const Index count = min(height, last - start);
    for (Index i = 0; i < singles; ++i) {
      rows[i].absorb(memory, start, count, vectors[i], weights, parts.sums[packed + i]);
    }
  }

  const auto report = [&](Index i, double gain, double top, double total) {
    parts.softmax[i] = {gain, top, total, 0, 0, 0, 0, 0};
  };
  for (Index i = 0; i < packed; ++i) {
    const PanelUpdate<T>& panel = panels[i / kPanel<T>];
    const Index lane = i % kPanel<T>;
    if (lane == 0) unpack<T>(panel.sums, parts.sums.slice(i, min<Index>(kPanel<T>, packed - i)));
    report(i, panel.gain[lane], panel.top[lane], panel.total[lane]);
  }
  for (Index i = 0; i < singles; ++i) {
    report(packed + i, rows[i].probe.gain, rows[i].top, sum_lanes(rows[i].totals));
  }
  return 0;
}

// Writes the updated states, which may overwrite the queries. If `moved` is given, it gets how far
// each state moved, in stored units. Spends the sums.
template <class T>
void write_states(const MemoryView<T>& memory, const Queries<T>& queries, const Parts<T>& parts,
                  T* states, T* lows, double* moved) {
  const Index length = memory.offsets.length;
  const T unit = power_of_two<T>(memory.exponent), per_unit = power_of_two<T>(-memory.exponent);
  for (Index i = 0; i < queries.count; ++i) {
    const Index at = queries.row(i) * length;
    const T share = T(1 / parts.softmax[i].total);
    const T* old = queries.data + at;
    T *state = states + at, *__restrict sum = parts.sums[i];
    if (!memory.centre) {
      for (Index k = 0; k < length; ++k) {
        const T mean = share * sum[k];
        sum[k] = mean - per_unit * old[k];
        state[k] = unit * mean;
      }
    } else {
      for (Index k = 0; k < length; ++k) {
        const T offset = share * sum[k], centre = memory.centre[k], rounded = centre + offset;
        sum[k] = offset - (per_unit * old[k] - centre) - (queries.low ? queries.low[at + k] : 0);
        state[k] = unit * rounded;
        if (lows) lows[at + k] = offset - (rounded - centre);
      }
    }
    if (moved) {
      fill<T>(sum + length, padded(length) - length, 0);
      moved[i] = __builtin_sqrt(double(dot<T>(sum, sum, length)));
    }
  }
}

}  // namespace pylca::PYLCA_ISA
