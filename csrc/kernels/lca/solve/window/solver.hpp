// The lasso on one window of a long signal, by a working-set method. Each round
//
//   1. computes Φᵀr by FFT, and adds the peaks of its violations to the active atoms, and
//   2. solves overlapping blocks of that set exactly (convolution/block_descent.hpp).
//
// Entries outside the recording are hidden. The products of atoms that cover such entries depend on
// more than their offset, so the blocks at either end compute them, and all others look them up.
#pragma once

#include "kernels/core/tuning/solve.hpp"
#include "kernels/dictionary/fourier/partitioned.hpp"
#include "kernels/lca/solve/convolution/block_descent.hpp"
#include "kernels/lca/solve/window/selection.hpp"

namespace pylca::PYLCA_ISA {

class WindowSolver {
 public:
  WindowSolver(Arena& arena, const WindowModel& model, WindowTask& task, Interrupt interrupt)
      : model_(model),
        geometry_(model.convolution->geometry),
        task_(task),
        interrupt_(interrupt),
        poller_(interrupt, 1),
        correlate_(arena, *model.convolution, model.partitioned),
        selector_(arena, model, task),
        lam_(arena.take<double>(geometry_.filters)),
        ridge_(arena.take<double>(geometry_.filters)),
        seen_(arena.take<float>(geometry_.length())),
        slots_(arena.take<int32_t>(model.capacity)),
        spare_(arena.take<Coordinate>(model.capacity)),
        cache_{arena.take<double>(geometry_.length()), model.products},
        lasso_{.convolution = model.convolution,
               .seen = nullptr,
               .lam = lam_,
               .squares = model.squares,
               .ridge = ridge_,
               .nonneg = model.nonneg,
               .set = arena.take<Coordinate>(model.capacity),
               .starts = nullptr,
               .residual = arena.take<double>(geometry_.length()),
               .narrow_residual = arena.take<float>(geometry_.length())},
        before_blocks_(arena) {
    // This only counts the room that the largest block needs.
    LocalTask largest{slots_, min(model.capacity, tuning::kMostBlockAtoms), 0};
    [[maybe_unused]] const BlockSolver<float> counted(arena, lasso_, cache_, largest);
  }

  void run() {
    start();
    double objective = measure(), gain = 0, violation = select();
    Index block_atoms = tuning::kWindowBlockAtoms;
    const bool is_last = task_.settled == task_.last;
    const double visits = double(geometry_.positions()) / double(max<Index>(task_.settled, 1));
    const double tolerance =
        is_last ? tuning::kLastWindowTolerance : tuning::window_tolerance(visits);
    for (Index round = 0; count_ && round < task_.max_rounds && !poller_.stopped(); ++round) {
      descend(block_atoms, round % 2);
      const double before = objective, earlier_gain = gain;
      objective = measure(), gain = before - objective, violation = select();
      // The gains still to come are taken as a geometric series (Aitken's extrapolation).
      const double rate =
          round ? clamp(gain / earlier_gain, tuning::kSlowRate, tuning::kHighestRate) : 0.5;
      if (gain * rate / (1 - rate) <= tolerance * objective &&
          violation <= tuning::kMostFinalViolation)
        break;
      if (rate > tuning::kSlowRate && round >= tuning::kRoundsBeforeLargerBlocks)
        block_atoms = min(block_atoms * 3 / 2, tuning::kMostBlockAtoms);
    }
    task_.converged = !count_ || (violation <= tuning::kMostFinalViolation &&
                                  gain <= tuning::kMostLastGain * objective);
    finish();
  }

