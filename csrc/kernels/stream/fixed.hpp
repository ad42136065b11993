// A fixed-point stream: the Euler steps of floating.hpp in integers, which give the same bits on
// every processor. types.hpp states the overflow contract.
#pragma once

#include "kernels/core/arena.hpp"
#include "kernels/core/cancel_poller.hpp"
#include "kernels/linalg/integer.hpp"
#include "kernels/stream/fixed_point.hpp"

namespace pylca::PYLCA_ISA {

// It works on a copy of the stream's memory, and writes that back only once the frame has
// succeeded.
template <class State>
class FixedStreamer {
 public:
  FixedStreamer(Arena& arena, const FixedModel& model)
      : model_(model),
        count_(model.atoms.count),
        length_(model.atoms.length),
        states_(arena.take<State>(count_)),
        leaks_(arena.take<State>(count_)),
        drives_(arena.take<int64_t>(count_)),
        sums_(arena.take<int64_t>(count_)),
        fit_(arena.take<int64_t>(model.gram.count && !model.may_blow_up ? 0 : length_)),
        fit_parts_(arena.take<int16_t>(model.gram.count ? 0 : 2 * length_)),
        frame_(arena.take<int16_t>(length_)),
        codes_(arena.take<int16_t>(count_)),
        active_(arena.take<int16_t>(count_)) {}

  // T is int16_t, or a floating type in the user's units.
  template <class T>
  Pushed push(FixedMemory memory, const T* frame, T* codes, CancelPoller& poller) {
    if (!take_frame(frame, length_, model_.frame_exponent, frame_, saturations_))
      return Pushed::not_finite;
    State* const kept = static_cast<State*>(memory.states);
    begin(model_.warm ? kept : nullptr, 0);
    const int64_t first_error = model_.may_blow_up ? squared_error() : 0;
    for (Index step = 0; step < model_.steps; ++step, poller.advance(1)) {
      if (poller.add_work((model_.gram.count ? active_count_ + 32 : 2 * length_ + 32) * count_)) {
        return Pushed::interrupted;
      }
      advance();
      activate(step + 1);
    }
    if (model_.may_blow_up && has_diverged(first_error)) return Pushed::diverged;
    for (Index n = 0; n < count_; ++n) kept[n] = states_[n], write_code(n, codes[n]);
    for (Index k = 0; k < length_; ++k) memory.frame[k] = frame_[k];
    *memory.saturations += saturations_;
    return Pushed::done;
  }

  // max|τu̇| / max|Φᵀy| for the last frame. If that frame was 0, the divisor is the largest state.
  double residual(FixedMemory memory) {
    take_frame<int16_t>(memory.frame, length_, 0, frame_, saturations_);
    begin(static_cast<const State*>(memory.states), model_.steps);
    find_increments([this](Index n, int64_t increment) { sums_[n] = increment; });
    const int64_t increment = largest(sums_), drive = largest(drives_);
    const int64_t peak = drive > 0 ? drive : apply(model_.leak, largest(states_));
    return increment > 0 ? double(increment) / double(peak) : 0;
  }

 private:
  int shift_of(Index n) const { return model_.code_shift + (model_.shifts ? model_.shifts[n] : 0); }

  // Writes one code. Inside the loop a short atom's code may be coarse, as it adds little to Φa.
  // Here it is recomputed from the state in the finer unit of the output.
  template <class T>
  void write_code(Index n, T& out) {
    const int shift = min(shift_of(n), model_.output_shift);
    int16_t code = codes_[n];
    if (shift < shift_of(n)) {
      const int64_t output = states_[n] - leaks_[n];
      const int64_t size = shift_rounding(max(output, -output), shift);
      code = int16_t(saturate(output < 0 ? -size : size, kCodeLimit, saturations_));
    }
    out = code_as<T>(code, model_.code_exponent + shift - model_.output_shift);
  }

  // ‖y − Φa‖² in a frame's units. It is within 2^52.
  [[gnu::noinline]] int64_t squared_error() {
    sum_integer_rows(model_.atoms, active_, active_count_, codes_, fit_);
    int64_t sum = 0;
    for (Index k = 0; k < length_; ++k) {
      const int64_t fit = clamp<int64_t>(apply(model_.fit, fit_[k]), -kFitLimit, kFitLimit);
      sum += square(frame_[k] - shift_rounding(fit, kFitBits));
    }
    return sum;
  }

  // Saturation can cap a diverging error below 2^kBlowUpBits times the frame's energy, so a
  // saturated code has a stricter test. Stable steps never leave an error whose norm is above both
  // its first value and twice the frame's, even if the frame is too loud.
  [[gnu::noinline]] bool has_diverged(int64_t first_error) {
    const int64_t error = squared_error();
    int64_t signal = length_;  // allows for rounding
    for (Index k = 0; k < length_; ++k) signal += square<int32_t>(frame_[k]);
    return (code_saturated_ && error > max(first_error, 4 * signal)) ||
           error >> kBlowUpBits > max(first_error, signal);
  }

  template <class Integer>
  int64_t largest(const Integer* x) const {
    Integer peak = 0;
    for (Index n = 0; n < count_; ++n) peak = max(peak, max(x[n], -x[n]));
    return peak;
  }

  void begin(const State* states, Index step) {
    integer_dots(model_.atoms, frame_, [&](Index n, int64_t drive) {
      states_[n] = states ? states[n] : 0;
      drives_[n] = unshift(apply(model_.drive, drive), model_.shifts, n);
    });
    activate(step);
  }

