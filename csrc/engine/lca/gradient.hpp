// Runs the gradient kernels on a batch.
#pragma once

#include <stdexcept>

#include "engine/dictionary/patches.hpp"
#include "engine/lca/simulate.hpp"

namespace pylca {

// The sparse codes of a task's signals at each of their steps.
template <class T>
class CodeTape final : public CodeSink<T> {
 public:
  CodeTape(Worker& worker, Index signals) : worker_(worker), rows_(signals) {}

  void put(Index row, Index step, SparseVector<T> code) noexcept override try {
    Row& own = rows_[row];
    own.starts.resize(step + 1);
    own.index.resize(own.starts[step]), own.value.resize(own.starts[step]);
    own.index.insert(own.index.end(), code.index, code.index + code.count);
    own.value.insert(own.value.end(), code.value, code.value + code.count);
    own.starts.push_back(Index(own.index.size()));
  } catch (...) {
    worker_.fail();
  }

  Index steps(Index row) const { return Index(rows_[row].starts.size()) - 1; }

  SparseRows<T> operator[](Index row) const {
    return {rows_[row].starts.data(), rows_[row].index.data(), rows_[row].value.data()};
  }

 private:
  struct Row {
    std::vector<int64_t> starts;
    std::vector<int32_t> index;
    std::vector<T> value;
  };

  Worker& worker_;
  std::vector<Row> rows_;
};

// AdjointTask describes these. The last two have no data if they are not wanted.
template <class T>
struct Gradients {
  Rows<T> states, signals, lam, filters;
};

// Backpropagates through `problem.stop.max_iterations` Euler steps, of which there is at least one.
// Each signal's steps are taken again, and only their sparse codes are kept. `patches` is the
// problem's dictionary.
template <class T>
void simulate_gradients(Job& job, Problem<T> problem, const PatchDictionary<T>& patches,
                        double rate, const SimulateBatch<T>& batch, const Gradients<T>& out) {
  const Dictionary<T>& dictionary = problem.dictionary;
  const Rows<const T> layout = patches.view().filters;
  const Index signals = batch.signals.count, steps = problem.stop.max_iterations--;
  const Index size = out.filters.data ? layout.count * layout.stride : 0;
  const Index group = signals_per_simulation(dictionary, batch), groups = ceil_div(signals, group);
  // Each part of the batch has its own sum for the filters, so threads do not change its rounding.
  const Index parts = std::min(groups, tuning::gradient_parts(size));
  const Buffer<T> sums(parts * size);
  const double work = 3 * double(signals) * simulation_work(dictionary, steps);

  job.run(parts, work, [&](Worker& worker, Index part) {
    T* sum = size ? sums.data() + part * size : nullptr;
    std::fill_n(sum, size, T(0));
    CodeTape<T> tape(worker, group);
    const Buffer<T> states(group * dictionary.atom_count());
    std::vector<Report> reports(group);
    for (Index first = part * group; first < signals && !worker.cancelled();
         first += parts * group) {
      const Index count = std::min(group, signals - first);
      SimulateBatch<T> own = batch.slice(first, count);
      own.history.snapshots = steps, own.history.every = 1, own.history.sink = &tape;
      own.states = {states.data(), count, dictionary.atom_count(), dictionary.atom_count()};
      own.reports = reports.data();
      const RowPenalty<T> penalty(problem.penalty, dictionary.atom_count(), own.penalties);
      simulate_task(worker, problem, {rate, nullptr}, own, penalty);
      for (Index i = 0; i < count && !worker.cancelled(); ++i) {
        if (tape.steps(i) < steps)
          throw std::domain_error("the simulation blew up, so it has no gradient");
        const AdjointTask<T> task{.atoms = patches.view(),
                                  .penalty = penalty.view(),
                                  .signal = own.signals[i],
                                  .codes = tape[i],
                                  .steps = steps,
                                  .rate = T(rate),
                                  .state_gradient = out.states[first + i],
                                  .signal_gradient = out.signals[first + i],
                                  .lam_gradient = out.lam.data ? out.lam[first + i] : nullptr,
                                  .filter_gradient = sum};
        worker.call([&](Workspace workspace) {
          return patches.kernels().euler_adjoint(task, worker.interrupt(), workspace);
        });
      }
    }
  });

  const double each = double(parts + 1) * double(layout.length);
  job.for_rows(out.filters.count, rows_per_task(each), each,
               [&](Worker&, Index first, Index count) {
                 for (Index k = first; k < first + count; ++k) {
                   T* total = sums.data() + k * layout.stride;
                   for (Index part = 1; part < parts; ++part) {
                     for (Index t = 0; t < layout.length; ++t) total[t] += total[part * size + t];
                   }
                   for (Index t = 0; t < out.filters.length; ++t)
                     out.filters[k][t] = total[patches.place_of(t)];
                 }
               });
}

// out[i] = Φ_ΓᵀΦ_Γ values[i], where Γ is the first counts[i] entries of supports[i]. The rest of
// each row of `out` becomes 0.
template <class T>
void support_gram(Job& job, const PatchDictionary<T>& patches, Rows<const int32_t> supports,
                  const int64_t* counts, Rows<const T> values, Rows<T> out) {
  const PatchAtoms<T>& atoms = patches.view();
  const double work = 4 * double(out.length * atoms.filters.length + atoms.window);
  job.for_rows(out.count, rows_per_task(work), work, [&](Worker& worker, Index first, Index count) {
    for (Index i = first; i < first + count; ++i) {
      std::fill(out[i] + counts[i], out[i] + out.length, T(0));
      if (!counts[i]) continue;
      worker.call([&](Workspace workspace) {
        return patches.kernels().support_gram(atoms, {supports[i], values[i], Index(counts[i])},
                                              out[i], workspace);
      });
    }
  });
}

}  // namespace pylca
