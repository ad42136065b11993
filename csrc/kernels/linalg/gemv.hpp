// Matrix-vector products with a matrix that is stored by rows.
#pragma once

#include "kernels/core/views.hpp"
#include "kernels/linalg/prefetch.hpp"
#include "kernels/simd/shuffle.hpp"

namespace pylca::PYLCA_ISA {

// out[i] = row(i) · x for i < count, accumulated in the type of x. The rest of the last SIMD vector
// of `out` becomes 0. x is zero-padded, and the rows must be readable and finite as far as that
// padding.
template <class Sum, class RowAt, class Prefetch = NoPrefetch>
PYLCA_INLINE void dots(RowAt row, Index count, const Sum* x, Index length, Sum* out,
                       Prefetch&& prefetch = {}) {
  constexpr int kRows = kLanes<Sum>;
  const auto group = [=, &prefetch](auto row_of_lane) __attribute__((always_inline)) {
    Accumulator<Sum> sums[kRows] = {};
    Index k = 0;
    if constexpr (kFirmware) {
      // A microcontroller runs one instruction at a time, so those for addresses count. A vector
      // load steps its own pointer, and scalar loads share the steps of an unrolled loop.
      constexpr int kRun = kLanes<Sum> == 2 ? kPad : kLanes<Sum>;
      const Sum* parts = x;
      decltype(row_of_lane(0)) rows[kRows];
      PYLCA_UNROLL
      for (int lane = 0; lane < kRows; ++lane) rows[lane] = row_of_lane(lane);
      for (; k + kRun <= length; k += kRun, parts = opaque(parts + kRun)) {
        PYLCA_UNROLL
        for (int at = 0; at < kRun; at += kLanes<Sum>) {
          PYLCA_UNROLL
          for (int lane = 0; lane < kRows; ++lane)
            add_product(sums[lane], load_as<Sum>(rows[lane] + at), load(parts + at));
        }
        PYLCA_UNROLL
        for (int lane = 0; lane < kRows; ++lane) rows[lane] = opaque(rows[lane] + kRun);
      }
    }
    for (; k < length; k += kLanes<Sum>) {
      const Vec<Sum> part = load(x + k);
      prefetch.template consumed<sizeof sums>();
      PYLCA_UNROLL
      for (int lane = 0; lane < kRows; ++lane) {
        add_product(sums[lane], load_as<Sum>(row_of_lane(lane) + k), part);
      }
    }
    Vec<Sum> vectors[kRows];
    PYLCA_UNROLL
    for (int lane = 0; lane < kRows; ++lane) vectors[lane] = sums[lane];
    return sum_each(vectors);
  };
  Index i = 0;
  for (; i + kRows <= count; i += kRows) {
    store(out + i, group([=](int lane) { return row(i + lane); }));
  }
  if (i < count) {
    const Vec<Sum> last = group([=](int lane) { return row(min(i + lane, count - 1)); });
    store(out + i, first_lanes<Sum>(count - i) ? last : Vec<Sum>{});
  }
}

// This and listed_rows() make the `row` argument of dots() and axpy_rows().
template <class T>
PYLCA_INLINE auto every_row(Rows<const T> rows) {
  return [data = rows.data, stride = rows.stride](Index i) { return data + i * stride; };
}

template <class T>
PYLCA_INLINE auto listed_rows(Rows<const T> rows, const int32_t* index) {
  return
      [data = rows.data, stride = rows.stride, index](Index i) { return data + index[i] * stride; };
}

}  // namespace pylca::PYLCA_ISA
