// The thresholds by which the planner of `simulate` chooses a method. docs/algorithms.md describes
// the methods.
#pragma once

#include "kernels/simd/base.hpp"

namespace pylca::tuning {

// ---- Unscreened steps. N is the number of atoms, and M their length. ----

// Each signal has about a dozen arrays of N entries. Above the first number of atoms, a batch is
// cut into at least kLeastLargeTasks tasks, even if their panels are then not full. Above the
// second, a task takes one signal, as the arrays of a panel would take over 100 MB in float32.
inline constexpr Index kMaxFullPanelAtoms = 1 << 14, kMaxPanelAtoms = 1 << 17, kLeastLargeTasks = 4;
// A network of at most this many SIMD vectors of neurons always takes dense steps. Listing its
// active neurons would cost more than the arithmetic that the list saves.
inline constexpr Index kTinyNetworkVectors = 3;
// The cost of listing one active neuron, in multiply-adds. Dense steps are taken once the listed
// product, with this overhead, costs more than the full one.
inline constexpr Index kListingCost = 32;
// The dense steps in a row before the activity is counted again, which costs one pass over the
// neurons. A tiny network never changes method, so it stops only to let a caller interrupt.
inline constexpr Index kDenseRun = 16, kTinyDenseRun = 256;
// Atoms with more entries in all do not stay in the L2 cache. Dense steps are then taken at any
// activity, as they read the atoms once and not twice.
inline constexpr Index kEntriesReadOnce = 1 << 17;
// A block of atoms is made smaller if it has more entries than this, to stay in the L2 cache.
inline constexpr Index kDenseBlockEntries = 1 << 15;
// A thread's part of a dense step has the work of at least this many dense atoms, since its sums
// must be cleared and added to the others'. It also has at least this many multiply-adds.
inline constexpr Index kDensePartRows = 192, kDensePartWork = 1 << 19, kMostDenseParts = 16;
// An entry of a sparse atom takes about as long as this many of a dense one.
inline constexpr Index kSparseEntryCost = 16;

// ---- All screenings ----

// A screened run begins and ends with passes over all neurons, which about this many steps repay.
// After a shorter run the next attempt is postponed.
inline constexpr Index kScreeningPayback = 8;
// The postponement is kRetryDelay + step / kRetryDivisor, up to kMaxRetryDelay. It grows with the
// step, so that failed attempts cost a falling share of the simulation.
inline constexpr Index kRetryDelay = 4, kRetryDivisor = 8, kMaxRetryDelay = 256;

// ---- Gram screening ----

// It is tried from this many atoms. The live set is rounded up to two SIMD vectors, so a smaller
// network has too few neurons to leave out.
inline constexpr Index kGramScreeningMinAtoms = 64;
// It is tried only if this many steps remain before the next recorded state: twice the payback.
inline constexpr Index kGramScreeningMinSteps = 2 * kScreeningPayback;
// The live set holds at most N/2 neurons and at most this many, as its Gram matrix is copied.
inline constexpr Index kGramScreeningMaxLive = 2048;
// Besides the neurons that must be live, max(active / 4, N / 64) more are kept live. Each makes a
// step dearer, but widens the margin of the others and so lengthens the run.
inline constexpr Index kSpareLivePerActive = 4, kSpareLivePerAtom = 64;

// ---- Gram-free screening, and the tiled steps of a convolution ----

// They are tried only if this many steps remain, since ending a run costs a product with Φᵀ.
inline constexpr Index kScreeningMinSteps = 4;
// Gram-free screening needs this many atoms, with this many entries each. Checking its bound is a
// pass over all neurons, which must be far cheaper than a product with Φᵀ.
inline constexpr Index kGramFreeMinAtoms = 512, kGramFreeMinAtomNnz = 8;
// Its live set holds at most N over this, since it reads atoms one by one and not in tiles. A run
// starts only if the set would be under half full.
inline constexpr Index kGramFreeLiveDivisor = 4;
// It extends its subspace, at the cost of a product with Φᵀ, once the steps wasted on inactive
// live neurons exceed N over this.
inline constexpr Index kWastedStepsDivisor = 8;
// It also extends the subspace if a check would make more than max(live / 2, N / 256) neurons live.
inline constexpr Index kJoiningPerLive = 2, kJoiningPerAtom = 256;
// The most vectors in that subspace. A check costs one multiply-add per neuron for each of them.
inline constexpr Index kSubspaceMaxRank = 16;
// A neuron becomes live within this share of its threshold, so that most steps need no check. It is
// screened again only beyond the second share, so that it does not switch back and forth.
inline constexpr double kGramFreeJoinShare = 0.03, kGramFreeLeaveShare = 0.15;

// ---- A convolution's steps and their screening ----

// A tiled step costs one product, and less than another, as its synthesis skips the zeros.
inline constexpr double kProductsPerTiledStep = 1.5;
// Live groups are considered for screening once in this many steps.
inline constexpr Index kReviewInterval = 4;
// A live group is screened if its margin is this many times its drift in one step. It then needs a
// check, which costs as much as a step, at most once in that many steps.
inline constexpr float kDriftsToScreen = 2;

// Whether skipping `screened` groups saves more than the bounds cost, in SIMD multiply-adds. A
// group has `vectors` SIMD vectors of neurons, and the signal has `length` entries.
PYLCA_INLINE constexpr bool group_screening_pays(Index screened, Index groups, Index vectors,
                                                 Index taps, Index length) {
  return screened * vectors * (taps + 16) > 48 * groups + 6 * length;
}

// ---- Activations other than the soft threshold, in streams too ----

// While at most N over this neurons are active, only those outside the dead zone are evaluated.
// Gathering a neuron costs about as much as evaluating a whole SIMD vector in place.
inline constexpr Index kSparseActivationDivisor = 8;

// ---- Gradients ----

// The parts of a batch that each sum their own gradient of Φ, which has this many entries. More
// parts keep more threads busy, but take memory and must be added up.
PYLCA_INLINE constexpr Index gradient_parts(Index entries) {
  return clamp<Index>((1 << 21) / (entries + 1), 4, 64);
}

}  // namespace pylca::tuning
