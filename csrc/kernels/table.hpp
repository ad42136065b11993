// The kernels of one instruction set, as a table: dispatch happens once, when a network is built.
#pragma once

#include "kernels/dictionary/fourier/types.hpp"
#include "kernels/hopfield/attention/types.hpp"
#include "kernels/lca/gradient/types.hpp"
#include "kernels/lca/simulate/types.hpp"
#include "kernels/lca/solve/convolution/types.hpp"
#include "kernels/lca/solve/greedy/types.hpp"
#include "kernels/lca/solve/proximal/types.hpp"
#include "kernels/lca/solve/types.hpp"
#include "kernels/lca/solve/window/types.hpp"
#include "kernels/lca/types.hpp"
#include "kernels/learn/types.hpp"
#include "kernels/stream/implicit_types.hpp"
#include "kernels/stream/types.hpp"

namespace pylca {

template <class T>
struct Kernels {
  Index panel;  // vectors that the tiled products take at once
  bool (*all_finite)(const T* x, Index count);
  T (*largest_magnitude)(const T* x, Index count);
  T (*least)(const T* x, Index count);
  Index (*first_reaching)(const T* x, Index first, Index last, bool both_signs, T floor);
  void (*to_int16)(const T* x, Index length, double norm, Pair* to);  // null if it does not pay
  Index (*correlate)(Rows<const T> stored, Rows<const T> vectors, Rows<T> out, Workspace);
  void (*scale)(const T* from, Index count, T factor, T* to);
  void (*multiply)(const T* from, const T* factors, Index count, T* to);
  void (*transpose_into)(Rows<const T> from, T factor, Rows<T> to);
  void (*negated_products)(Rows<const T> matrix, const T* x, T* out);
  Index (*add_exact_products)(Rows<const T> left, Rows<const T> right, bool symmetric,
                              Rows<const T> next, Rows<double> out, Workspace);
  uint32_t (*checksum)(Rows<const T> part, const T* origin);
  RowSizes (*measure_row)(const T* row, Index length, Pair* int8_rows);
  Index (*screen)(Rows<const Pair> int8_rows, const T* steps, Rows<const T> vectors, Rows<T> out,
                  Workspace);
  Index (*correlate_sparse)(SparseRows<T> stored, Rows<const T> vectors, Rows<T> out, Workspace);
  void (*correlate_listed)(const DictionaryView<T>&, const int32_t* atoms, Index count,
                           const double* v, double* out);
  void (*subtract_listed)(const DictionaryView<T>&, SparseVector<double> code, double* v);
  void (*forward_block)(const DictionaryView<T>&, Index first, Rows<const T> codes, Rows<T> out);
  Index (*convolve)(const Convolution<T>&, const T* v, Index first, Index count, T* out, Workspace);
  FourierKernels<T> fourier;
  ConvolvedLassoKernels<T> convolved_lasso;
  LearningKernels<T> learning;
  GradientKernels<T> gradient;

  using Solve = Index (*)(const SolveTask<T>&, SparseRows<T>& codes, Interrupt, Workspace);
  Solve solve_lasso, solve_separable, solve_norm_penalty;
  using Greedy = Index (*)(const GreedyTask<T>&, SparseRows<T>& codes, Interrupt, Workspace);
  Greedy select_atoms, refit;
  GradientSums (*gradient_pass)(const GradientPass<T>&, Index first, Index count);
  void (*sweep_listed)(const GradientPass<T>&, Rows<const T> atoms, const int32_t* order,
                       Index count, T* residual);
  ResidualSums (*residual_pass)(const ResidualPass<T>&, Index first, Index count);
  Index (*simulate)(const SimulateTask<T>&, SparseRows<T>& codes, Interrupt, Workspace);
  Index (*lam_max)(const DictionaryView<T>&, const Penalty&, Rows<const T> signals, double* out,
                   Workspace);
  Index (*objective)(const DictionaryView<T>&, const Penalty&, Rows<const T> signals,
                     const CodeRows<T>&, double* out, Workspace);
  Index (*drive)(const DictionaryView<T>&, Rows<const T> signals, Rows<double> out, Workspace);
  Index (*reconstruct)(const DictionaryView<T>&, const CodeRows<T>&, Rows<T> out, Workspace);
  Index (*fixed_point_states)(const DictionaryView<T>&, const Penalty&, Rows<const T> signals,
                              Rows<const bool> mask, const CodeRows<T>&, Rows<T> out, Workspace);

  Index (*push)(const StreamModel<T>&, T* memory, const T* frame, T* codes, Pushed&, Interrupt,
                Workspace);
  Index (*stream_residual)(const StreamModel<T>&, const T* memory, double& residual, Workspace);
  Index (*push_fixed)(const FixedModel&, FixedMemory, const T* frame, T* codes, Pushed&, Interrupt,
                      Workspace);
  Index (*push_implicit)(const ImplicitModel<T>&, T* memory, const T* frame, T* codes, Pushed&,
                         Interrupt, Workspace);
  Index (*push_implicit_fixed)(const FixedImplicitModel&, FixedImplicitMemory, const T* frame,
                               T* codes, Pushed&, Interrupt, Workspace);

