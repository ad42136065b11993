// Binds the gradient kernels, as methods of a dictionary that is laid out for them.
#pragma once

#include "engine/lca/gradient.hpp"
#include "python/convolution.hpp"
#include "python/lca.hpp"

namespace pylca {

template <class T>
struct GradientBinding {
  using Self = PatchDictionary<T>;
  using Lca = LcaBinding<T>;

  static std::unique_ptr<Self> make(const py::tuple& given, py::handle filters) {
    const Geometry geometry = ConvolutionBinding<T>::geometry_of(given);
    return std::make_unique<Self>(geometry, rows_of<T>(filters, geometry.filters, geometry.taps()));
  }

  static Rows<T> writeable_rows(py::handle array, Index count, Index length) {
    if (array.is_none()) return {};
    const Rows<const T> rows = rows_of<T>(array, count, length);
    require(rows.stride == length && py::reinterpret_borrow<py::array>(array).writeable());
    return {const_cast<T*>(rows.data), count, length, length};
  }

  static void euler_adjoint(const Self& self, const Dictionary<T>& dictionary, py::handle signals,
                            const OwnedPenalty& penalty, py::handle penalties, py::handle start,
                            py::handle supports, double rate, const py::tuple& gradients,
                            const py::tuple& run) {
    const Geometry& geometry = self.geometry();
    const Index atoms = self.view().atom_count();
    require(atoms == dictionary.atom_count() && geometry.length() == dictionary.signal_length());
    const Rows<const T> rows = Lca::signals_of(dictionary, signals);
    const Penalty& shared = Lca::penalty_of(dictionary, penalty);
    require(rows.count > 0 && !shared.groups.count && !shared.activation.activate);
    const py::array bits = checked_array<uint64_t>(supports, 3);
    require((bits.flags() & py::array::c_style) && bits.shape(1) == rows.count &&
            bits.shape(2) == ceil_div(atoms, 64));
    Trajectories<T> batch{.signals = rows,
                          .start = {},
                          .penalties = Lca::penalties_of(dictionary, penalties, rows.count),
                          .supports = static_cast<const uint64_t*>(bits.data()),
                          .steps = bits.shape(0),
                          .rate = rate};
    if (!start.is_none()) batch.start = rows_of<T>(start, rows.count, atoms);
    const Gradients<T> out{writeable_rows(gradients[0], rows.count, atoms),
                           writeable_rows(gradients[1], rows.count, rows.length),
                           writeable_rows(gradients[2], rows.count, atoms),
                           writeable_rows(gradients[3], geometry.filters, geometry.taps())};
    require(out.states.data && out.signals.data);
    Call(run).run([&](Job& job) { simulate_gradients(job, self, shared, batch, out); });
  }

  static py::array support_gram(const Self& self, py::handle supports, py::handle counts,
                                py::handle values, const py::tuple& run) {
    const Rows<const T> rows = rows_of<T>(values);
    const Rows<const int32_t> index = rows_of<int32_t>(supports, rows.count, rows.length);
    const int64_t* sizes = vector_of<int64_t>(counts, rows.count);
    for (Index i = 0; i < rows.count; ++i) require(sizes[i] >= 0 && sizes[i] <= rows.length);
    const NewRows<T> out(rows.count, rows.length);
    Call(run).run([&](Job& job) { pylca::support_gram(job, self, index, sizes, rows, out.rows); });
    return out.array;
  }

  static void bind(py::module_& module, const char* name) {
    py::class_<Self>(module, name)
        .def(py::init(&make))
        .def("euler_adjoint", &euler_adjoint)
        .def("support_gram", &support_gram);
  }
};

}  // namespace pylca
