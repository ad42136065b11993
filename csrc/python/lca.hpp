// Binds the engine's LCA calls as methods of a dictionary. pylca/_native.pyi has their signatures.
#pragma once

#include <optional>

#include "engine/lca/basis_pursuit.hpp"
#include "engine/lca/path.hpp"
#include "engine/lca/penalty.hpp"
#include "engine/lca/simulate.hpp"
#include "python/arrays.hpp"
#include "python/observer.hpp"

namespace pylca {

inline py::tuple solve_defaults(bool is_float32, Index length, Index atoms) {
  const StopRule stop = is_float32 ? default_stop_rule<float>(length, atoms)
                                   : default_stop_rule<double>(length, atoms);
  return py::make_tuple(stop.tol, stop.max_iterations);
}

template <class T>
struct LcaBinding {
  using Self = Dictionary<T>;

  // `codes` is None, a dense array, or a tuple of CSR arrays.
  static CodeRows<T> codes_of(const Self& self, py::handle codes, Index count) {
    if (codes.is_none()) return {};
    if (!py::isinstance<py::tuple>(codes)) return {rows_of<T>(codes, count, self.atom_count()), {}};
    return {{}, sparse_rows_of<T>(py::reinterpret_borrow<py::tuple>(codes), count)};
  }

  static Rows<const bool> mask_of(py::handle mask, Rows<const T> signals) {
    return mask.is_none() ? Rows<const bool>{} : rows_of<bool>(mask, signals.count, signals.length);
  }

  static Rows<const T> signals_of(const Self& self, py::handle signals) {
    return rows_of<T>(signals, -1, self.signal_length());
  }

  static const Penalty& penalty_of(const Self& self, const OwnedPenalty& penalty) {
    require(penalty.size() == self.atom_count());
    return penalty.view();
  }

  // `given` is None, or (lam, shares, excluded ranges, excluded atoms), of which any may be None.
  static PenaltyRows penalties_of(const Self& self, py::handle given, Index count) {
    PenaltyRows rows{};
    if (given.is_none()) return rows;
    const auto parts = given.cast<py::tuple>();
    if (!parts[1].is_none()) rows.shares = vector_of<double>(parts[1], self.atom_count());
    if (!parts[0].is_none())
      rows.lam = rows_of<double>(parts[0], count, rows.shares ? 1 : self.atom_count());
    if (parts[2].is_none()) return rows;
    rows.excluded_ranges = rows_of<int64_t>(parts[2], count, 2);
    rows.excluded = vector_of<int32_t>(parts[3], Index(py::len(parts[3])));
    return rows;
  }

  // Calls driver(job, reports, starts), which returns a SparseResult. Returns the codes' CSR
  // arrays, the reports, the number of signals that did not converge, and `extra`.
  template <class Drive>
  static py::tuple outcome_of(Call& call, Index count, py::handle extra, Drive driver) {
    py::array_t<Report> reports(count);
    py::array_t<int64_t> starts(count + 1);
    Report* report = reports.mutable_data();
    int64_t* start = starts.mutable_data();
    std::optional<SparseResult<T>> result;
    Index entries = 0, unconverged = 0;
    call.run([&](Job& job) {
      result.emplace(driver(job, report, start));
      entries = result->finish();
      for (Index i = 0; i < count; ++i) unconverged += report[i].outcome != Outcome::converged;
    });
    py::array_t<int32_t> index(entries);
    py::array_t<T> value(entries);
    result->move_to(index.mutable_data(), value.mutable_data());
    return py::make_tuple(py::make_tuple(starts, index, value), reports, unconverged, extra);
  }

  // Checks a batch, and calls solver(job, problem, batch, kept, starts), as solve() of solve.hpp.
  template <class Solver>
  static py::tuple solve_with(const Self& self, py::handle signals, py::handle mask,
                              const OwnedPenalty& penalty, py::handle penalties, py::handle init,
                              double tol, Index max_iterations, py::handle callback,
                              const py::tuple& run, Solver solver) {
    const Rows<const T> rows = signals_of(self, signals);
    Call call(run);
    SolveObserver observer(call, callback, rows.count == 1);
    const Problem<T> problem{
        self, penalty_of(self, penalty), {tol, max_iterations, observer.if_needed()}};
    SolveBatch<T> batch{rows, mask_of(mask, rows), codes_of(self, init, rows.count), nullptr,
                        penalties_of(self, penalties, rows.count)};
    const NewRows<T> kept(rows.count, rows.length);
    return outcome_of(
        call, rows.count, kept.array, [&](Job& job, Report* reports, int64_t* starts) {
          require_finite(job, self.kernels(), rows, "Y");
          require_finite(job, self.kernels(), batch.init.dense, "init");
          batch.reports = reports;
          SparseResult<T> result = solver(job, problem, batch, kept.rows.data, starts);
          observer.rethrow();
          for (Index i = 0; observer.has_stopped() && i < rows.count; ++i) {
            if (reports[i].outcome != Outcome::converged &&
                reports[i].outcome < Outcome::overflowed)
              reports[i].outcome = Outcome::stopped;
          }
          return result;
        });
  }

