// Binds what a convolution's stream needs. pylca/_audio/window.py moves the window.
#pragma once

#include "engine/dictionary/placed_filters.hpp"
#include "engine/lca/convolution/window.hpp"
#include "engine/lca/convolution/window_prediction.hpp"
#include "python/convolution.hpp"

namespace pylca {

struct WindowBinding {
  static auto make(const py::tuple& given, py::handle filters, py::handle lam, bool nonneg,
                   const py::tuple& run) {
    const Geometry geometry = ConvolutionBinding<double>::geometry_of(given);
    const Axis& axis = geometry.axes[2];
    require(geometry.positions() == axis.positions && geometry.runs() == geometry.channels);
    require((axis.positions - 1) * axis.stride + padded(axis.size) <= axis.extent);
    const Rows<const double> rows = rows_of<double>(filters, geometry.filters, geometry.taps());
    const double* weights = vector_of<double>(lam, geometry.filters);
    std::unique_ptr<WindowLasso> made;
    Call(run).run([&](Job& job) {
      made = std::make_unique<WindowLasso>(job, geometry, rows, weights, nonneg);
    });
    return made;
  }

  static py::tuple solve(WindowLasso& self, py::handle signal, const py::tuple& seen,
                         const py::tuple& positions, Index max_rounds, py::handle atoms,
                         py::handle values, const py::tuple& run) {
    const Geometry& geometry = self.model().convolution->geometry;
    const Index extent = geometry.axes[2].extent, count = Index(py::len(atoms));
    const Rows<const double> rows = rows_of<double>(signal, geometry.channels, extent);
    const Buffer<int32_t> new_atoms(self.model().capacity);
    const Buffer<double> new_values(self.model().capacity);
    WindowTask task{rows.data,
                    seen[0].cast<Index>(),
                    seen[1].cast<Index>(),
                    positions[0].cast<Index>(),
                    positions[1].cast<Index>(),
                    positions[2].cast<Index>(),
                    max_rounds,
                    new_atoms.data(),
                    new_values.data(),
                    count};
    require(rows.stride == extent && count <= self.model().capacity);
    require(0 <= task.seen_from && task.seen_from <= task.seen_to && task.seen_to <= extent);
    require(0 <= task.first && task.last <= geometry.positions());
    std::copy_n(vector_of<int32_t>(atoms, count), count, task.atoms);
    std::copy_n(vector_of<double>(values, count), count, task.values);
    require(std::is_sorted(task.atoms, task.atoms + count));
    require(!count || (task.atoms[0] >= task.first * geometry.filters &&
                       task.atoms[count - 1] < task.last * geometry.filters));
    Call(run).run([&](Job& job) { self.solve(job, task); });
    return py::make_tuple(py::array_t<int32_t>(task.count, task.atoms),
                          py::array_t<double>(task.count, task.values), task.converged);
  }

  static py::array predict(py::handle signal, Index count, const py::tuple& run) {
    const Rows<const double> past = rows_of<double>(signal);
    require(count >= 0);
    const NewRows<double> future(past.count, count);
    Call(run).run([&](Job&) {
      for (Index c = 0; c < past.count; ++c)
        predict_linearly({past[c], size_t(past.length)}, {future.rows[c], size_t(count)});
    });
    return future.array;
  }

  // `given` is (filters, the place of each atom's first tap, each atom's filter).
  static PlacedFilters placed_of(const py::tuple& given) {
    const Index count = Index(py::len(given[1]));
    const PlacedFilters atoms{rows_of<double>(given[0]), vector_of<int64_t>(given[1], count),
                              vector_of<int32_t>(given[2], count), count};
    require(std::all_of(atoms.filters, atoms.filters + count,
                        [&](Index k) { return k >= 0 && k < atoms.bank.count; }));
    return atoms;
  }

  static void add_filters(const py::tuple& given, py::handle weights, py::array signal,
                          const py::tuple& run) {
    const PlacedFilters atoms = placed_of(given);
    const Rows<const double> rows = rows_of<double>(signal);
    require(rows.count > 0 && rows.stride == rows.length);
    const Rows<double> out{static_cast<double*>(signal.mutable_data()), rows.count, rows.length,
                           rows.stride};
    const double* values = vector_of<double>(weights, atoms.count);
    Call(run).run([&](Job& job) { atoms.add(job, values, out); });
  }

  static py::array correlate_filters(const py::tuple& given, py::handle signal,
                                     const py::tuple& run) {
    const PlacedFilters atoms = placed_of(given);
    const Rows<const double> rows = rows_of<double>(signal);
    require(rows.count > 0);
    const NewRows<double> out(1, atoms.count, false);
    Call(run).run([&](Job& job) { atoms.correlate(job, rows, out.rows.data); });
    return out.array;
  }

  static void bind(py::module_& module) {
    py::class_<WindowLasso>(module, "WindowLasso").def(py::init(&make)).def("solve", &solve);
    module.def("add_filters", &add_filters).def("correlate_filters", &correlate_filters);
    module.def("predict_linearly", &predict);
  }
};

}  // namespace pylca
