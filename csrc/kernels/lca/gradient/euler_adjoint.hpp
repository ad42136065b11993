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
//
// The forward pass leaves only which neurons were active. Their codes are found again from
// u = ΦᵀR + z, where z ← (1 − h)z + ha starts at the first states.
#pragma once

#include "kernels/activation/activator.hpp"
#include "kernels/core/cancel_poller.hpp"
#include "kernels/lca/codes.hpp"
#include "kernels/lca/gradient/decaying_array.hpp"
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
        steps_(task.supports.count),
        poller_(interrupt, 1),
        patches_(arena, task.atoms, atoms_),
        reader_(arena, {{task.state_gradient, 1, atoms_, atoms_}, {}}),
        filtered_(arena.take_rows<T>(needs_codes() ? steps_ + 1 : 0, window_)),
        codes_(arena.take<T>(needs_codes() ? activity() : 0)),
        s_(arena.take<T>(window_)),
        total_(arena.take<T>(window_)),
        change_(arena.take<T>(window_)),
        q_(arena.take<T>(atoms_)),
        scaled_(arena.take<T>(atoms_)),
        active_(arena.take<int32_t>(atoms_)) {}

  void run() {
    const FloatMode mode(Subnormals::flush);
    if (needs_codes()) replay();
    if (poller_.stopped()) return;
    start();
    DecayingArray<T> p(task_.state_gradient, atoms_, task_.rate);
    for (Index step = steps_ - 1; step >= 0 && list(step); --step) step_back(step, p);
    p.settle();
    patches_.from_window(total_, task_.signal_gradient);
  }

 private:
  bool is_soft() const { return task_.penalty.activation.family == Family::soft; }
  bool needs_codes() const { return task_.filter_gradient || task_.lam_gradient || !is_soft(); }

  // The number of codes in all steps.
  Index activity() const {
    Index count = 0;
    for (Index step = 0; step < steps_; ++step) {
      for (Index w = 0; w < task_.supports.length; ++w)
        count += __builtin_popcountll(task_.supports[step][w]);
    }
    return count;
  }

  // Lists a step's active neurons. Returns false if the call has been cancelled.
  bool list(Index step) {
    const uint64_t* bits = task_.supports[step];
    int32_t* next = active_;
    for (Index w = 0, words = task_.supports.length; w < words; ++w)
      for_each_bit(bits[w], [&](int bit) { *next++ = int32_t(64 * w + bit); });
    count_ = next - active_;
    patches_.list(active_, count_);
    return !poller_.add_work(4 * count_ * task_.atoms.filters.length + window_ + atoms_ / 8);
  }

  Weight weight(int32_t n) const {
    const Penalty& penalty = task_.penalty;
    return {penalty.lam[n], penalty.threshold[n], penalty.ridges ? penalty.ridges[n] : -1};
  }

  // Finds R and the codes of each step, and leaves `codes_` at their end.
  void replay() {
    T* signal = s_;
    patches_.to_window(task_.signal, signal);
    clear(filtered_[0], window_);
    for (Index n = 0; n < atoms_; ++n) q_[n] = task_.start ? task_.start[n] : 0;
    DecayingArray<T> z(q_, atoms_, task_.rate);
    for (Index step = 0; step < steps_ && list(step); ++step, codes_ += count_) {
      patches_.correlate(filtered_[step], codes_);
      z.mix_into(active_, count_, 1, 1, codes_);
      activate(codes_);
      z.advance(active_, count_, codes_, task_.rate);
      patches_.combine(codes_, change_);
      const T *before = filtered_[step], *fit = change_, rate = task_.rate;
      T* after = filtered_[step + 1];
      for (Index k = 0; k < window_; k += kLanes<T>) {
        const Vec<T> residual = load(signal + k) - load(fit + k), old = load(before + k);
        store(after + k, old + rate * (residual - old));
      }
    }
  }

  // Turns the listed states into codes. They were active, whatever rounding says now.
  PYLCA_INLINE void activate(T* __restrict values) const {
    const Penalty& penalty = task_.penalty;
    const auto excess = [nonneg = penalty.nonneg](T u, double threshold) {
      const T size = max((nonneg ? u : abs(u)) - T(threshold), power_of_two<T>(-120));
      return nonneg ? size : T(__builtin_copysign(size, u));
    };
    const int32_t* __restrict active = active_;
    if (is_soft()) {
      for (Index i = 0; i < count_; ++i) values[i] = excess(values[i], penalty.lam[active[i]]);
      return;
    }
    Activator activator(penalty.activation, penalty.nonneg);
    for (Index i = 0; i < count_; ++i) {
      const Weight own = weight(active[i]);
      values[i] = T(activator(excess(values[i], own.threshold), own).code);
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
    patches_.add_outer(p.value, filtered_[steps_], scaled_, s_, task_.filter_gradient);
  }

  void step_back(Index step, DecayingArray<T>& p) {
    const T rate = task_.rate;
    T* q = q_;
    if (needs_codes()) codes_ -= count_;
    patches_.correlate(s_, q);
    p.mix_into(active_, count_, rate, -rate, q);
    if (task_.lam_gradient || !is_soft()) through_activation(q);
    p.advance(active_, count_, q, 1);
    if (task_.filter_gradient) {
      scale(codes_, count_, -rate, scaled_);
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
  PYLCA_INLINE void through_activation(T* gradient) const {
    const Activator activator(task_.penalty.activation, task_.penalty.nonneg);
    for (Index i = 0; i < count_; ++i) {
      const int32_t n = active_[i];
      const Derivatives own = is_soft() ? Derivatives{1, -__builtin_copysign(1.0, codes_[i])}
                                        : activator.derivatives(codes_[i], weight(n));
      if (task_.lam_gradient) task_.lam_gradient[n] += T(own.by_lam) * gradient[i];
      gradient[i] *= T(own.by_state);
    }
  }

  const AdjointTask<T>& task_;
  Index atoms_, window_, steps_, count_ = 0;
  CancelPoller poller_;
  ListedPatches<T> patches_;
  CodeReader<T> reader_;
  Rows<T> filtered_;         // R before each step, and after the last
  T* codes_;                 // of the step at hand, among those of all steps
  T *s_, *total_, *change_;  // windows; the second sums hs
  T *q_, *scaled_;           // one entry for each listed atom
  int32_t* active_;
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