  static py::tuple solve(const Self& self, py::handle signals, py::handle mask,
                         const OwnedPenalty& penalty, py::handle penalties, py::handle init,
                         double tol, Index max_iterations, py::handle callback,
                         const py::tuple& run) {
    return solve_with(self, signals, mask, penalty, penalties, init, tol, max_iterations, callback,
                      run,
                      [&](Job& job, const Problem<T>& problem, const SolveBatch<T>& batch, T* kept,
                          int64_t* starts) {
                        const bool alike = !batch.mask.data && !batch.penalties.vary();
                        return ReducingSolver<T>(job, self, batch.signals, alike)
                            .solve(job, problem, batch, kept, starts);
                      });
  }

  // Returns the tuple of solve(), and each signal's λ.
  static py::tuple solve_within(const Self& self, py::handle signals, py::handle mask,
                                const OwnedPenalty& penalty, py::handle penalties, py::handle init,
                                py::handle errors, double tol, Index max_iterations,
                                py::handle callback, const py::tuple& run) {
    const Index count = signals_of(self, signals).count;
    const double* bounds = vector_of<double>(errors, count);
    py::array_t<double> lams(count);
    double* found = lams.mutable_data();
    const py::tuple solution = solve_with(
        self, signals, mask, penalty, penalties, init, tol, max_iterations, callback, run,
        [&](Job& job, const Problem<T>& problem, const SolveBatch<T>& batch, T* kept,
            int64_t* starts) {
          return solve_within_errors(job, problem, batch, bounds, found, kept, starts);
        });
    return py::make_tuple(solution, lams);
  }

  static py::tuple path(const Self& self, py::handle signal, py::handle mask,
                        const py::list& penalties, double tol, Index max_iterations,
                        const py::tuple& run) {
    const Rows<const T> row = rows_of<T>(signal, 1, self.signal_length());
    const Rows<const bool> observed = mask_of(mask, row);
    std::vector<Problem<T>> problems;
    for (const py::handle own : penalties)
      problems.push_back(
          {self, penalty_of(self, own.cast<OwnedPenalty&>()), {tol, max_iterations}});
    require(!problems.empty());
    Call call(run);
    return outcome_of(call, Index(problems.size()), signal,
                      [&](Job& job, Report* reports, int64_t* starts) {
                        require_finite(job, self.kernels(), row, "Y");
                        return solve_path<T>(job, problems, {row, observed, {}, reports}, starts);
                      });
  }

  static History<T> history_of(const Self& self, const py::dict& arrays, py::handle neurons,
                               Index steps, Index every, Index signals) {
    History<T> history{};
    if (arrays.empty()) return history;
    history.snapshots = steps / every + 1, history.every = every, history.signals = signals;
    history.neuron_count = neurons.is_none() ? self.atom_count() : Index(py::len(neurons));
    if (!neurons.is_none()) history.neurons = vector_of<int64_t>(neurons, history.neuron_count);
    const auto find = [&]<class Value>(const char* name, Value*& data, Index width) {
      if (!arrays.contains(name)) return;
      py::array array = checked_array<Value>(arrays[name], width < 0 ? 2 : 3);
      require((array.flags() & py::array::c_style) &&
              array.size() == history.snapshots * signals * (width < 0 ? 1 : width));
      data = static_cast<Value*>(array.mutable_data());
    };
    const Index each = history.neuron_count, scalar = -1;
    find("states", history.states, each), find("codes", history.codes, each);
    find("objective", history.objective, scalar), find("error", history.error, scalar);
    find("residual", history.residual, scalar), find("active", history.active, scalar);
    find("supports", history.supports, ceil_div(self.atom_count(), 64));
    return history;
  }

