// What the kernels of a convolution's stream take. engine/lca/convolution/window.hpp drives them.
#pragma once

#include "kernels/dictionary/fourier/types.hpp"
#include "kernels/lca/solve/convolution/types.hpp"

namespace pylca {

// The lasso on a window of a long one-dimensional signal. The window has room for every atom, so no
// border cuts one short. Each filter's largest tap is near 1, unless it is 0.
struct WindowModel {
  const Convolution<float>* convolution;
  PartitionedFilters<float> partitioned;
  const double* lam;  // by filter; above 0, and possibly infinite
  // By filter: the squared norm, and the absolute cosine with the same filter at the next position.
  double *squares, *coherences;
  double* products;  // as in GramCache, and all known; null if there would be too many
  bool nonneg;
  Index capacity;  // the most atoms in the working set
};

struct WindowTask {
  const double* signal;      // a row of the window's extent for each channel
  Index seen_from, seen_to;  // the entries of each row that count in the objective
  // The positions from `first` up to `last` are coded. Those before `settled` are then final.
  Index first, settled, last;
  Index max_rounds;
  // The codes to start from, and then the result. The atoms ascend, and there is room for
  // `capacity` of them.
  int32_t* atoms;
  double* values;
  Index count;
  bool converged = false;  // the result
};

struct WindowKernels {
  // These two fill in the model's arrays, except for `lam`.
  Index (*transform_filters)(const WindowModel&, Workspace);
  Index (*measure_filter)(const WindowModel&, Index filter, Workspace);
  Index (*solve)(const WindowModel&, WindowTask&, Interrupt, Workspace);
};

}  // namespace pylca
