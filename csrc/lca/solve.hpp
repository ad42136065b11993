// The certified solver: descend on the Gram matrix, certify, and finish on Φ only if that fails.
#pragma once

#include "lca/certificate.hpp"
#include "lca/coarse_drive.hpp"
#include "lca/codes.hpp"
#include "lca/descent.hpp"

namespace pylca::PYLCA_ISA {

template <class T>
class Solver {
 public:
  Solver(Arena& arena, const SolveTask<T>& task, Pacer& pacer)
      : task_(task),
        pacer_(pacer),
        problem_{task.dictionary, task.penalty, task.tol, nullptr,  0,
                 nullptr,         nullptr,      0,        Rescale()},
        signal_(arena.take<double>(task.signals.length)),
        correlations_(arena.take<T>(task.dictionary.atoms.count)),
        rounded_(arena.take<double>(task.capacity)),
        order_(arena.take<int32_t>(task.capacity)),
        set_(arena, problem_, task.capacity),
        fast_(arena, set_, correlations_),
        exact_(arena, set_, correlations_, pacer),
        certify_(arena, set_, correlations_),
        init_(arena, task.init),
        writer_(arena, task.signals.count, task.capacity) {}

  // `drive` may be off by `drive_error` per unit of an atom's norm, and is overwritten.
  Report solve(const Drives<T>& input, Index row, T* drive, double drive_error) {
    const Index length = task_.signals.length;
    const int exponent = exponent_ = input.exponents[row];
    copy_padded(signal_, input.signals[row], length);
    problem_.signal = signal_;
    problem_.signal_norm = __builtin_sqrt(dot(signal_, signal_, length));
    problem_.narrow_signal = input.signals[row];
    problem_.drive = drive, problem_.drive_error = drive_error;
    problem_.lam_units = Rescale(-exponent - task_.dictionary.exponent);
    from_user_ = Rescale(task_.dictionary.exponent - exponent);
    to_user_ = Rescale(exponent - task_.dictionary.exponent);

    Report report{kInfinity, 1, 0, 0, Outcome::out_of_precision};
    SparseVector<T> code = init_[row];
    if (task_.dictionary.gram.count) {
      // Rounding in the Gram matrix can make the descent cycle; leave iterations for the rest.
      const Index limit = min(task_.max_iterations, 100 + 10 * problem_.rank_bound());
      attempt(fast_, limit, row, code, report);
      // Now and then the error hides an atom that should have entered.
      if (report.outcome == Outcome::out_of_precision && drive_error > 0) {
        dots(every_row(task_.dictionary.atoms), task_.dictionary.atoms.count, input.signals[row],
             length, drive);
        problem_.drive_error = 0;
        attempt(fast_, limit, row, code, report);
      }
    }
    if (report.outcome == Outcome::out_of_precision && !pacer_.stopped()) {
      attempt(exact_, task_.max_iterations, row, code, report);
    }
    report.objective = Rescale(exponent)(Rescale(exponent)(report.objective));
    return report;
  }

  SparseRows<T> codes() const { return writer_.rows(); }

 private:
  // Descends from `code`. Replaces it and the report, unless the result is worse.
  template <class Oracle>
  void attempt(Oracle& oracle, Index limit, Index row, SparseVector<T>& code, Report& report) {
    set_.reset(exponent_ == barrier_exponent_);
    barrier_exponent_ = exponent_;
    bool room = true;
    if (code.count) {
      room = warm_start(oracle, set_, code, from_user_, pacer_);
      if (room) exact_.settle();
    }
    if (!room || !descend(oracle, set_, limit, report.iterations, pacer_)) {
      report.outcome = Outcome::out_of_room;
      return;
    }
    if (!round_codes()) {
      report.outcome = Outcome::overflowed;
      code = writer_.write(row, [](auto) {});
      return;
    }
    const Certificate result = certify_(rounded_);
    if (result.converged || !(result.objective > report.objective)) {
      report = {result.objective, result.gap, result.residual, report.iterations, report.outcome};
      code = write_codes(row);
    }
    if (result.converged) {
      report.outcome = Outcome::converged;
    } else if (report.iterations >= task_.max_iterations) {
      report.outcome = Outcome::out_of_iterations;
    }
  }

  // False if a code does not fit the dtype.
  bool round_codes() {
    const Index count = round_up(set_.size, kLanes<double>);
    for (Index i = 0; i < count; ++i) rounded_[i] = from_user_(double(T(to_user_(set_.values[i]))));
    return all_finite(rounded_, count);
  }

  SparseVector<T> write_codes(Index row) {
    // Counting the smaller atoms sorts without a branch.
    const int32_t* atoms = set_.atoms;
    const Index size = set_.size, count = round_up(size, kLanes<int32_t>);
    fill<int32_t>(set_.atoms + size, count - size, INT32_MAX);
    for (Index slot = 0; slot < size; ++slot) {
      Vec<int32_t> smaller{};
      for (Index i = 0; i < count; i += kLanes<int32_t>) smaller -= load(atoms + i) < atoms[slot];
      order_[sum_lanes(smaller)] = int32_t(slot);
    }
    return writer_.write(row, [&](auto put) {
      for (Index i = 0; i < size; ++i) put(atoms[order_[i]], T(to_user_(rounded_[order_[i]])));
    });
  }

  const SolveTask<T>& task_;
  Pacer& pacer_;
  Lasso<T> problem_;
  int exponent_ = 0, barrier_exponent_ = INT32_MAX;
  Rescale from_user_, to_user_;
  double* signal_;
  T* correlations_;
  double* rounded_;
  int32_t* order_;
  ActiveSet<T> set_;
  GramOracle<T> fast_;
  ExactOracle<T> exact_;
  Certifier<T> certify_;
  CodeReader<T> init_;
  CodeWriter<T> writer_;
};

// Points `codes` into the workspace, unless it is interrupted or a signal runs out of room.
template <class T>
Index solve(const SolveTask<T>& task, SparseRows<T>& codes, Interrupt interrupt,
            Workspace workspace) {
  Arena arena(workspace);
  Pacer pacer(interrupt, double(task.signals.count));
  Drives<T> input(arena, task.dictionary.atoms, task.signals.count);
  const CoarseDriver<T> coarse(arena, task.dictionary, task.signals.count);
  Solver<T> solver(arena, task, pacer);
  if (arena.missing()) return arena.missing();
  codes = {};
  input.normalise(task.signals);
  const bool rough = coarse.compute(input, task.penalty.lam);
  if (!rough) input.correlate(task.dictionary.atoms);
  for (Index row = 0; row < task.signals.count; ++row) {
    T* drive = input.drives[rough ? 0 : row];
    if (rough) coarse.write(row, drive);
    task.reports[row] = solver.solve(input, row, drive, rough ? coarse.error(row) : 0);
    if (task.reports[row].outcome == Outcome::out_of_room || pacer.stopped()) return 0;
    pacer.advance(1);
  }
  codes = solver.codes();
  return 0;
}

}  // namespace pylca::PYLCA_ISA
