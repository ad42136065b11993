// Definitions that the kernels and the drivers share.
#pragma once

#include <stddef.h>
#include <stdint.h>

// Code outside an instruction set's namespace must leave no out-of-line copy: the linker could
// hand an AVX copy to baseline callers.
#define PYLCA_INLINE [[gnu::always_inline]] inline
// An inner loop: everything it calls is inlined, and it gets the registers to itself.
#define PYLCA_HOT [[gnu::flatten, gnu::noinline]]
#define PYLCA_PRAGMA(text) _Pragma(#text)
#define PYLCA_UNROLL_BY(count) PYLCA_PRAGMA(GCC unroll count)
#define PYLCA_UNROLL PYLCA_UNROLL_BY(16)

namespace pylca {

using Index = ptrdiff_t;

// Two signed 16-bit entries of a vector.
using Pair = uint32_t;

inline constexpr Index kCacheLine = 64;
// Elements in the widest vector. A "padded" array extends to a multiple of this.
inline constexpr Index kPad = 16;

PYLCA_INLINE constexpr Index ceil_div(Index n, Index step) { return (n + step - 1) / step; }
PYLCA_INLINE constexpr Index round_up(Index n, Index step) { return ceil_div(n, step) * step; }
PYLCA_INLINE constexpr Index padded(Index n) { return round_up(n, kPad); }
PYLCA_INLINE constexpr Index pair_count(Index n) { return padded(n) / 2; }

}  // namespace pylca
