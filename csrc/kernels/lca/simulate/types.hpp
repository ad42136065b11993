// The arguments of the `simulate` kernel. All values are in the user's units, and no array is
// padded.
#pragma once

#include "kernels/lca/simulate/methods.hpp"
#include "kernels/lca/types.hpp"

namespace pylca {

// Snapshots of steps 0, every, 2·every and so on. Each array is [snapshot][signal] or
// [snapshot][signal][neuron], or null if it is not recorded.
template <class T>
struct History {
  T *states, *codes;
  double *objective, *error, *residual;
  int64_t* active;
  uint64_t* supports;      // a bit for each neuron with a code, in whole words for each signal
  const int64_t* neurons;  // the neurons whose states and codes are recorded; null for all
  Index neuron_count;
  Index snapshots, every;       // no snapshots means that nothing is recorded
  Index signals, first_signal;  // the size of the whole batch, and this task's place in it

  PYLCA_INLINE bool records(Index step) const { return snapshots && step % every == 0; }
  // How many entries of `neurons` have their states recorded. Screening must keep these live.
  PYLCA_INLINE Index pinned_count() const { return states && neurons ? neuron_count : 0; }
};

template <class T>
struct SimulateTask {
  DictionaryView<T> dictionary;
  Penalty penalty;
  const double* lam_start;  // each atom's λ at step 0, or null if λ is constant
  Rows<const T> signals;
  Rows<const bool> mask;  // no data if all is observed; the signals are 0 where it is false
  Rows<const T> start;    // the states at step 0; no data for u = 0
  Index steps;
  double rate;  // dt/τ
  double tol;   // stop at this relative residual; negative to run every step
  History<T> history;
  Rows<T> states;   // receives the final states
  Report* reports;  // receives one for each signal
  Overrides<SimulateMethod> overrides = {};

  // Whether the network is complex, and has no larger groups than the two parts of an atom.
  PYLCA_INLINE bool is_in_pairs() const {
    return dictionary.is_complex && 2 * penalty.groups.count == dictionary.atoms.count;
  }

  // An atom's λ at step 0. If it is infinite at either end, it does not fall.
  PYLCA_INLINE double first_lam(Index atom) const {
    return max(lam_start[atom], penalty.lam[atom]) < kInfinity ? lam_start[atom]
                                                               : penalty.lam[atom];
  }

  // λ falls geometrically from `lam_start` during this many steps.
  PYLCA_INLINE Index falling_steps() const { return lam_start ? steps / 2 : 0; }

  // The first step from this one on whose state is recorded or is the last.
  PYLCA_INLINE Index next_observed(Index step) const {
    const Index recorded = history.snapshots ? round_up(step, history.every) : steps;
    return recorded < steps ? recorded : steps;
  }
};

}  // namespace pylca
