// The fused Euler step: inhibit, leak, threshold and list the active neurons, in one pass.
#pragma once

#include "lca/soft.hpp"
#include "linalg/products.hpp"

namespace pylca::PYLCA_ISA {

// The state is u = state + low. Large atoms need a tiny dt, and the increments would be rounded
// away in one float; the pair keeps them at less cost than float64, and without needing it.
template <class T>
struct Neurons {
  T *state, *low;
  T* leak;          // u − T(u)
  int32_t* active;  // ascending
  T* inhibition;    // −coupling · a, for each active neuron
  Index active_count;

  static Neurons take(Arena& arena, Index count) {
    return {arena.take<T>(count),       arena.take<T>(count), arena.take<T>(count),
            arena.take<int32_t>(count), arena.take<T>(count), 0};
  }

  PYLCA_INLINE T code(Index n) const {
    return state[n] == leak[n] ? 0 : (state[n] - leak[n]) + low[n];
  }

  PYLCA_INLINE Vec<T> codes(Index n) const {
    const Vec<T> above = load(state + n) - load(leak + n);
    return above == 0 ? Vec<T>{} : above + load(low + n);
  }
};

// What acts on `count` neurons. Without rows in `gram`, the drive includes the inhibition.
template <class T>
struct Wiring {
  Index count;
  const T *drive, *lam;
  Rows<const T> gram;
};

// One bit for each lane of a vector.
#if PYLCA_VECTOR_BYTES > 32
using Flags = uint16_t;
#else
using Flags = uint8_t;
#endif

template <class T, class Activation>
class Stepper {
 public:
  const Activation activation;
  const T rate, coupling;

  Stepper(Arena& arena, Index most_neurons, Activation chosen, T dt_over_tau, T gram_scale)
      : activation(chosen),
        rate(dt_over_tau),
        coupling(gram_scale),
        flags_(arena.take<Flags>(flag_words(most_neurons) * kPerWord)) {}

  // out.u = from.u + span · (drive − rate·from.leak + Σ from.inhibition[i] · gram[from.active[i]]).
  // `out` may be `from` itself. Returns the largest magnitude of the term in brackets.
  PYLCA_HOT T step(const Neurons<T>& in, Neurons<T>& out, const Wiring<T>& wiring,
                   Order order = Order::forwards, T span = 1) const {
    // Local copies, as the compiler must assume that any store changes the originals.
    const Neurons<T> from = in, to = out;
    const Activation own = activation;
    const T *drive = wiring.drive, *lam = wiring.lam;
    const T leak_rate = rate, scale = -coupling;
    Flags* flags = flags_;
    const Index words = flag_words(wiring.count);
    __builtin_memset(flags + (words - 1) * kPerWord, 0, sizeof(uint64_t));
    Vec<T> largest{};
    sweep(
        listed_rows(wiring.gram, from.active), from.inhibition,
        wiring.gram.count ? from.active_count : 0, wiring.count,
        [=](Index n) { return load(drive + n) - leak_rate * load(from.leak + n); },
        [=, &largest](Index n, Vec<T> increment) {
          largest = max(largest, abs(increment));
          const Vec<T> old = load(from.state + n), carried = span * increment + load(from.low + n);
          const Vec<T> state = old + carried;
          const Vec<T> leak = own.leak(state, load(lam + n));
          store(to.state + n, state);
          store(to.low + n, carried - (state - old));
          store(to.leak + n, leak);
          flags[size_t(n) / kLanes<T>] = Flags(true_lanes(state != leak));
        },
        order);

    Index active = 0;
    for (Index word = 0; word < words; ++word) {
      uint64_t bits;
      __builtin_memcpy(&bits, flags + word * kPerWord, sizeof bits);
      for_each_bit(bits, [&](size_t bit) {
        const size_t within =
            kFlagBits == kLanes<T> ? bit : bit / kFlagBits * kLanes<T> + bit % kFlagBits;
        const Index n = word * kPerWord * kLanes<T> + Index(within);
        to.active[active] = int32_t(n);
        to.inhibition[active++] = scale * ((to.state[n] - to.leak[n]) + to.low[n]);
      });
    }
    out.active_count = active;
    return max_lanes(largest);
  }

  // Brings the leaks and the active list up to date with the states.
  void activate(Neurons<T>& neurons, const Wiring<T>& wiring) const {
    step(neurons, neurons, {wiring.count, wiring.drive, wiring.lam, {}}, Order::forwards, 0);
  }

 private:
  static constexpr size_t kFlagBits = 8 * sizeof(Flags);
  static constexpr Index kPerWord = 64 / kFlagBits;

  static Index flag_words(Index neurons) { return ceil_div(neurons, kLanes<T> * kPerWord); }

  Flags* flags_;
};

}  // namespace pylca::PYLCA_ISA