  static py::tuple simulate(const Self& self, py::handle signals, py::handle mask,
                            const OwnedPenalty& penalty, py::handle penalties, py::handle lam_start,
                            py::handle start, Index steps, double rate, py::handle tol,
                            const py::dict& history, py::handle neurons, Index every,
                            const py::tuple& run) {
    const Rows<const T> rows = signals_of(self, signals);
    const Index atoms = self.atom_count();
    const NewRows<T> states(rows.count, atoms);
    const StopRule stop{tol.is_none() ? -1 : tol.cast<double>(), steps};
    const Problem<T> problem{self, penalty_of(self, penalty), stop};
    const Dynamics dynamics{rate,
                            lam_start.is_none() ? nullptr : vector_of<double>(lam_start, atoms)};
    SimulateBatch<T> batch{
        .signals = rows,
        .mask = mask_of(mask, rows),
        .start = start.is_none() ? Rows<const T>{} : rows_of<T>(start, rows.count, atoms),
        .history = history_of(self, history, neurons, steps, every, rows.count),
        .states = states.rows,
        .reports = nullptr,
        .penalties = penalties_of(self, penalties, rows.count)};
    Call call(run);
    return outcome_of(call, rows.count, states.array,
                      [&](Job& job, Report* reports, int64_t* starts) {
                        require_finite(job, self.kernels(), rows, "Y");
                        require_finite(job, self.kernels(), batch.start, "u0");
                        batch.reports = reports;
                        return pylca::simulate(job, problem, dynamics, batch, starts);
                      });
  }

  static py::array lam_max(const Self& self, py::handle signals, const OwnedPenalty& penalty,
                           const py::tuple& run) {
    const Rows<const T> rows = signals_of(self, signals);
    const Penalty& view = penalty_of(self, penalty);
    py::array_t<double> values(rows.count);
    double* out = values.mutable_data();
    Call(run).run([&](Job& job) {
      require_finite(job, self.kernels(), rows, "Y");
      pylca::lam_max(job, self, view, rows, out);
    });
    return values;
  }

  static py::array objective(const Self& self, py::handle signals, py::handle codes,
                             const OwnedPenalty& penalty, const py::tuple& run) {
    const Rows<const T> rows = signals_of(self, signals);
    const CodeRows<T> given = codes_of(self, codes, rows.count);
    const Penalty& view = penalty_of(self, penalty);
    py::array_t<double> values(rows.count);
    double* out = values.mutable_data();
    Call(run).run([&](Job& job) {
      require_finite(job, self.kernels(), rows, "Y");
      require_finite(job, self.kernels(), given.dense, "codes");
      pylca::objective(job, self, view, rows, given, out);
    });
    return values;
  }

  static py::array drive(const Self& self, py::handle signals, const py::tuple& run) {
    const Rows<const T> rows = signals_of(self, signals);
    const NewRows<double> drives(rows.count, self.atom_count());
    Call(run).run([&](Job& job) { pylca::drive(job, self, rows, drives.rows); });
    return drives.array;
  }

  static py::array reconstruct(const Self& self, py::handle codes, Index count,
                               const py::tuple& run) {
    const CodeRows<T> given = codes_of(self, codes, count);
    const NewRows<T> signals(count, self.signal_length());
    Call(run).run([&](Job& job) {
      require_finite(job, self.kernels(), given.dense, "codes");
      pylca::reconstruct(job, self, given, signals.rows);
    });
    return signals.array;
  }

  static py::array fixed_point_states(const Self& self, py::handle signals, py::handle mask,
                                      py::handle codes, const OwnedPenalty& penalty,
                                      py::handle penalties, const py::tuple& run) {
    const Rows<const T> rows = signals_of(self, signals);
    const CodeRows<T> given = codes_of(self, codes, rows.count);
    const Penalty& view = penalty_of(self, penalty);
    const Rows<const bool> observed = mask_of(mask, rows);
    const PenaltyRows own = penalties_of(self, penalties, rows.count);
    const NewRows<T> states(rows.count, self.atom_count());
    Call(run).run([&](Job& job) {
      pylca::fixed_point_states(job, self, view, own, rows, observed, given, states.rows);
    });
    return states.array;
  }

  static void bind(py::class_<Self> dictionary) {
    dictionary.def("drive", &drive)
        .def("solve", &solve)
        .def("solve_within", &solve_within)
        .def("path", &path)
        .def("simulate", &simulate)
        .def("lam_max", &lam_max)
        .def("objective", &objective)
        .def("reconstruct", &reconstruct)
        .def("fixed_point_states", &fixed_point_states);
  }
};

}  // namespace pylca
