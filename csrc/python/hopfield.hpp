// Binds Memory and the Hopfield drivers.
#pragma once

#include "engine/hopfield.hpp"
#include "python/arrays.hpp"
#include "python/call.hpp"

namespace pylca {

template <class T>
struct MemoryBinding {
  using Self = Memory<T>;

  static Rows<const T> contiguous_rows(py::handle array, Index length = -1) {
    const Rows<const T> rows = rows_of<T>(array, -1, length);
    require(rows.stride > 0);
    return rows;
  }

  static std::unique_ptr<Self> create(py::handle patterns, const py::tuple& run) {
    const Rows<const T> rows = contiguous_rows(patterns);
    require(rows.count > 0);
    std::unique_ptr<Self> self;
    Call(run).run([&](Job& job) { self = std::make_unique<Self>(job, rows); });
    return self;
  }

  static py::array step(const Self& self, py::handle queries, double beta, const py::tuple& run) {
    const Rows<const T> rows = contiguous_rows(queries, self.length());
    const NewRows<T> states(rows.count, rows.length, is_batch(queries));
    Call(run).run([&](Job& job) {
      require_finite(job, self.kernels(), rows, "Q");
      pylca::step(job, self, {rows.data, nullptr, nullptr, 0, rows.count, beta}, states.rows.data);
    });
    return states.array;
  }

  static py::array read(const Self& self, py::handle queries, double beta, const py::tuple& run) {
    const Rows<const T> rows = contiguous_rows(queries, self.length());
    py::array_t<Reading> readings(rows.count);
    Reading* out = readings.mutable_data();
    Call(run).run([&](Job& job) {
      require_finite(job, self.kernels(), rows, "Q");
      pylca::read(job, self, {rows.data, nullptr, nullptr, 0, rows.count, beta}, out);
    });
    return readings;
  }

  static py::tuple retrieve(const Self& self, py::handle queries, double beta, double tol,
                            Index max_iterations, py::handle observe, const py::tuple& run) {
    const Rows<const T> rows = contiguous_rows(queries, self.length());
    const NewRows<T> states(rows.count, rows.length);
    py::array_t<int64_t> iterations(rows.count);
    py::array_t<bool> converged(rows.count);
    int64_t* iteration = iterations.mutable_data();
    bool* settled = converged.mutable_data();
    Index unconverged = 0;
    Call call(run);
    call.run([&](Job& job) {
      require_finite(job, self.kernels(), rows, "Q");
      std::copy_n(rows.data, rows.count * rows.length, states.rows.data);
      unconverged = pylca::retrieve(job, self, states.rows, beta, {tol, max_iterations}, iteration,
                                    settled, [&] {
                                      if (!observe.is_none())
                                        call.with_gil([&] { observe(states.array, iterations); });
                                    });
    });
    return py::make_tuple(states.array, iterations, converged, unconverged);
  }

  static py::object centre(py::handle object) {
    const Self& self = object.cast<Self&>();
    if (!self.view().centre) return py::none();
    return read_only_view<T>({self.view().centre, 1, self.length(), self.length()}, object);
  }

  static void bind(py::module_& module, const char* name) {
    py::class_<Self>(module, name)
        .def(py::init(&create))
        .def_property_readonly("exponent", [](const Self& self) { return self.view().exponent; })
        .def_property_readonly(
            "offsets",
            [](py::handle self) { return read_only_view(self.cast<Self&>().view().offsets, self); })
        .def_property_readonly("centre", &centre)
        .def("step", &step)
        .def("read", &read)
        .def("retrieve", &retrieve);
  }
};

}  // namespace pylca
