// Compiled once for each instruction set.
#include "kernels/table.hpp"

#include "kernels/activation/apply.hpp"
#include "kernels/dictionary/forward.hpp"
#include "kernels/dictionary/fourier/products.hpp"
#include "kernels/hopfield/attention/passes.hpp"
#include "kernels/hopfield/similarities.hpp"
#include "kernels/hopfield/single_query.hpp"
#include "kernels/lca/evaluate.hpp"
#include "kernels/lca/fixed_point_states.hpp"
#include "kernels/lca/gradient/euler_adjoint.hpp"
#include "kernels/lca/gradient/support_gram.hpp"
#include "kernels/lca/simulate/simulator.hpp"
#include "kernels/lca/solve/active_set/solver.hpp"
#include "kernels/lca/solve/convolution/block_descent.hpp"
#include "kernels/lca/solve/convolution/over_relaxation.hpp"
#include "kernels/lca/solve/convolution/position_scan.hpp"
#include "kernels/lca/solve/coordinate/batch.hpp"
#include "kernels/lca/solve/greedy/refit.hpp"
#include "kernels/lca/solve/greedy/select.hpp"
#include "kernels/lca/solve/proximal/passes.hpp"
#include "kernels/lca/solve/proximal/shuffled_sweep.hpp"
#include "kernels/lca/solve/window/solver.hpp"
#include "kernels/lca/solve/window/tables.hpp"
#include "kernels/learn/update.hpp"
#include "kernels/linalg/block_sums.hpp"
#include "kernels/linalg/checksum.hpp"
#include "kernels/linalg/exact_products.hpp"
#include "kernels/linalg/gemv_columns.hpp"
#include "kernels/linalg/int8.hpp"
#include "kernels/stream/fixed.hpp"
#include "kernels/stream/floating.hpp"
#include "kernels/stream/implicit.hpp"
#include "kernels/stream/implicit_fixed.hpp"

namespace pylca::PYLCA_ISA {

template <class T>
constexpr Kernels<T> kTable = {
    .panel = kPanel<T>,
    .all_finite = all_finite<T>,
    .largest_magnitude = largest_magnitude<T>,
    .least = least<T>,
    .first_reaching = first_reaching<T>,
    .to_int16 = kFastPairs ? to_int16<T> : nullptr,
    .correlate = correlate<T>,
    .scale = scale<T>,
    .multiply = multiply<T>,
    .transpose_into = transpose_into<T>,
    .negated_products = negated_products<T>,
    .add_exact_products = add_exact_products<T>,
    .checksum = checksum<T>,
    .measure_row = measure_row<T>,
    .screen = screen<T>,
    .correlate_sparse = correlate_sparse<T>,
    .correlate_listed = correlate_listed<double, T>,
    .subtract_listed = subtract_listed<double, T>,
    .forward_block = forward_block<T>,
    .convolve = convolve<T>,
    .fourier = {transform_filters<T>, fourier_product<false, T>, fourier_product<true, T>},
    .convolved_lasso = {curvature_of<T>, subtract_slots<T>, scan_positions<T>, relax<T>,
                        solve_block<T>},
    .learning = {measure_atoms<T>, update_slice<T>, normalise_atom<T>, update_filter<T>},
    .gradient = {euler_adjoint<T>, support_gram<T>},
    .solve_lasso = solve<T>,
    .solve_separable = solve_by_coordinates<T, SeparableProx>,
    .solve_norm_penalty = solve_by_coordinates<T, GroupProx>,
    .select_atoms = select_atoms<T>,
    .refit = refit<T>,
    .gradient_pass = gradient_pass<T>,
    .sweep_listed = sweep_listed<T>,
    .residual_pass = residual_pass<T>,
    .simulate = simulate<T>,
    .lam_max = lam_max<T>,
    .objective = objective<T>,
    .drive = drive<T>,
    .reconstruct = reconstruct<T>,
    .fixed_point_states = fixed_point_states<T>,
    .push = push<T>,
    .stream_residual = stream_residual<T>,
    .push_fixed = push_fixed<T>,
    .push_implicit = push_implicit<T>,
    .push_implicit_fixed = push_implicit_fixed<T>,
    .retrieve_one = retrieve_one<T>,
    .stage = stage<T>,
    .exact_dot = exact_dot<T>,
    .exact_norm = exact_norm<T>,
    .row_squares = row_squares<T>,
    .add_column_sums = add_column_sums<T>,
    .store_byte_rows = store_byte_rows<T>,
    .screen_bytes = screen_bytes<T>,
    .accumulate_rows = accumulate_rows<T>,
    .online_softmax = online_softmax<T>,
    .merge = merge<T>,
    .is_peaked = is_peaked<T>,
    .quantized_scan = quantized_scan<T>,
    .find_cutoffs = find_cutoffs<T>,
    .rerank = rerank<T>,
    .weigh_shortlist = weigh_shortlist<T>,
    .may_need_refining = may_need_refining<T>,
    .refine = refine<T>,
    .refine_ranks = refine_ranks<T>,
    .score_matches = score_matches<T>,
    .accumulate_about_best = accumulate_about_best<T>,
    .write_states = write_states<T>,
    .write_means = write_means<T>,
    .write_weights = write_weights<T>,
    .write_stats = write_stats<T>,
    .complete_stats = complete_stats<T>,
    .attend = attend<T>,
};

// Constant-initialised: no code of this instruction set runs until it is chosen.
extern constinit const KernelSet kKernels = {
    {find_builtin, find_thresholds, apply_activation, apply_cost,
     differentiate<&Derivatives::by_state>, differentiate<&Derivatives::by_lam>},
    {push_fixed<int16_t>, fixed_residual, push_implicit_fixed<int16_t>},
    kTable<float>,
    kTable<double>,
    {transform_window_filters, measure_window_filter, solve_window}};

}  // namespace pylca::PYLCA_ISA