  Index (*retrieve_one)(const SingleQueryTask<T>&, SingleQueryResult&, Workspace);
  void (*stage)(const Table<T>&, Index first, Rows<T> out);
  double (*exact_dot)(const T* x, const T* y, Index length);
  double (*exact_norm)(const T* x, Index length);
  void (*row_squares)(Rows<const T> block, double* out);
  void (*add_column_sums)(Rows<const T> block, const double* origin, double times, double* sums,
                          double* squares);
  Index (*store_byte_rows)(Rows<const T> block, ByteRows, Index first, ByteSizes*, Workspace);
  Index (*screen_bytes)(ByteRows, Index first, Index last, const T* steps, Rows<const T> vectors,
                        ByteSizes*, Rows<T> out, Workspace);
  Index (*accumulate_rows)(const Table<T>&, const SparseVector<T>* weights, Rows<T> sums, Interrupt,
                           Workspace);
  Index (*online_softmax)(const MemoryView<T>&, const Queries<T>&, Index first, Index last,
                          const SoftmaxAccumulator<T>&, Workspace);
  void (*merge)(const SoftmaxAccumulator<T>&, const SoftmaxAccumulator<T>& more, Index queries);
  Index (*is_peaked)(const MemoryView<T>&, const Queries<T>&, Selection, bool& peaked, Workspace);
  Index (*quantized_scan)(const MemoryView<T>&, const Queries<T>&, Index first, Index last,
                          const QuantizedScores<T>&, Softmax* totals, Workspace);
  Index (*find_cutoffs)(const MemoryView<T>&, const Queries<T>&, Selection, bool stale,
                        const QuantizedScores<T>&, Workspace);
  Index (*rerank)(const MemoryView<T>&, const Queries<T>&, const QuantizedScores<T>&,
                  Shortlist<T>* lists, Interrupt, Workspace);
  Index (*weigh_shortlist)(const MemoryView<T>&, const Queries<T>&, Index i, Selection,
                           bool statistics, Shortlist<T>&, RetrievalStats&, Workspace);
  Index (*may_need_refining)(const MemoryView<T>&, const Queries<T>&, bool& needed, Workspace);
  Index (*refine)(const MemoryView<T>&, const Queries<T>&, Index i, Selection, Shortlist<T>&,
                  Workspace);
  Index (*refine_ranks)(const MemoryView<T>&, const Queries<T>&, Index i, Index top, Index last,
                        Shortlist<T>&, double* keys, Workspace);
  Index (*score_matches)(const MemoryView<T>&, const Queries<T>&, Index i, Match*, Index count,
                         Workspace);
  Index (*accumulate_about_best)(const Table<T>&, SparseVector<T> weights, Index best, T* sum,
                                 Workspace);
  void (*write_states)(const MemoryView<T>&, const Queries<T>&, const SoftmaxAccumulator<T>&,
                       T* states, T* lows, const Convergence*);
  void (*write_means)(const Queries<T>&, const SoftmaxAccumulator<T>&, T* means);
  void (*write_weights)(const Softmax&, Index count, T* scores);
  void (*write_stats)(const MemoryView<T>&, const Queries<T>&, const SoftmaxAccumulator<T>&,
                      RetrievalStats*);
  void (*complete_stats)(const MemoryView<T>&, const Queries<T>&, Index i, RetrievalStats&);
  Index (*attend)(const AttentionTask<T>&, bool& sound, Interrupt, Workspace);
};

struct ActivationKernels {
  bool (*find_builtin)(const char* name, Activation&);
  void (*thresholds)(const Activation&, bool nonneg, const double* lam, double* out, Index count);
  using Map = void (*)(const Activation&, const double* x, const double* lam, double* out,
                       Index count);
  Map activate, cost;
  Map by_state, by_lam;  // the derivatives of a built-in T, at the state that gives the code x
};

struct IntegerKernels {
  Index (*push)(const FixedModel&, FixedMemory, const int16_t* frame, int16_t* codes, Pushed&,
                Interrupt, Workspace);
  Index (*residual)(const FixedModel&, FixedMemory, double& residual, Workspace);
  Index (*push_implicit)(const FixedImplicitModel&, FixedImplicitMemory, const int16_t* frame,
                         int16_t* codes, Pushed&, Interrupt, Workspace);
};

struct KernelSet {
  ActivationKernels activation;
  IntegerKernels integer;
  Kernels<float> float32;
  Kernels<double> float64;
  WindowKernels window;
};

}  // namespace pylca
