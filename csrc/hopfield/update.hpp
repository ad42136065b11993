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

  PYLCA_HOT void absorb(Rows<const T> block, const T* biases, T* weights) {
    const auto at = [](auto* panel, Index row, int v) {
      return panel + row * kPanel<T> + v * kLanes<T>;
    };
    correlate_panel(block, queries,
                    [=](Index i, int v, Vec<T> score) { store(at(weights, i, v), score); });
    T keep[kPanel<T>];
    for (int v = 0; v < kPanelVectors; ++v) {
      if (biases) {
        const Vec<T> anchors = load(at(anchor, 0, v));
        for (Index i = 0; i < block.count; ++i) {
          store(at(weights, i, v), load(at(weights, i, v)) + anchors * biases[i]);
        }
      }
      const Vec<T> old_top = load(at(top, 0, v)), gains = load(at(gain, 0, v));
      Vec<T> new_top = old_top, sum{};
      for (Index i = 0; i < block.count; ++i) new_top = max(new_top, load(at(weights, i, v)));
      _Pragma("GCC unroll 4") for (Index i = 0; i < block.count; ++i) {
        const Vec<T> weight = Exp2<T>((load(at(weights, i, v)) - new_top) * gains).value();
        store(at(weights, i, v), weight);
        sum += weight;
      }
      const Vec<T> kept = Exp2<T>((old_top - new_top) * gains).value();
      store(at(keep, 0, v), kept);
      store(at(top, 0, v), new_top);
      store(at(total, 0, v), kept * load(at(total, 0, v)) + sum);
    }
    combine_panel(block, weights, keep, sums);
  }
};

// One query on its way through the patterns.
template <class T>
struct RowUpdate {
  Probe<T> probe;
  T top;
  double total;

  PYLCA_HOT void absorb(const MemoryView<T>& memory, Index first, Index count, const T* query,
                        T* weights, T* sum) {
    const Rows<const T> block = memory.offsets.slice(first, count);
    dots(every_row(block), count, query, block.length, weights);
    const T new_top = max(top, finish_scores(memory, first, count, probe.anchor, weights));
    Vec<T> sums{};
    for (Index i = 0; i < count; i += kLanes<T>) {
      const Vec<T> weight = Exp2<T>((load(weights + i) - new_top) * probe.gain).value();
      store(weights + i, weight);
      sums += weight;
    }
    const T keep = Exp2<T>(splat((top - new_top) * probe.gain)).value()[0];
    top = new_top;
    total = keep * total + sum_lanes(sums);
    sweep(
        every_row(block), weights, count, block.length, [](Index) { return Vec<T>{}; },
        [=](Index k, Vec<T> part) { store(sum + k, keep * load(sum + k) + part); });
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
    rows[i] = {make_probe(memory, queries, packed + i, vectors[i]), T(-kInfinity), 0};
    clear(parts.sums[packed + i], length);
  }

  for (Index start = first; start < last; start += kBlockRows) {
    const Index count = min(kBlockRows, last - start);
    const T* biases = memory.biases ? memory.biases + start : nullptr;
    for (Index p = 0; p < panel_count; ++p) {
      panels[p].absorb(memory.offsets.slice(start, count), biases, weights);
    }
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
    report(packed + i, rows[i].probe.gain, rows[i].top, rows[i].total);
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