 private:
  // The signal and the codes are divided by a power of two that brings their largest entry near 1.
  void start() {
    const int32_t filters = int32_t(geometry_.filters);
    exponent_ = exponent_of(max(largest_magnitude(task_.signal, geometry_.length()),
                                largest_magnitude(task_.values, task_.count)));
    const Rescale from_user(-exponent_);
    for (Index k = 0; k < filters; ++k) lam_[k] = stored_lam(from_user(model_.lam[k]));
    selector_.prepare(lam_);
    clear(ridge_, filters), clear(cache_.zeros, geometry_.length());
    for (Index slot = 0; slot < model_.capacity; ++slot) slots_[slot] = int32_t(slot);
    for (count_ = 0; count_ < task_.count; ++count_) {
      const int32_t atom = task_.atoms[count_];
      lasso_.set[count_] = {atom / filters, atom % filters, from_user(task_.values[count_]),
                            model_.squares[atom % filters]};
    }
    const Index length = geometry_.length();
    clear(lasso_.residual, length), clear(seen_, length);
    for (Index row = 0; row < length; row += geometry_.axes[2].extent) {
      for (Index k = row + task_.seen_from; k < row + task_.seen_to; ++k)
        seen_[k] = 1, lasso_.residual[k] = from_user(task_.signal[k]);
    }
    lasso_.seen = seen_;
    subtract_slots(lasso_, slots_, count_);
  }

  // Whether the atoms in these slots cover a hidden entry.
  bool covers_hidden(Index first, Index last) const {
    const Axis& axis = geometry_.axes[2];
    return lasso_.set[first].position * axis.stride < task_.seen_from ||
           lasso_.set[last].position * axis.stride + axis.size > task_.seen_to;
  }

  double measure() const {
    double objective = dot(lasso_.residual, lasso_.residual, geometry_.length()) / 2;
    for (Index i = 0; i < count_; ++i)
      objective += lam_[lasso_.set[i].filter] * abs(lasso_.set[i].value);
    return objective;
  }

  // Replaces the working set. Returns the largest violation of an atom that is about to be final.
  double select() {
    copy_padded(lasso_.narrow_residual, lasso_.residual, geometry_.length());
    Coordinate* const set = lasso_.set;
    count_ = selector_.select(correlate_(lasso_.narrow_residual), set, count_, spare_);
    lasso_.set = spare_, spare_ = set;
    return selector_.violation();
  }

  // One pass over blocks that overlap by a third. It starts with the newest atoms, which are the
  // furthest from their optimum, so that the older ones need not make up for them. `shifted` moves
  // the boundaries by half a step.
  void descend(Index block_atoms, bool shifted) {
    const Index size = ceil_div(count_, ceil_div(count_, block_atoms)),
                step = ceil_div(2 * size, 3);
    for (Index end = count_ + (shifted && size < count_ ? step / 2 : 0);; end -= step) {
      const Index first = max<Index>(end - size, 0);
      LocalTask block{slots_ + first, min(end, count_) - first, tuning::kWindowGoal};
      lasso_.seen = covers_hidden(first, first + block.count - 1) ? seen_ : nullptr;
      solve_block(lasso_, cache_, block, interrupt_, before_blocks_.rest());
      if (!first || poller_.add_work(16 * size * size)) return;
    }
  }

  void finish() {
    const Rescale to_user(exponent_);
    task_.count = 0;
    for (Index i = 0; i < count_; ++i) {
      const Coordinate& own = lasso_.set[i];
      if (own.value == 0) continue;
      task_.atoms[task_.count] = int32_t(lasso_.atom(own));
      task_.values[task_.count++] = to_user(own.value);
    }
  }

  const WindowModel& model_;
  const Geometry& geometry_;
  WindowTask& task_;
  const Interrupt interrupt_;
  CancelPoller poller_;
  const PartitionedCorrelator<float> correlate_;
  PeakSelector selector_;
  double *lam_, *ridge_;
  float* seen_;        // 1 for each entry, or 0 if it is hidden
  int32_t* slots_;     // 0, 1, 2, ...
  Coordinate* spare_;  // for the next working set
  const GramCache cache_;
  ConvolvedLasso<float> lasso_;
  const Arena before_blocks_;  // each block takes its arrays from the rest of this
  Index count_ = 0;            // of the working set
  int exponent_ = 0;
};

// Entry point.
inline Index solve_window(const WindowModel& model, WindowTask& task, Interrupt interrupt,
                          Workspace workspace) {
  Arena arena(workspace);
  WindowSolver solver(arena, model, task, interrupt);
  if (arena.missing()) return arena.missing();
  solver.run();
  return 0;
}

}  // namespace pylca::PYLCA_ISA
