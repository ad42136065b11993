// What the stream kernels take and return. A model is constant, so it can live in flash.
#pragma once

#include "kernels/activation/types.hpp"
#include "kernels/core/views.hpp"

namespace pylca {

// The outcome of a push. Unless it is `done`, neither the stream's memory nor the codes have
// changed.
enum class Pushed { done, not_finite, diverged, not_a_number, interrupted, busy };

// A frame has diverged if its objective exceeds 2^13 times the objective of a zero code, as in a
// simulation.
inline constexpr int kBlowUpBits = 13;

// The row of a schedule of λ for this step. A schedule has a row for each step while λ falls, and
// then one for all later steps. A row has either one entry for all neurons, or one entry for each
// neuron and zero padding.
template <class T>
PYLCA_INLINE const T* at_step(Rows<const T> schedule, Index step) {
  return schedule[step < schedule.count ? step : schedule.count - 1];
}

// Where the caller has an entry of a frame or of the codes. The kernels have all the real parts
// first, and the caller has complex numbers as pairs.
PYLCA_INLINE Index interleaved(Index entry, Index count, bool is_complex) {
  if (kFirmware || !is_complex) return entry;
  return 2 * entry < count ? 2 * entry : 2 * entry - count + 1;
}

template <class T>
struct StreamModel {
  Rows<const T> atoms, gram;     // as in DictionaryView
  Rows<const T> lam, threshold;  // schedules, in the states' units
  Index steps;
  T rate, coupling;           // as in Stepper
  T longest;                  // the largest norm of a stored atom
  int signal_exponent;        // atoms · (2^signal_exponent · frame) is in the states' units
  int exponent;               // states are in units of this power of two
  bool warm;                  // if false, each frame starts from u = 0
  bool may_blow_up;           // false if dt/τ is known to be safe
  Penalty penalty;            // its arrays of weights are not read; the schedules replace them
  const T* ridges = nullptr;  // the penalty's, in T and zero-padded
  bool is_complex = false;    // as in DictionaryView, but frames and codes are interleaved

  // A stream's memory holds, without padding: the states, their compensation terms, the last scaled
  // frame, and a bound on the earlier drives that still affect the states. All zeros is a stream at
  // rest.
  PYLCA_INLINE Index memory_length() const { return 2 * atoms.count + atoms.length + 1; }
};

// A fixed-point factor, mantissa / 2^shift. Products are rounded to nearest, with ties upwards. The
// mantissa is at most 2^16.
struct Gain {
  int32_t mantissa, shift;
};

// The overflow contract. Weights, frames and codes have 16 bits, and M and N are at most 2^15, so a
// sum of products is within 2^45. States saturate at kStateLimit, codes and frames at kCodeLimit,
// and Φa at kFitLimit. Every saturation is counted. So a product with a Gain is within 2^61, a
// state plus the three terms of its increment is within 2^63, and no input makes anything wrap
// around. States have 32 or 64 bits. A leak is no larger than its state, so it fits the same type.
template <class State>
inline constexpr int64_t kStateLimit = (int64_t{1} << (sizeof(State) == 4 ? 31 : 44)) - 1;
inline constexpr int32_t kCodeLimit = (1 << 15) - 1, kFitLimit = (1 << 23) - 1;
inline constexpr int kFitBits = 6;

// No table needs padding. pylca/_stream/quantize_euler.py chooses the scales.
struct FixedModel {
  Rows<const int16_t> atoms, gram;  // `gram` may have no rows
  Rows<const int64_t> lam;          // a schedule, in the states' units and type's range
  // Null, or for each atom the number of bits, at most 30, by which it is scaled up in `atoms` and
  // `gram`. Its code is scaled down by as many bits, so that Φa stays the same.
  const int16_t* shifts;
  Index steps;
  Gain drive, leak, inhibition;  // convert the three terms of an increment to the states' units
  Gain fit;                      // converts Φa to 24 bits, with kFitBits below a frame's unit
  // A state that exceeds λ by e has the output slope · e + clamp(relief · (e − knee · λ), 0, λ).
  Gain slope, relief;
  int knee;
  int code_shift;                     // bits from a state's unit to an unscaled atom's code unit
  int output_shift;                   // bits from a state's unit to the coarsest returned unit
  int frame_exponent, code_exponent;  // log2 of a frame's unit, and of that coarsest unit
  bool nonneg, warm, may_blow_up;
  bool wide_states;  // whether a state is an int64_t, and not an int32_t
};

// All zeros is a stream at rest.
struct FixedMemory {
  void* states;
  int64_t* saturations;  // one count
  int16_t* frame;        // the last frame
};

// Lays out the three parts one after another, in N + 1 + ⌈M/4⌉ words.
PYLCA_INLINE FixedMemory fixed_memory_at(int64_t* words, Index atoms) {
  return {words, words + atoms, reinterpret_cast<int16_t*>(words + atoms + 1)};
}

}  // namespace pylca
