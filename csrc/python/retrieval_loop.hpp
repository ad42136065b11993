// Lends the retrieval loop to Python, for memories whose updates are computed on other machines or
// by PyTorch.
#pragma once

#include <cmath>

#include "kernels/hopfield/iterate.hpp"
#include "kernels/hopfield/plan.hpp"
#include "python/arrays.hpp"
#include "python/methods.hpp"

namespace pylca {

inline py::tuple iterate_in_python(Index count, Index max_iterations, py::handle update,
                                   py::handle observe) {
  py::array_t<int64_t> iterations(count);
  py::array_t<bool> converged(count);
  std::vector<MoveHistory> moves(count);
  std::vector<Index> scratch(2 * count);
  const RetrievalProgress progress{iterations.mutable_data(), converged.mutable_data(),
                                   moves.data()};
  const auto update_rows = [&](const Index* rows, Index size, bool precise, Index) {
    const py::tuple found = update(py::array_t<Index>(size, rows), precise);
    const double *move = vector_of<double>(found[0], size),
                 *stopping = vector_of<double>(found[1], size);
    for (Index i = 0; i < size; ++i) progress.record(rows[i], move[i], stopping[i]);
  };
  const Index unconverged = iterate(0, count, max_iterations, progress, scratch.data(), update_rows,
                                    [&] { observe(iterations); });
  return py::make_tuple(iterations, converged, unconverged);
}

// `norms` is None unless the similarity is the cosine.
inline py::array stopping_distances(double tol, py::handle spreads, double beta, Index length,
                                    py::handle norms, double epsilon) {
  const Index count = Index(py::len(spreads));
  const double* spread = vector_of<double>(spreads, count);
  const double* norm = norms.is_none() ? nullptr : vector_of<double>(norms, count);
  const double width = std::sqrt(double(length)) / std::sqrt(beta);
  py::array_t<double> distances(count);
  for (Index i = 0; i < count; ++i) {
    distances.mutable_data()[i] =
        stopping_distance(tol, spread[i], width, norm, norm ? norm[i] : 0, epsilon);
  }
  return distances;
}

inline void bind_retrieval_loop(py::module_& module) {
  bind_methods<RetrieveMethod>(module, "retrieve", kRetrieveMethodNames);
  module.def("iterate", &iterate_in_python);
  module.def("stopping_distances", &stopping_distances);
  module.def("largest_plain_score", [](bool is_float32) {
    return is_float32 ? tuning::kLargestPlainScore<float> : tuning::kLargestPlainScore<double>;
  });
  module.def("retrieve_defaults", [](bool is_float32) {
    const RetrievalStop stop =
        is_float32 ? kDefaultRetrievalStop<float> : kDefaultRetrievalStop<double>;
    return py::make_tuple(stop.tol, stop.max_iterations);
  });
}

}  // namespace pylca
