// Turns a trajectory's state into histories and results, in the user's units.
#pragma once

#include "kernels/core/cancel_poller.hpp"
#include "kernels/lca/codes.hpp"
#include "kernels/lca/objective.hpp"
#include "kernels/lca/simulate/trajectory.hpp"
#include "kernels/lca/simulate/types.hpp"
#include "kernels/simd/float_mode.hpp"

namespace pylca::PYLCA_ISA {

template <class T>
class HistoryRecorder {
 public:
  HistoryRecorder(Arena& arena, const SimulateTask<T>& task)
      : task_(task),
        fitter_(arena, task.dictionary, task.penalty),
        latest_(arena, 1, task.dictionary.atoms.count) {}

  // Stores the first objective, against which divergence is judged. It counts as at least ‖y‖²/2.
  void begin(Trajectory<T>& run, Index row) {
    const Fit first = fit(run, row);
    run.first_objective = log_size(max(first.cost(), first.squared_signal / 2), first.exponent);
  }

  // Writes the current state to the snapshots [first, last) of the history.
  void record(const Trajectory<T>& run, Index row, double residual, Index first, Index last,
              CancelPoller& poller) {
    const History<T>& history = task_.history;
    const FloatMode mode(Subnormals::keep);
    const Rescale user_units(run.exponent);
    const Fit now = history.objective || history.error ? fit(run, row) : Fit{};
    poller.add_work(run.neurons.active_count * (fitter_.cost.effort() + task_.signals.length));
    for (Index snapshot = first; snapshot < last && !poller.add_work(8 * history.neuron_count);
         ++snapshot) {
      const Index at = snapshot * history.signals + history.first_signal + row;
      const auto write = [&](T* rows, auto value) {
        T* out = rows + at * history.neuron_count;
        for (Index i = 0; i < history.neuron_count; ++i) {
          out[i] = T(user_units(double(value(history.neurons ? history.neurons[i] : i))));
        }
      };
      if (history.states) write(history.states, [&](Index n) { return run.neurons.state[n]; });
      if (history.codes) write(history.codes, [&](Index n) { return run.neurons.code(n); });
      if (history.objective) history.objective[at] = now.objective();
      if (history.error) history.error[at] = now.error();
      if (history.residual) history.residual[at] = residual;
      if (history.active) history.active[at] = active_count(run.neurons);
      if (history.supports) write_support(run.neurons, at);
    }
  }

  // Writes the final state and report.
  void finish(const Trajectory<T>& run, Index row, double residual, bool diverged,
              Failure failure) {
    // Euler steps within the safe rate never raise the objective, so a rise by a factor of 2^13
    // means divergence.
    constexpr double kBlownUp = 13;
    const FloatMode mode(Subnormals::keep);
    const Rescale user_units(run.exponent);
    const Index count = task_.states.length;
    T* states = task_.states[row];
    share_entries(task_.dictionary, count, [=, own = run.neurons.state](Index from, Index to) {
      for (Index n = from; n < to; ++n) states[n] = T(user_units(double(own[n])));
    });
    const Fit last = fit(run, row);
    Outcome outcome = Outcome::converged;
    if (task_.tol >= 0 && residual > task_.tol) outcome = Outcome::out_of_iterations;
    if (diverged || log_size(last.cost(), last.exponent) > run.first_objective + kBlownUp) {
      outcome = Outcome::diverged;
    }
    if (!all_finite(states, count)) outcome = Outcome::overflowed;
    task_.reports[row] = {last.objective(), __builtin_nan(""), residual,
                          run.step,         outcome,           run.methods.bits};
    if (!failure.happened && outcome < Outcome::overflowed) failure = fitter_.cost.failure();
    if (failure.happened) task_.reports[row] = Report::failure(failure.argument, failure.lam);
  }

  static SparseVector<T> write_code(const Trajectory<T>& run, CodeWriter<T>& writer, Index row) {
    const Rescale user_units(run.exponent);
    return writer.write(row, [&](auto put) {
      for (Index i = 0; i < run.neurons.active_count; ++i) {
        const int32_t n = run.neurons.active[i];
        put(n, T(user_units(double(run.neurons.code(n)))));
      }
    });
  }

 private:
  // log2 of an objective, which may itself be beyond the range of float64.
  static double log_size(double cost, int exponent) { return __builtin_log2(cost) + 2 * exponent; }

  void write_support(const Neurons<T>& neurons, Index at) const {
    const Index words = ceil_div(task_.dictionary.atoms.count, 64);
    uint64_t* bits = task_.history.supports + at * words;
    fill<uint64_t>(bits, words, 0);
    for (Index i = 0; i < neurons.active_count; ++i) {
      const uint32_t n = neurons.active[i];
      bits[n / 64] |= uint64_t(neurons.code(n) != 0) << n % 64;
    }
  }

  // A complex neuron counts once.
  Index active_count(const Neurons<T>& neurons) const {
    Index count = neurons.active_count;
    const Index half = task_.dictionary.atoms.count / 2;
    for (Index i = 0; task_.dictionary.is_complex && i < neurons.active_count; ++i)
      count -= neurons.active[i] >= half && neurons.code(neurons.active[i] - half) != 0;
    return count;
  }

  Fit fit(const Trajectory<T>& run, Index row) {
    return fitter_(task_.signals[row], write_code(run, latest_, 0), task_.mask[row]);
  }

  const SimulateTask<T>& task_;
  Fitter<T> fitter_;
  CodeWriter<T> latest_;
};

}  // namespace pylca::PYLCA_ISA
