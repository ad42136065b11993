// The scores alone: a state's energy, and which pattern it retrieves how sharply.
#pragma once

#include "hopfield/probe.hpp"
#include "linalg/products.hpp"

namespace pylca::PYLCA_ISA {

// ‖centre + offset‖² − ‖centre‖². The centre may be null.
template <class T>
[[gnu::noinline]] double reach_of(const T* offset, const T* centre, Index length) {
  return sum_exactly(length, [=](Index k, auto read) {
    return read(offset + k) * (centre ? read(offset + k) + 2 * read(centre + k) : read(offset + k));
  });
}

template <class T>
PYLCA_HOT Softmax survey_scores(const MemoryView<T>& memory, Index first, Index count,
                                Probe<T> probe, T* scores) {
  const T top = max_lanes(finish_scores(memory, first, count, probe.anchor, scores));
  Index best = 0;
  while (!true_lanes(load(scores + best) == top)) best += kLanes<T>;
  best += __builtin_ctz(true_lanes(load(scores + best) == top));
  // The top's own weight of 1 would round the small ones away.
  scores[best] = T(-kInfinity);

  Softmax softmax{probe.gain, top, 1, 0, 0, double(count), probe.score_unit, first + best};
  // Sums leave the narrow type after a few terms.
  constexpr Index kRun = 8 * kLanes<T>;
  for (Index start = 0; start < count; start += kRun) {
    Vec<T> total{}, deficit{}, moment{};
    for (Index i = start; i < min(start + kRun, count); i += kLanes<T>) {
      const Vec<T> score = load(scores + i), z = (score - top) * probe.gain;
      const Exp2<T> weight(z);
      total += weight.value();
      deficit += score > T(-kInfinity) ? weight.minus_one() : Vec<T>{};
      moment += weight.significant ? z * weight.value() : Vec<T>{};
    }
    softmax.total += sum_lanes(total);
    softmax.deficit += sum_lanes(deficit);
    softmax.moment += sum_lanes(moment);
  }
  return softmax;
}

// The softmax parts of a group of queries over patterns [first, last), whose scores it holds.
template <class T>
Index survey(const MemoryView<T>& memory, const Queries<T>& queries, Index first, Index last,
             const Parts<T>& parts, Workspace workspace) {
  Arena arena(workspace);
  const Rows<T> vectors = arena.take_rows<T>(queries.count, memory.offsets.length);
  const Rows<T> scores = arena.take_rows<T>(queries.count, last - first);
  Probe<T>* probes = arena.take<Probe<T>>(queries.count);
  const Correlator<T> correlator(arena, queries.count, vectors.length);
  if (arena.missing()) return arena.missing();
  for (Index i = 0; i < queries.count; ++i) probes[i] = make_probe(memory, queries, i, vectors[i]);
  correlator(memory.offsets.slice(first, last - first), vectors.view(), scores);
  for (Index i = 0; i < queries.count; ++i) {
    parts.softmax[i] = survey_scores(memory, first, last - first, probes[i], scores[i]);
  }
  return 0;
}

// With x the best pattern, the energy is ½‖ξ − x‖² + ½(M² − ‖x‖²) − ln(mean weight)/β: three terms
// that are at least 0, so nothing cancels.
template <class T>
void write_readings(const MemoryView<T>& memory, const Queries<T>& queries, const Parts<T>& parts,
                    Reading* readings) {
  const Index length = memory.offsets.length;
  const double unit = power_of_two<double>(memory.exponent);
  for (Index i = 0; i < queries.count; ++i) {
    const Softmax& softmax = parts.softmax[i];
    const T *query = queries.data + queries.row(i) * length, *offset = memory.offsets[softmax.best];
    const T* centre = memory.centre;
    const double distance = sum_exactly(length, [=](Index k, auto read) {
      const auto shifted = centre ? read(query + k) - unit * read(centre + k) : read(query + k);
      return square(shifted - unit * read(offset + k));
    });
    const double shortfall = max(memory.reach - reach_of(offset, centre, length), 0.0);
    const double mean = softmax.total / softmax.count;
    const double log_mean =
        mean > 0.5 ? __builtin_log1p(softmax.deficit / softmax.count) / kLn2 : __builtin_log2(mean);
    readings[queries.row(i)] = {
        distance / 2 + shortfall / 2 * unit * unit -
            (log_mean < 0 ? log_mean * softmax.score_unit : 0),
        1 / softmax.total, __builtin_log(softmax.total) - kLn2 * softmax.moment / softmax.total,
        softmax.best};
  }
}

}  // namespace pylca::PYLCA_ISA
