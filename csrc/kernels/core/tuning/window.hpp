// The thresholds with which a convolution's stream codes each window. docs/audio.md describes the
// method. "Speech" is the job of bench/test_audio.py, and an "excess" is that of the stream's
// objective over the minimum for the whole recording.
#pragma once

#include "kernels/simd/base.hpp"

namespace pylca::tuning {

// The most taps in a part of a filter. Its transform then takes 32 KiB with the widest vectors.
inline constexpr Index kLongestPart = 128;
// The most products of two filters that a stream keeps: 128 MiB.
inline constexpr double kMostWindowProducts = 0x1p24;

// The order of the model that predicts the samples to come. With 64, the excess was no smaller.
inline constexpr Index kPredictionOrder = 32;
// The model takes this share of the signal's energy for noise, so that it does not fit rounding.
inline constexpr double kPredictionNoise = 1e-9;
// As shares of the signal's peak: a louder sample ends the prediction, and a fainter one is 0.
inline constexpr double kLoudestPrediction = 2, kFaintestPrediction = 0x1p-40;

// A peak enters the working set above this share of its λ. With 1.05, the excess on speech was four
// times as large.
inline constexpr double kPeakShare = 0.99;

// The atoms of a block at first. On speech, 64 to 128 were about equally fast, and 64 doubled the
// excess.
inline constexpr Index kWindowBlockAtoms = 112;
// The violation to which a block is solved. With 0.05, the excess on speech more than doubled.
inline constexpr double kWindowGoal = 0.01;
// After so many rounds, each slow one makes the blocks half as large again. Without that, speech at
// a hundredth of its usual λ ended with an excess of 58%, and with it under 1%.
inline constexpr Index kRoundsBeforeLargerBlocks = 6;

// A round's rate is its gain over the gain of the round before. Above this rate a round is slow.
// The gain of the first round hides how slow the later ones will be, so no lower rate is believed.
inline constexpr double kSlowRate = 0.3, kHighestRate = 0.9;
// A window is done once the gain still to come is this share of its objective. It is looser if each
// atom is visited by several windows, which on speech saves a fifth of the time of the worst
// blocks.
PYLCA_INLINE double window_tolerance(double visits) {
  return 0.004 * __builtin_sqrt(visits < 4 ? visits : 4);
}
// Also, no atom that is about to be final may exceed its λ by more than this share.
inline constexpr double kMostFinalViolation = 0.25;
// No later window improves the codes of the last one.
inline constexpr double kLastWindowTolerance = 0.0004;
// A window that runs out of rounds counts as converged if its last gain was at most this share. The
// newest atoms, which fit predicted samples, can keep gaining for long without affecting the final
// ones.
inline constexpr double kMostLastGain = 0.02;

}  // namespace pylca::tuning
