// Rows in 8 bits. A scan of a large matrix waits for memory, and this reads a quarter of it.
#pragma once

#include "linalg/coarse.hpp"
#include "linalg/products.hpp"

namespace pylca::PYLCA_ISA {

// Measures a row, and writes its shadow unless that is null. The row is zero-padded to
// shadow_length() and is overwritten. Word j of the shadow holds entry j of each quarter of it.
template <class T>
PYLCA_HOT RowSizes measure_row(T* row, Index length, Pair* shadow) {
  const Index whole = shadow_length(length), words = whole / 4;
  if (!all_finite(row, whole)) return {__builtin_nan(""), 0, 0};
  const T largest = largest_magnitude(row, whole);
  const int exponent = exponent_of(largest);
  const T unit = power_of_two<T>(-exponent), step = largest > 0 ? largest * unit / 127 : 1;
  constexpr T kRounder = T(3ull << (Traits<T>::kMantissaBits - 1));
  Vec<T> squares{}, errors{};
  for (Index k = 0; k < whole; k += kLanes<T>) {
    const Vec<T> x = load(row + k) * unit, level = x * (1 / step) + kRounder;
    squares += x * x, errors += square(x - (level - kRounder) * step);
    store(row + k, level);  // its lowest byte is the entry
  }
  const auto byte = [=](Index k) {
    return Pair(bit_cast<typename Traits<T>::Bits>(row[k])) & 0xff;
  };
  for (Index j = 0; shadow && j < words; ++j) {
    shadow[j] =
        byte(j) | byte(words + j) << 8 | byte(2 * words + j) << 16 | byte(3 * words + j) << 24;
  }
  const Rescale back(exponent);
  const double margin = 1 + double(whole) * Traits<T>::kEpsilon;
  const double norm = margin * __builtin_sqrt(double(sum_lanes(squares)));
  const double error = margin * __builtin_sqrt(double(sum_lanes(errors)));
  return {back(norm), back(double(step)), back(error + (norm + error) * coarse_error(whole))};
}

// The bytes of a vector of words as 16-bit pairs, in the order that coarsen() gives.
PYLCA_INLINE Vec<Pair> even_bytes(Vec<Pair> words) {
  return Vec<Pair>(Vec<int16_t>(Vec<uint16_t>(words) << 8) >> 8);
}
PYLCA_INLINE Vec<Pair> odd_bytes(Vec<Pair> words) { return Vec<Pair>(Vec<int16_t>(words) >> 8); }

PYLCA_HOT inline void shadow_dots(Rows<const Pair> rows, const Pair* x, Pair* out) {
  for (Index n = 0; n < rows.count; ++n) {
    const Pair* row = rows[n];
    Vec<Pair> even{}, odd{};
    for (Index j = 0; j < rows.length; j += kLanes<Pair>) {
      __builtin_prefetch(
          reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(row + j) + 2048));
      add_product(even, even_bytes(load(row + j)), load(x + j));
      add_product(odd, odd_bytes(load(row + j)), load(x + rows.length + j));
    }
    out[n] = sum_lanes(even + odd);
  }
}

// out[i][n] ≈ vectors[i] · row n, to within that row's error times the norm of the vector.
// `steps` are the rows' own.
template <class T>
Index screen(Rows<const Pair> shadow, const T* steps, Rows<const T> vectors, Rows<T> out,
             Workspace workspace) {
  const Index words = shadow.length, count = vectors.count, height = 4 * kBlockRows;
  const bool tiled = fills_panel<Pair>(count);
  Arena arena(workspace);
  T* whole = arena.take<T>(4 * words);
  T* units = arena.take<T>(count);
  const Rows<Pair> coarse = arena.take_rows<Pair>(count, 2 * words);
  const Rows<Pair> widened = arena.take_rows<Pair>(tiled ? kBlockRows : 0, 2 * words);
  const Rows<Pair> products = arena.take_rows<Pair>(count, height);
  const Correlator<Pair> correlator(arena, count, 2 * words);
  if (arena.missing()) return arena.missing();
  for (Index i = 0; i < count; ++i) {
    clear(whole, 4 * words), copy_padded(whole, vectors[i], vectors.length);
    const double norm = __builtin_sqrt(
        sum_exactly(4 * words, [=](Index k, auto read) { return square(read(whole + k)); }));
    coarsen<T>(whole, 4 * words, norm, coarse[i]);
    units[i] = T(norm / kCoarseNorm);
  }
  if (tiled) correlator.prepare(coarse.view());
  for (Index first = 0, rows; first < shadow.count; first += rows) {
    rows = min(tiled ? kBlockRows : height, shadow.count - first);
    const Rows<const Pair> block = shadow.slice(first, rows);
    if (tiled) {
      for (Index n = 0; n < rows; ++n) {
        for (Index j = 0; j < words; j += kLanes<Pair>) {
          store(widened[n] + j, even_bytes(load(block[n] + j)));
          store(widened[n] + words + j, odd_bytes(load(block[n] + j)));
        }
      }
      correlator.apply(widened.slice(0, rows).view(), coarse.view(), products);
    }
    for (Index i = 0; i < count; ++i) {
      if (!tiled) shadow_dots(block, coarse[i], products[i]);
      const Pair* from = products[i];
      T* __restrict to = out[i] + first, unit = units[i];
      for (Index n = 0; n < rows; ++n) to[n] = T(int32_t(from[n])) * unit * steps[first + n];
    }
  }
  return 0;
}

}  // namespace pylca::PYLCA_ISA
