// What the attention kernel takes. Unlike a MemoryView, its patterns need no preparation.
#pragma once

#include "kernels/hopfield/types.hpp"

namespace pylca {

// Some queries on one memory. The inputs have no padding, and unused arrays have null data.
template <class T>
struct AttentionTask {
  Weighting weighting;
  Rows<const T> keys, values;  // the same rows, for an update of the states
  Rows<const T> queries;
  Rows<const double> betas;              // one for each query
  Rows<const bool> excluded_flags;       // for each query and key
  Rows<const int64_t> excluded_indices;  // for each query; those that name no key are ignored

  // The forward pass writes the weighted means of the values.
  Rows<T> means;

  // The backward pass takes the gradient for the means, and writes the others. Those for the keys
  // and the values are padded, and if they are one array it gets their sum.
  Rows<const T> mean_gradients;
  Rows<T> query_gradients, key_gradients, value_gradients;
  Rows<double> beta_gradients;
};

}  // namespace pylca
