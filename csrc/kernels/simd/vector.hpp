// The vector type, over GCC/Clang vector extensions. The build defines PYLCA_ISA, the namespace,
// and PYLCA_VECTOR_BYTES, the width.
#pragma once

#include "kernels/simd/ieee.hpp"
#include "kernels/simd/sqrt.hpp"

#if defined(__x86_64__) && defined(PYLCA_FIRMWARE)
#include <emmintrin.h>
#elif defined(__x86_64__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#elif defined(__ARM_FEATURE_MVE)
#include <arm_mve.h>
#endif

namespace pylca::PYLCA_ISA {

template <class T, int Bytes = PYLCA_VECTOR_BYTES>
struct VectorOf {
  typedef T Type __attribute__((vector_size(Bytes)));
};

template <class T>
using Vec = typename VectorOf<T>::Type;

// Unsigned lanes as wide as those of Vec<T>.
template <class T>
using Bits = Vec<typename Traits<T>::Bits>;

template <class T>
inline constexpr int kLanes = PYLCA_VECTOR_BYTES / sizeof(T);

template <class V>
inline constexpr int kLanesOf = sizeof(V) / sizeof(V{}[0]);

template <class T>
PYLCA_INLINE Vec<T> splat(T x) {
  return x - Vec<T>{};
}

// 0, 1, 2, ...
template <class T>
PYLCA_INLINE Vec<T> lane_numbers() {
  Vec<T> numbers{};
  PYLCA_UNROLL
  for (int lane = 0; lane < kLanes<T>; ++lane) numbers[lane] = T(lane);
  return numbers;
}

// Loads and stores need no alignment. Firmware without a vector unit copies lane by lane, as a
// memcpy would pass through the integer registers.
template <class T>
PYLCA_INLINE Vec<T> load(const T* from) {
  if constexpr (kLanes<T> == 2 && kFirmware) return Vec<T>{from[0], from[1]};
  Vec<T> v;
  __builtin_memcpy(&v, from, sizeof v);
  return v;
}

template <class T>
PYLCA_INLINE void store(T* to, Vec<T> v) {
  if constexpr (kLanes<T> == 2 && kFirmware) return void((to[0] = v[0], to[1] = v[1]));
  __builtin_memcpy(to, &v, sizeof v);
}

// Loads one vector of To, converting from elements that may be narrower.
template <class To, class T>
PYLCA_INLINE Vec<To> load_as(const T* from) {
  if constexpr (__is_same(To, T)) return load(from);
  // GCC would convert the halves separately.
  if constexpr (__is_same(T, float) && __is_same(To, double)) {
#if defined(__AVX512F__) && PYLCA_VECTOR_BYTES == 64
    return _mm512_maskz_cvtps_pd(0xff, _mm256_loadu_ps(from));
#elif defined(__AVX__) && PYLCA_VECTOR_BYTES == 32
    return _mm256_cvtps_pd(_mm_loadu_ps(from));
#endif
  }
  typename VectorOf<T, kLanes<To> * sizeof(T)>::Type narrow;
  __builtin_memcpy(&narrow, from, sizeof narrow);
  return __builtin_convertvector(narrow, Vec<To>);
}

template <class T>
using Half = typename VectorOf<T, PYLCA_VECTOR_BYTES / 2>::Type;

template <class T>
PYLCA_INLINE Vec<T> join(Half<T> low, Half<T> high) {
#if defined(__AVX512DQ__) && PYLCA_VECTOR_BYTES == 64
  return Vec<T>(_mm512_insertf32x8(_mm512_castps256_ps512(__m256(low)), __m256(high), 1));
#elif defined(__AVX__) && PYLCA_VECTOR_BYTES == 32
  return Vec<T>(_mm256_set_m128(__m128(high), __m128(low)));
#else
  Vec<T> whole{};
  PYLCA_UNROLL
  for (int lane = 0; lane < kLanes<T> / 2; ++lane) {
    whole[lane] = low[lane], whole[kLanes<T> / 2 + lane] = high[lane];
  }
  return whole;
#endif
}

// Converts to one vector of T the one or two vectors of Wide that part(offset) gives.
template <class T, class Part>
PYLCA_INLINE Vec<T> narrow(Part part) {
  if constexpr (sizeof(T) == sizeof(Wide)) {
    return part(0);
  } else {
    const Half<T> low = __builtin_convertvector(part(0), Half<T>);
    return join<T>(low, __builtin_convertvector(part(kLanes<double>), Half<T>));
  }
}

// Rounds the four vectors part(offset) to the nearest integers, which must fit int8, and stores
// them as bytes.
template <class T, class Part>
PYLCA_INLINE void store_bytes(int8_t* to, Part part) {
#if defined(__AVX2__) && PYLCA_VECTOR_BYTES == 32
  if constexpr (sizeof(T) == 4) {
    const auto pair = [=](int at) {
      return _mm256_packs_epi32(_mm256_cvtps_epi32(part(at)), _mm256_cvtps_epi32(part(at + 8)));
    };
    const __m256i order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
    const __m256i mixed = _mm256_packs_epi16(pair(0), pair(16));
    return store(to, Vec<int8_t>(_mm256_permutevar8x32_epi32(mixed, order)));
  }
#endif
  // Adding this constant leaves the nearest integer in the low bits.
  constexpr T kRounder = T(3ull << (Traits<T>::kMantissaBits - 1));
  typename Traits<T>::Bits words[4 * kLanes<T>];
  PYLCA_UNROLL
  for (int at = 0; at < 4 * kLanes<T>; at += kLanes<T>)
    store(words + at, Bits<T>(part(at) + kRounder));
  for (int n = 0; n < 4 * kLanes<T>; ++n) to[n] = int8_t(words[n]);
}

PYLCA_INLINE float abs(float x) { return __builtin_fabsf(x); }
PYLCA_INLINE double abs(double x) { return __builtin_fabs(x); }
PYLCA_INLINE Vec<float> abs(Vec<float> v) { return Vec<float>(Bits<float>(v) & (~0u >> 1)); }
PYLCA_INLINE Vec<double> abs(Vec<double> v) {
  return Vec<double>(Bits<double>(v) & (~uint64_t{0} >> 1));
}

// Flips the sign of `magnitude` where `sign` is negative. For a magnitude ≥ 0 that is copysign.
PYLCA_INLINE Vec<Wide> with_sign(Vec<Wide> magnitude, Vec<Wide> sign) {
  constexpr auto kSignBit = Traits<Wide>::Bits{1} << (8 * sizeof(Wide) - 1);
  return Vec<Wide>(Bits<Wide>(magnitude) ^ (Bits<Wide>(sign) & kSignBit));
}

template <class V>
PYLCA_INLINE V sqrt(V v) {
  PYLCA_UNROLL
  for (int lane = 0; lane < kLanesOf<V>; ++lane) v[lane] = sqrt(v[lane]);
  return v;
}

using pylca::max;
using pylca::min;

// GCC often compiles the generic min and max to a comparison and a blend, so intrinsics are used.
// The AVX-512 forms have a full mask because GCC gives a false warning for the unmasked ones.
#if defined(__AVX512F__) && PYLCA_VECTOR_BYTES == 64
PYLCA_INLINE Vec<float> max(Vec<float> a, Vec<float> b) {
  return _mm512_maskz_max_ps(0xffff, a, b);
}
PYLCA_INLINE Vec<float> min(Vec<float> a, Vec<float> b) {
  return _mm512_maskz_min_ps(0xffff, a, b);
}
PYLCA_INLINE Vec<double> max(Vec<double> a, Vec<double> b) {
  return _mm512_maskz_max_pd(0xff, a, b);
}
PYLCA_INLINE Vec<double> min(Vec<double> a, Vec<double> b) {
  return _mm512_maskz_min_pd(0xff, a, b);
}
#elif defined(__AVX__) && PYLCA_VECTOR_BYTES == 32
PYLCA_INLINE Vec<float> max(Vec<float> a, Vec<float> b) { return _mm256_max_ps(a, b); }
PYLCA_INLINE Vec<float> min(Vec<float> a, Vec<float> b) { return _mm256_min_ps(a, b); }
PYLCA_INLINE Vec<double> max(Vec<double> a, Vec<double> b) { return _mm256_max_pd(a, b); }
PYLCA_INLINE Vec<double> min(Vec<double> a, Vec<double> b) { return _mm256_min_pd(a, b); }
#elif defined(__ARM_FEATURE_MVE) && __ARM_FEATURE_MVE & 2 && PYLCA_VECTOR_BYTES == 16
// On Helium, GCC 12 would even compare lane by lane.
PYLCA_INLINE Vec<float> max(Vec<float> a, Vec<float> b) {
  return vpselq_f32(a, b, vcmpgtq_f32(a, b));
}
PYLCA_INLINE Vec<float> min(Vec<float> a, Vec<float> b) {
  return vpselq_f32(a, b, vcmpgtq_f32(b, a));
}
#endif

template <class V>
PYLCA_INLINE void add_product(V& sum, V a, V b) {
  sum += a * b;
}

// Comparisons for the kernels that exports use. GCC 12 compares Helium's floats lane by lane, and
// if two selections share such a comparison, it may build their predicate from lane 0 alone.
template <class V>
PYLCA_INLINE auto greater(V a, V b) {
  return a > b;
}

template <class V>
PYLCA_INLINE auto at_least(V a, V b) {
  return a >= b;
}

template <class V>
PYLCA_INLINE auto equal(V a, V b) {
  return a == b;
}

#if defined(__ARM_FEATURE_MVE) && __ARM_FEATURE_MVE & 2 && PYLCA_VECTOR_BYTES == 16
PYLCA_INLINE auto lanes_of(mve_pred16_t predicate) {
  return VectorOf<int>::Type(vpselq_s32(vdupq_n_s32(-1), vdupq_n_s32(0), predicate));
}
PYLCA_INLINE auto greater(Vec<float> a, Vec<float> b) { return lanes_of(vcmpgtq_f32(a, b)); }
PYLCA_INLINE auto at_least(Vec<float> a, Vec<float> b) { return lanes_of(vcmpgeq_f32(a, b)); }
PYLCA_INLINE auto equal(Vec<float> a, Vec<float> b) { return lanes_of(vcmpeqq_f32(a, b)); }

// Helium's product and sum in one is fused, which strict ISO modes would not choose.
PYLCA_INLINE void add_product(Vec<float>& sum, Vec<float> a, Vec<float> b) {
  sum = vfmaq_f32(sum, a, b);
}
#endif

// True in the first `count` lanes.
template <class T>
PYLCA_INLINE auto first_lanes(Index count) {
  return greater(splat(T(count)), lane_numbers<T>());
}

// A running sum of vectors. Without a vector unit the compiler keeps a Vec in memory, so firmware
// uses two scalars, which stay in registers.
#if defined(PYLCA_FIRMWARE) && PYLCA_VECTOR_BYTES == 8
template <class T>
struct Accumulator {
  T first = 0, second = 0;

