// Takes a group of signals through the general solver.
#pragma once

#include "lca/relax/relaxer.hpp"
#include "lca/subset.hpp"

namespace pylca::PYLCA_ISA {

// Points `codes` into the workspace, unless it is interrupted or a signal runs out of room.
template <class T, class Rule>
Index relax(const SolveTask<T>& task, SparseRows<T>& codes, Interrupt interrupt,
            Workspace workspace) {
  Arena arena(workspace);
  Pacer pacer(interrupt, double(task.signals.count));
  Drives<T> input(arena, task.dictionary, task.signals.count);
  SubsetSolver<T> subset(arena, task, pacer);
  const CodeReader<T> init(arena, task.init);
  CodeWriter<T> writer(arena, task.signals.count, task.capacity);
  Relaxer<T, Rule> relaxer(arena, task, pacer);
  if (arena.missing()) return arena.missing();
  codes = {};
  input.compute(task.signals);
  for (Index row = 0; row < task.signals.count; ++row) {
    Report report{0, 0, 0, 0, Outcome::out_of_iterations};
    SparseVector<T> start = init[row];
    if (subset.suits(task) && !start.count) {
      report = subset.solve(input, row, writer);
      start = writer.rows()[row];
    }
    if (report.outcome != Outcome::converged) {
      report = relaxer.solve(input.signals[row], input.drives[row], input.exponents[row], start,
                             report.iterations, writer, row);
    }
    task.reports[row] = report;
    if (report.outcome == Outcome::out_of_room || pacer.stopped()) return 0;
    pacer.advance(1);
  }
  codes = writer.rows();
  return 0;
}

}  // namespace pylca::PYLCA_ISA
