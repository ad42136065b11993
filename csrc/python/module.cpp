// pylca._native. Its signatures are documented in pylca/_native.pyi.
#include "python/activation.hpp"
#include "python/attention.hpp"
#include "python/capsules.hpp"
#include "python/conversions.hpp"
#include "python/convolution.hpp"
#include "python/gradient.hpp"
#include "python/greedy.hpp"
#include "python/hopfield.hpp"
#include "python/lca.hpp"
#include "python/learn.hpp"
#include "python/methods.hpp"
#include "python/retrieval_loop.hpp"
#include "python/stream.hpp"
#include "python/window.hpp"

namespace pylca {

static py::dict supported_instruction_sets() {
  py::dict supported;
  for (const InstructionSet& set : instruction_sets()) supported[set.name] = set.supported;
  return supported;
}

// Python estimates each call's memory first, but how far a solver's arrays grow depends on the
// data.
static void translate_bad_alloc(std::exception_ptr error) {
  try {
    std::rethrow_exception(error);
  } catch (const std::bad_alloc&) {
    py::set_error(py::module_::import("pylca._core.errors").attr("TooLargeError"),
                  "The call ran out of memory; pass fewer or shorter rows at a time, use fewer "
                  "threads, or ask for a sparser result");
  }
}

template <class T>
static void bind_dictionary(py::module_& module, const char* name) {
  LcaBinding<T>::bind(GreedyBinding<T>::bind(LearnBinding<T>::bind(
      ConvolutionBinding<T>::bind(DictionaryBinding<T>::bind(module, name)))));
}

PYBIND11_MODULE(_native, module) {
  PYBIND11_NUMPY_DTYPE(Report, objective, gap, residual, iterations, outcome, methods);
  PYBIND11_NUMPY_DTYPE(RetrievalStats, energy, weight, entropy, index, mass, longest);
  prepare_for_fork();
  py::register_local_exception_translator(translate_bad_alloc);

  module.attr("CONVERGED") = int(Outcome::converged);
  module.attr("OUT_OF_ITERATIONS") = int(Outcome::out_of_iterations);
  module.attr("OUT_OF_PRECISION") = int(Outcome::out_of_precision);
  module.attr("NO_FIXED_POINT") = int(Outcome::no_fixed_point);
  module.attr("COLLINEAR") = int(Outcome::collinear);
  module.attr("INFEASIBLE") = int(Outcome::infeasible);
  module.attr("NOT_A_NUMBER") = int(Outcome::not_a_number);
  module.attr("OVERFLOWED") = int(Outcome::overflowed);
  module.attr("DIVERGED") = int(Outcome::diverged);
  module.attr("STOPPED") = int(Outcome::stopped);
  module.attr("UNSUITED") = kUnsuited;
  module.attr("FIRST_SATURATION") = kFirstSaturation;
  module.attr("PUSH_NOT_FINITE") = int(Pushed::not_finite);
  module.attr("PUSH_DIVERGED") = int(Pushed::diverged);
  module.attr("PUSH_BUSY") = int(Pushed::busy);
#if defined(__clang__)
  module.attr("COMPILER") = "Clang " __clang_version__;
#else
  module.attr("COMPILER") = "GCC " __VERSION__;
#endif
  module.attr("OPENMP") = openmp_version();

  module.def("borrow_threads", [](uintptr_t region) {
    return reinterpret_cast<uintptr_t>(borrow_threads(reinterpret_cast<ParallelRegion>(region)));
  });
  module.def("default_threads", &default_threads);
  module.def("instruction_sets", &supported_instruction_sets);
  module.def("instruction_set", [] { return current_instruction_set().name; });
  module.def("select_instruction_set", &select_instruction_set);

  module.def("solve_defaults", &solve_defaults);
  bind_methods<SolveMethod>(module, "solve", kSolveMethodNames);
  bind_methods<SimulateMethod>(module, "simulate", kSimulateMethodNames);

  ConversionBinding<float>::bind(module);
  ConversionBinding<double>::bind(module);
  ActivationBinding::bind(module);
  bind_dictionary<float>(module, "Dictionary32");
  bind_dictionary<double>(module, "Dictionary64");
  GradientBinding<float>::bind(module, "Patches32");
  GradientBinding<double>::bind(module, "Patches64");
  bind_retrieval_loop(module);
  bind_attention(module);
  MemoryBinding<float>::bind(module, "Memory32");
  MemoryBinding<double>::bind(module, "Memory64");
  StreamBinding<float>::bind(module, "Stream32", "FixedStream32", "Factors32");
  StreamBinding<double>::bind(module, "Stream64", "FixedStream64", "Factors64");
  WindowBinding::bind(module);
  module.def("c_api", &c_api);
}

}  // namespace pylca