  // Finds the codes, the leaks and the active list. What a saturated code cannot output is added to
  // the leak, so that its state does not grow without limit (anti-windup).
  PYLCA_HOT void activate(Index step) {
    const int64_t* lams = at_step(model_.lam, step);
    const Index spacing = model_.lam.length > 1, count = count_;
    const bool nonneg = model_.nonneg;
    const State* states = states_;
    State* leaks = leaks_;
    int16_t* codes = codes_;
    active_count_ = 0;
    for (Index n = 0; n < count; ++n) {
      const State state = states[n], lam = State(lams[n * spacing]);
      const State size = state < 0 && !nonneg ? -state : state;
      leaks[n] = state, codes[n] = 0;
      if (size > lam) fire(n, size - lam, lam);
    }
  }

  // The code and the leak of a neuron whose state exceeds λ.
  [[gnu::noinline]] void fire(Index n, State excess, State lam) {
    State output = State(apply(model_.slope, excess));
    if (model_.relief.mantissa) {
      output += State(clamp<int64_t>(apply(model_.relief, excess - model_.knee * lam), 0, lam));
    }
    const int shift = shift_of(n);
    const int64_t code = saturate(shift_rounding(output, shift), kCodeLimit, saturations_);
    if (code == kCodeLimit)
      output = State(min<int64_t>(output, code << shift)), code_saturated_ = true;
    const bool negative = states_[n] < 0;
    leaks_[n] -= negative ? -output : output, codes_[n] = int16_t(negative ? -code : code);
    if (code) active_[active_count_++] = int16_t(n);
  }

  PYLCA_HOT void advance() {
    find_increments([this, states = states_](Index n, int64_t increment) {
      states[n] = State(saturate(states[n] + increment, kStateLimit<State>, saturations_));
    });
  }

  // Leaves Φᵀ·Φa in `sums_`. Gram rows and Φ round differently, so the model's tables fix the
  // route, and it does not depend on the activity.
  PYLCA_HOT void find_inhibition() {
    const Index length = length_;
    int64_t* sums = sums_;
    if (model_.gram.count) {
      sum_integer_rows(model_.gram, active_, active_count_, codes_, sums);
    } else {
      sum_integer_rows(model_.atoms, active_, active_count_, codes_, fit_);
      // Φa has 24 bits, so it takes two products in 16. The result is as if it had the high 16.
      int16_t *high = fit_parts_, *low = high + length;
      for (Index k = 0; k < length; ++k) {
        const int64_t fit = saturate(apply(model_.fit, fit_[k]), kFitLimit, saturations_);
        high[k] = int16_t(fit >> 8), low[k] = int16_t(fit & 255);
      }
      integer_dots(model_.atoms, high, [=](Index n, int64_t sum) { sums[n] = sum; });
      integer_dots(model_.atoms, low,
                   [=](Index n, int64_t sum) { sums[n] += shift_rounding(sum, 8); });
    }
  }

  // Calls take(n, increment) for each neuron.
  template <class Take>
  PYLCA_INLINE void find_increments(Take take) {
    find_inhibition();
    const Gain leak = model_.leak, inhibition = model_.inhibition;
    const int16_t* shifts = model_.shifts;
    for (Index n = 0, count = count_; n < count; ++n) {
      const int64_t inhibited = unshift(apply(inhibition, sums_[n]), shifts, n);
      take(n, drives_[n] - apply(leak, leaks_[n]) - inhibited);
    }
  }

  // Undoes the scaling of atom n in a product with it.
  PYLCA_INLINE static int64_t unshift(int64_t product, const int16_t* shifts, Index n) {
    return shifts ? shift_rounding(product, shifts[n]) : product;
  }

  const FixedModel& model_;
  Index count_, length_, active_count_ = 0;
  int64_t saturations_ = 0;
  bool code_saturated_ = false;
  State *states_, *leaks_;
  int64_t *drives_, *sums_, *fit_;
  int16_t *fit_parts_, *frame_, *codes_, *active_;
};

// Calls use(streamer), or returns the bytes that the workspace needs. An export's model is a
// constant, so inlining leaves only its own width of states.
template <class Use>
PYLCA_INLINE Index with_streamer(const FixedModel& model, Workspace workspace, Use use) {
  const auto run = [&](auto state) {
    Arena arena(workspace);
    FixedStreamer<decltype(state)> streamer(arena, model);
    if (!arena.missing()) use(streamer);
    return arena.missing();
  };
  return model.wide_states ? run(int64_t{}) : run(int32_t{});
}

// `frame` has M entries and `codes` N, without padding. Floating-point values are in the user's
// units. With int16_t, a frame is in units of 2^frame_exponent, and a code in units of
// 2^code_exponent times 2^min(its atom's shift + code_shift − output_shift, 0).
template <class T>
PYLCA_INLINE Index push_fixed(const FixedModel& model, FixedMemory memory, const T* frame, T* codes,
                              Pushed& outcome, Interrupt interrupt, Workspace workspace) {
  return with_streamer(model, workspace, [&](auto& streamer) {
    CancelPoller poller(interrupt, kFirmware ? 1 : double(model.steps));
    outcome = streamer.push(memory, frame, codes, poller);
  });
}

// max|τu̇| / max|Φᵀy| at the states in `memory`, which is not changed.
inline Index fixed_residual(const FixedModel& model, FixedMemory memory, double& residual,
                            Workspace workspace) {
  return with_streamer(model, workspace,
                       [&](auto& streamer) { residual = streamer.residual(memory); });
}

}  // namespace pylca::PYLCA_ISA