  Accumulator() = default;
  PYLCA_INLINE Accumulator(Vec<T> v) : first(v[0]), second(v[1]) {}
  PYLCA_INLINE operator Vec<T>() const { return Vec<T>{first, second}; }
  PYLCA_INLINE friend void add_product(Accumulator& sum, Vec<T> a, Vec<T> b) {
    sum.first += a[0] * b[0], sum.second += a[1] * b[1];
  }
};
#else
template <class T>
using Accumulator = Vec<T>;
#endif

// Adds to each 32-bit lane the dot product of the two int16 pairs in that lane.
PYLCA_INLINE void add_product(Vec<Pair>& sum, Vec<Pair> a, Vec<Pair> b) {
#if defined(__AVX512BW__) && PYLCA_VECTOR_BYTES == 64
  sum += Vec<Pair>(_mm512_madd_epi16(__m512i(a), __m512i(b)));
#elif defined(__AVX2__) && PYLCA_VECTOR_BYTES == 32
  sum += Vec<Pair>(_mm256_madd_epi16(__m256i(a), __m256i(b)));
#elif defined(__SSE2__) && PYLCA_VECTOR_BYTES == 16
  sum += Vec<Pair>(_mm_madd_epi16(__m128i(a), __m128i(b)));
#else
  using Signed = Vec<int32_t>;
  sum += Vec<Pair>((Signed(a << 16) >> 16) * (Signed(b << 16) >> 16) +
                   (Signed(a) >> 16) * (Signed(b) >> 16));
#endif
}

// Whether that product is faster than float32. NEON has no single instruction for it.
#if defined(__x86_64__)
inline constexpr bool kFastPairs = true;
#else
inline constexpr bool kFastPairs = false;
#endif

// Bit i is set where lane i of a comparison is true.
template <class Comparison>
PYLCA_INLINE unsigned true_lanes(Comparison holds) {
  [[maybe_unused]] constexpr bool kSingle = sizeof(holds[0]) == 4;
#if defined(__AVX512DQ__) && PYLCA_VECTOR_BYTES == 64
  return kSingle ? _mm512_movepi32_mask(__m512i(holds)) : _mm512_movepi64_mask(__m512i(holds));
#elif defined(__AVX__) && PYLCA_VECTOR_BYTES == 32
  return kSingle ? _mm256_movemask_ps(__m256(holds)) : _mm256_movemask_pd(__m256d(holds));
#elif defined(__SSE2__) && PYLCA_VECTOR_BYTES == 16
  return kSingle ? _mm_movemask_ps(__m128(holds)) : _mm_movemask_pd(__m128d(holds));
#elif defined(__aarch64__) && PYLCA_VECTOR_BYTES == 16
  return vaddvq_u32(uint32x4_t(holds) &
                    (kSingle ? uint32x4_t{1, 2, 4, 8} : uint32x4_t{1, 0, 2, 0}));
#elif defined(__ARM_FEATURE_MVE) && PYLCA_VECTOR_BYTES == 16
  // The predicate has a bit for each byte. One multiplication gathers every fourth. GCC 12 can
  // crash on the form of this comparison that takes a scalar.
  const unsigned bytes = vcmpneq_s32(int32x4_t(holds), vdupq_n_s32(0));
  return kSingle ? (bytes & 0x1111) * 0x249 >> 9 & 15 : bytes >> 7 & 3;
#else
  unsigned bits = 0;
  for (int lane = 0; lane < kLanesOf<Comparison>; ++lane) bits |= unsigned(holds[lane] & 1) << lane;
  return bits;
#endif
}

// The same for a comparison of bytes.
template <class Comparison>
PYLCA_INLINE uint64_t true_bytes(Comparison holds) {
#if defined(__AVX512BW__) && PYLCA_VECTOR_BYTES == 64
  return _mm512_movepi8_mask(__m512i(holds));
#elif defined(__AVX2__) && PYLCA_VECTOR_BYTES == 32
  return unsigned(_mm256_movemask_epi8(__m256i(holds)));
#elif defined(__SSE2__) && PYLCA_VECTOR_BYTES == 16
  return unsigned(_mm_movemask_epi8(__m128i(holds)));
#else
  // One multiplication gathers a bit from each byte of a word.
  const Vec<uint64_t> words = Vec<uint64_t>(holds) & 0x0101010101010101;
  uint64_t bits = 0;
  for (int i = 0; i < kLanes<uint64_t>; ++i) bits |= (words[i] * 0x0102040810204080 >> 56) << 8 * i;
  return bits;
#endif
}

// Calls visit(lane) for each set bit, lowest first.
template <class Visit>
PYLCA_INLINE void for_each_bit(uint64_t bits, Visit visit) {
  for (; bits; bits &= bits - 1) visit(__builtin_ctzll(bits));
}

}  // namespace pylca::PYLCA_ISA
