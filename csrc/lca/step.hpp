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
  Stepper(Arena& arena, Index neurons, Activation activation)
      : count_(neurons),
        activation_(activation),
        flags_(arena.take<Flags>(flag_words() * kPerWord)) {}

  // to.u = from.u + drive − rate·from.leak + Σ from.inhibition[i] · gram[from.active[i]].
  // Without rows in `gram`, the drive must include the inhibition. Returns the largest |increment|.
  // `out` may be `from` itself.
  PYLCA_HOT T operator()(const Neurons<T> from, Neurons<T>& out, const T* drive, Rows<const T> gram,
                         const T* lam, T rate, T coupling, Order order) const {
    const Neurons<T> to = out;
    const Activation activation = activation_;
    Flags* flags = flags_;
    const Index words = flag_words();
    __builtin_memset(flags + (words - 1) * kPerWord, 0, sizeof(uint64_t));
    Vec<T> largest{};
    sweep(
        listed_rows(gram, from.active), from.inhibition, gram.count ? from.active_count : 0, count_,
        [=](Index n) { return load(drive + n) - rate * load(from.leak + n); },
        [=, &largest](Index n, Vec<T> increment) {
          largest = max(largest, abs(increment));
          const Vec<T> old = load(from.state + n), carried = increment + load(from.low + n);
          const Vec<T> state = old + carried;
          const Vec<T> leak = activation.leak(state, load(lam + n));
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
      for_each_bit(bits, [&](unsigned bit) {
        const Index n = (word * kPerWord + bit / kFlagBits) * kLanes<T> + bit % kFlagBits;
        to.active[active] = int32_t(n);
        to.inhibition[active++] = -coupling * ((to.state[n] - to.leak[n]) + to.low[n]);
      });
    }
    out.active_count = active;
    return max_lanes(largest);
  }

 private:
  static constexpr unsigned kFlagBits = 8 * sizeof(Flags);
  static constexpr Index kPerWord = 64 / kFlagBits;

  Index flag_words() const { return ceil_div(count_, kLanes<T> * kPerWord); }

  Index count_;
  Activation activation_;
  Flags* flags_;
};

}  // namespace pylca::PYLCA_ISA
