// An array whose entries all shrink by the factor 1 − rate at each step, and few of which are read
// or added to. The factors are gathered in one number, so a step does not pass over the array.
#pragma once

#include "kernels/linalg/arrays.hpp"

namespace pylca::PYLCA_ISA {

template <class T>
class DecayingArray {
 public:
  DecayingArray(T* values, Index count, T rate) : values_(values), count_(count), rate_(rate) {}

  // out[i] = weight · (entry index[i]) + kept · out[i].
  PYLCA_INLINE void mix_into(const int32_t* index, Index count, T weight, T kept,
                             T* __restrict out) const {
    const T *values = values_, own = T(weight * factor_);
    for (Index i = 0; i < count; ++i) out[i] = own * values[index[i]] + kept * out[i];
  }

  // Shrinks all entries, and then adds weight · terms[i] to entry index[i].
  PYLCA_INLINE void advance(const int32_t* index, Index count, const T* terms, T weight) {
    factor_ *= 1 - double(rate_);
    // So the stored entries stay near the true ones in size.
    if (!(abs(factor_) > 0x1p-10 && abs(factor_) < 0x1p10)) settle();
    T* __restrict values = values_;
    const T own = T(weight / factor_);
    for (Index i = 0; i < count; ++i) values[index[i]] += own * terms[i];
  }

  // Makes the array hold the true entries.
  void settle() {
    T *values = values_, factor = T(factor_);
    for (Index n = 0; n < count_; ++n) values[n] *= factor;
    factor_ = 1;
  }

 private:
  T* values_;
  Index count_;
  T rate_;
  double factor_ = 1;
};

}  // namespace pylca::PYLCA_ISA
