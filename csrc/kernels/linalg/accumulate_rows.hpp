// Weighted sums of the rows of a Table, for a batch of sparse or dense weight vectors.
#pragma once

#include "kernels/core/cancel_poller.hpp"
#include "kernels/linalg/gemm.hpp"
#include "kernels/linalg/strided_matrix.hpp"

namespace pylca::PYLCA_ISA {

// sum += Σ weights[i] · row(i). The rows and `sum` are padded.
template <class T, class RowAt, class Prefetch = NoPrefetch>
PYLCA_INLINE void add_rows(RowAt row, const T* weights, Index count, Index length, T* sum,
                           Prefetch&& prefetch = {}) {
  axpy_rows(
      row, weights, count, length, [](Index) { return Vec<T>{}; },
      [=](Index k, Vec<T> part) { store(sum + k, load(sum + k) + part); }, Order::forwards,
      prefetch);
}

// add_block() for the one or two SIMD vectors of columns that start at `at`. The weight of row n in
// sum i is weights[i·across + n·along].
template <int Vectors, class T>
PYLCA_INLINE void add_strip(Rows<const T> block, const T* weights, Index across, Index along,
                            Rows<T> sums, Index at) {
  auto finish = [=](Index i, int v, const auto& column) {
    add_column(sums[i] + at + v * kLanes<T>, sums.stride, column);
  };
  tiles<Vectors>(weights, across, along, sums.count, block.data + at, block.count, finish,
                 block.stride);
}

// sums += weights · block, or weightsᵀ · block. The rows of `block` and `sums` are padded.
template <bool Transposed = false, class T>
PYLCA_HOT void add_block(Rows<const T> block, Rows<const T> weights, Rows<T> sums) {
  const Index across = Transposed ? 1 : weights.stride, along = Transposed ? weights.stride : 1;
  Index at = 0;
  for (; at + kLanes<T> < block.length; at += kPanel<T>)
    add_strip<2>(block, weights.data, across, along, sums, at);
  if (at < block.length) add_strip<1>(block, weights.data, across, along, sums, at);
}

// Cache blocking for several ascending lists of row indices: the table is taken `stretch` rows at a
// time, so that a row in several lists is fetched once. For each stretch this calls begin(first,
// count), and stops if that returns false. It then calls visit(i, from, to) with the entries of
// list i that lie in the stretch. `cursors` is scratch.
template <class List, class Begin, class Visit>
PYLCA_INLINE void in_stretches(const List* lists, Index count, Index rows, Index stretch,
                               Index* cursors, Begin begin, Visit visit) {
  fill<Index>(cursors, count, 0);
  for (Index first = 0; first < rows && begin(first, min(stretch, rows - first));
       first += stretch) {
    for (Index i = 0; i < count; ++i) {
      Index stop = first + stretch < rows ? cursors[i] : lists[i].count;
      while (stop < lists[i].count && lists[i].index[stop] < first + stretch) ++stop;
      visit(i, cursors[i], stop);
      cursors[i] = stop;
    }
  }
}

// Whether the lists are so long that a tiled product over all rows beats gathering the listed ones.
template <class List>
bool tiles_pay(const List* lists, Index count, Index rows, Index length) {
  Index entries = 0;
  for (Index i = 0; i < count; ++i) entries += lists[i].count;
  return !kFirmware && count >= 4 &&
         entries * (kStreamingCost * length + 128) > count * rows * (length + 8);
}

// The rows in a stretch: as many as the L2 cache holds, or more if an average list would have under
// 24 entries in it.
template <class T, class List>
Index stretch_for(const List* lists, Index count, const Table<T>& table) {
  Index entries = 0;
  for (Index i = 0; i < count; ++i) entries += lists[i].count;
  const Index cached = (1 << 18) / (table.length * Index(sizeof(T)));
  return count == 1
             ? table.count
             : min(max(cached, 24 * count * table.count / max<Index>(entries, 1)), table.count);
}

// Entry point. sums[i] = Σ weights[i].value · table[weights[i].index], with ascending indices. The
// rows are read in the table's scaled units, and `sums` is padded.
template <class T>
Index accumulate_rows(const Table<T>& table, const SparseVector<T>* weights, Rows<T> sums,
                      Interrupt interrupt, Workspace workspace) {
  const bool tiled = tiles_pay(weights, sums.count, table.count, table.length);
  Arena arena(workspace);
  const Reader<T> reader(arena, table, tiled ? kBlockRows : 0);
  const Rows<T> spread = arena.take_rows<T>(tiled ? sums.count : 0, kBlockRows);
  Index* cursors = arena.take<Index>(sums.count);
  if (arena.missing()) return arena.missing();
  CancelPoller poller(interrupt, 1);
  for (Index i = 0; i < sums.count; ++i) clear(sums[i], sums.length);
  Index first = 0, rows = 0;
  const auto begin = [&](Index from, Index count) {
    first = from, rows = count;
    return !poller.stopped();
  };
  const auto visit = [&](Index i, Index from, Index to) {
    const SparseVector<T> list = weights[i];
    poller.add_work((to - from) * table.length);
    if (!kFirmware && tiled) {
      clear(spread[i], rows);
      for (; from < to; ++from) spread[i][list.index[from] - first] = list.value[from];
      if (i + 1 == sums.count) add_block(reader.block(first, rows), spread.view(), sums);
    }
    for (; from < to; from += kPicked) {
      Picked<T> picked;
      const Index count = min(kPicked, to - from);
      reader.pick(list.index + from, count, picked);
      add_rows(picked.row_at(), list.value + from, count, table.length, sums[i]);
    }
  };
  const Index stretch = tiled ? kBlockRows : stretch_for(weights, sums.count, table);
  in_stretches(weights, sums.count, table.count, stretch, cursors, begin, visit);
  return 0;
}

}  // namespace pylca::PYLCA_ISA
