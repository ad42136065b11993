// Binds activations and penalties.
#pragma once

#include "engine/lca/penalty.hpp"
#include "python/arrays.hpp"
#include "python/call.hpp"

namespace pylca {

struct ActivationBinding {
  static const ActivationKernels& kernels() {
    return current_instruction_set().kernels->activation;
  }

  static Activation built_in(const std::string& name, double parameter) {
    Activation activation{Family::group, 0, parameter, nullptr, nullptr};
    require(name == "Group" || kernels().find_builtin(name.c_str(), activation));
    return activation;
  }

  static Activation compiled(uintptr_t activate, uintptr_t cost) {
    require(activate);
    return {Family::entrywise, 0, 0, reinterpret_cast<UserFunction>(activate),
            reinterpret_cast<UserFunction>(cost)};
  }

  template <ActivationKernels::Map ActivationKernels::* Kernel>
  static py::array map(const Activation& self, py::handle x, py::handle lam, const py::tuple& run) {
    const Index size = Index(py::len(x));
    const double *given = vector_of<double>(x, size), *weights = vector_of<double>(lam, size);
    require(!self.activate || Kernel == &ActivationKernels::activate ||
            Kernel == &ActivationKernels::cost);
    py::array_t<double> values(size);
    double* out = values.mutable_data();
    Call(run).run([&](Job& job) {
      job.for_rows(size, 1024, 64, [&](Worker&, Index first, Index count) {
        (kernels().*Kernel)(self, given + first, weights + first, out + first, count);
      });
    });
    return values;
  }

  static std::unique_ptr<OwnedPenalty> penalty(const Activation& activation, py::handle lam,
                                               bool nonneg, bool convex, double slope,
                                               py::handle labels, py::handle ridges,
                                               const py::tuple& run) {
    const Index atoms = Index(py::len(lam));
    Penalty given{activation, vector_of<double>(lam, atoms), nullptr, nonneg, convex, slope, {},
                  nullptr};
    require(ridges.is_none() || activation.family == Family::elastic_net);
    if (!ridges.is_none()) given.ridges = vector_of<double>(ridges, atoms);
    require(atoms > 0 && !(labels.is_none() && activation.family == Family::group));
    if (!labels.is_none() && activation.family == Family::soft)
      given.activation.family = Family::group;
    if (!labels.is_none()) {
      given.groups.label = vector_of<int32_t>(labels, atoms);
      const auto [least, most] =
          std::minmax_element(given.groups.label, given.groups.label + atoms);
      require(*least == 0 && *most < atoms);
      given.groups.count = *most + 1;
    }
    auto owned = std::make_unique<OwnedPenalty>(given, atoms);
    if (owned->needs_thresholds()) Call(run).run([&](Job& job) { owned->find_thresholds(job); });
    return owned;
  }

  static void bind(py::module_& module) {
    py::class_<Activation>(module, "Activation")
        .def_static("built_in", &built_in)
        .def_static("compiled", &compiled)
        .def("activate", &map<&ActivationKernels::activate>)
        .def("cost", &map<&ActivationKernels::cost>)
        .def("by_state", &map<&ActivationKernels::by_state>)
        .def("by_lam", &map<&ActivationKernels::by_lam>);
    py::class_<OwnedPenalty>(module, "Penalty").def(py::init(&penalty));
  }
};

}  // namespace pylca
