// The discrete adjoint of forward Euler for an entrywise activation. With h = dt/τ, a step is
//
//   u ← (1 − h)u + h(Φᵀr + a),   a = T(u),   r = y − Φa.
//
// Taken backwards, it changes the gradient p of a loss with respect to u, and s = Φp, by
//
//   q = T′(u) ⊙ h(p − Φᵀs),   p ← (1 − h)p + q,   s ← (1 − h)s + Φq.
//
// Each step adds hs to the gradient of y, and h(rpᵀ − saᵀ) to that of Φ. The sum of the terms hrpᵀ
// is also the sum of Rqᵀ, where R ← (1 − h)R + hr filters the earlier residuals. T′ is 0 where a
// is, so every product reads only the atoms that were active at its step.
#pragma once

#include "kernels/activation/activator.hpp"
#include "kernels/core/cancel_poller.hpp"
#include "kernels/lca/codes.hpp"
#include "kernels/lca/gradient/listed_patches.hpp"
#include "kernels/simd/float_mode.hpp"

namespace pylca::PYLCA_ISA {

template <class T>
class EulerAdjoint {
 public:
  EulerAdjoint(Arena& arena, const AdjointTask<T>& task, Interrupt interrupt)
      : task_(task),
        atoms_(task.atoms.atom_count()),
        window_(task.atoms.window),
        poller_(interrupt, 1),
        patches_(arena, task.atoms, atoms_),
        reader_(arena, {{task.state_gradient, 1, atoms_, atoms_}, {}}),
        filtered_(arena.take_rows<T>(task.filter_gradient ? task.steps + 1 : 0, window_)),
        s_(arena.take<T>(window_)),
        total_(arena.take<T>(window_)),
        change_(arena.take<T>(window_)),
        q_(arena.take<T>(atoms_)),
        scaled_(arena.take<T>(atoms_)) {}

  void run() {
    const FloatMode mode(Subnormals::flush);
    if (task_.filter_gradient) filter_residuals();
    if (poller_.stopped()) return;
    start();
    for (Index step = task_.steps - 1; step >= 0 && poll(step); --step) step_back(step);
    patches_.from_window(total_, task_.signal_gradient);
  }

 private:
  // Returns false if the call has been cancelled.
  bool poll(Index step) {
    return !poller_.add_work(4 * task_.codes[step].count * task_.atoms.filters.length + window_ +
                             atoms_);
  }

  void filter_residuals() {
    T* signal = s_;
    patches_.to_window(task_.signal, signal);
    clear(filtered_[0], window_);
    for (Index step = 0; step < task_.steps && poll(step); ++step) {
      const SparseVector<T> codes = task_.codes[step];
      patches_.list(codes.index, codes.count);
      patches_.combine(codes.value, change_);
      const T *before = filtered_[step], *fit = change_, rate = task_.rate;
      T* after = filtered_[step + 1];
      for (Index k = 0; k < window_; k += kLanes<T>) {
        const Vec<T> residual = load(signal + k) - load(fit + k), old = load(before + k);
        store(after + k, old + rate * (residual - old));
      }
    }
  }

  // The given p takes the place of q after the last step.
  void start() {
    const SparseVector<T> p = reader_[0];
    patches_.list(p.index, p.count);
    patches_.combine(p.value, s_);
    clear(total_, window_);
    if (!task_.filter_gradient) return;
    fill<T>(scaled_, p.count, 0);
    patches_.add_outer(p.value, filtered_[task_.steps], scaled_, s_, task_.filter_gradient);
  }

  void step_back(Index step) {
    const SparseVector<T> codes = task_.codes[step];
    const T rate = task_.rate;
    T* __restrict p = task_.state_gradient, * __restrict q = q_;
    patches_.list(codes.index, codes.count);
    patches_.correlate(s_, q);
    for (Index i = 0; i < codes.count; ++i) q[i] = rate * (p[codes.index[i]] - q[i]);
    through_activation(codes, q);
    for (Index n = 0; n < atoms_; ++n) p[n] -= rate * p[n];
    for (Index i = 0; i < codes.count; ++i) p[codes.index[i]] += q[i];
    if (task_.filter_gradient) {
      scale(codes.value, codes.count, -rate, scaled_);
      patches_.add_outer(q, filtered_[step], scaled_, s_, task_.filter_gradient);
    }
    patches_.combine(q, change_);
    T *s = s_, *total = total_;
    const T* change = change_;
    for (Index k = 0; k < window_; k += kLanes<T>) {
      const Vec<T> leak = rate * load(s + k);
      store(total + k, load(total + k) + leak);
      store(s + k, load(s + k) + (load(change + k) - leak));
    }
  }

  // Turns the gradient with respect to the codes into that for their states, and adds to λ's.
  PYLCA_INLINE void through_activation(SparseVector<T> codes, T* gradient) const {
    const Penalty& penalty = task_.penalty;
    const bool soft = penalty.activation.family == Family::soft;
    if (soft && !task_.lam_gradient) return;
    const Activator activator(penalty.activation, penalty.nonneg);
    for (Index i = 0; i < codes.count; ++i) {
      const int32_t n = codes.index[i];
      const Weight weight{penalty.lam[n], 0, penalty.ridges ? penalty.ridges[n] : -1};
      const Derivatives own = soft ? Derivatives{1, -__builtin_copysign(1.0, codes.value[i])}
                                   : activator.derivatives(codes.value[i], weight);
      if (task_.lam_gradient) task_.lam_gradient[n] += T(own.by_lam) * gradient[i];
      gradient[i] *= T(own.by_state);
    }
  }

  const AdjointTask<T>& task_;
  Index atoms_, window_;
  CancelPoller poller_;
  ListedPatches<T> patches_;
  CodeReader<T> reader_;
  Rows<T> filtered_;         // R before each step, and after the last
  T *s_, *total_, *change_;  // windows; the second sums hs
  T *q_, *scaled_;           // one entry for each listed atom
};

// Entry point.
template <class T>
Index euler_adjoint(const AdjointTask<T>& task, Interrupt interrupt, Workspace workspace) {
  Arena arena(workspace);
  EulerAdjoint<T> adjoint(arena, task, interrupt);
  if (!arena.missing()) adjoint.run();
  return arena.missing();
}

}  // namespace pylca::PYLCA_ISA
