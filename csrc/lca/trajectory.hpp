// One signal's run through the simulator: its units, its thresholds and its state.
#pragma once

#include "lca/step.hpp"
#include "lca/types.hpp"

namespace pylca::PYLCA_ISA {

// States are in units of 2^exponent, chosen so that the start and the increments are at most near
// 1. Every term of an increment then stays in range, whatever the scales of Φ, y and dt.
template <class T>
struct Trajectory {
  Neurons<T> neurons;
  T *signal, *drive;  // both scaled so that `drive` is the increment from rest
  T* lam;
  double* falling_lam;
  int exponent;
  double peak;  // what the residual is relative to
  Index step;
  Index next_nap;          // the first step at which to try letting neurons sleep
  double first_objective;  // log2, as it may be out of range
  bool finished;

  void take(Arena& arena, const SimulateTask<T>& task) {
    const Index count = task.dictionary.atoms.count;
    neurons = Neurons<T>::take(arena, count);
    lam = arena.take<T>(count);
    falling_lam = arena.take<double>(task.lam_start ? count : 0);
  }

  // Takes over the normalised signal and its drive. Fills in everything but the activation.
  void start(const SimulateTask<T>& task, Index row, T* given_signal, T* given_drive,
             int signal_exponent) {
    const Index count = task.dictionary.atoms.count;
    const int rate_exponent = exponent_of(task.rate);
    const int drive_exponent = signal_exponent + task.dictionary.exponent + rate_exponent;
    const T largest_start = task.start.data ? largest_magnitude(task.start[row], count) : 0;
    const T largest_drive = largest_magnitude(given_drive, count);
    exponent = drive_exponent;
    if (largest_start > 0) {
      const int start_exponent = exponent_of(largest_start);
      exponent = largest_drive > 0 ? max(exponent, start_exponent) : start_exponent;
    }
    const Rescale own_units(-exponent);
    const double rate_mantissa = task.rate * power_of_two<double>(-rate_exponent);
    const T gain = T(Rescale(min(drive_exponent - exponent, 0))(rate_mantissa));

    signal = given_signal, drive = given_drive;
    for (Index k = 0; k < task.signals.length; ++k) signal[k] *= gain;
    for (Index n = 0; n < count; ++n) drive[n] *= gain;
    peak = largest_drive > 0 ? gain * largest_drive : task.rate * own_units(double(largest_start));

    clear(neurons.state, count), clear(neurons.low, count), clear(neurons.leak, count);
    clear(lam, count);
    neurons.active_count = 0;
    if (task.start.data) {
      for (Index n = 0; n < count; ++n) neurons.state[n] = T(own_units(double(task.start[row][n])));
    }
    if (falling_steps(task)) __builtin_memcpy(falling_lam, task.lam_start, count * sizeof(double));
    set_lam(falling_steps(task) ? falling_lam : task.penalty.lam, count);
    step = 0;
    next_nap = falling_steps(task);
    finished = false;
  }

  static Index falling_steps(const SimulateTask<T>& task) {
    return task.lam_start ? task.steps / 2 : 0;
  }

  // Sets the thresholds for step + 1. `ratios` holds each atom's fall per step.
  void lower_lam(const SimulateTask<T>& task, const double* __restrict ratios) {
    const Index count = task.dictionary.atoms.count;
    if (step + 1 == falling_steps(task)) return set_lam(task.penalty.lam, count);
    for (Index n = 0; n < count; ++n) falling_lam[n] *= ratios[n];
    set_lam(falling_lam, count);
  }

 private:
  void set_lam(const double* __restrict user_lam, Index count) {
    const Rescale own_units(-exponent);
    T* __restrict out = lam;
    for (Index n = 0; n < count; ++n) out[n] = T(own_units(user_lam[n]));
  }
};

}  // namespace pylca::PYLCA_ISA
