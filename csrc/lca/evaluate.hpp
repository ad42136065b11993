// Quantities that follow directly from signals and codes.
#pragma once

#include "lca/codes.hpp"
#include "lca/drive.hpp"
#include "lca/fit.hpp"

namespace pylca::PYLCA_ISA {

// The smallest uniform λ at which each signal's code is 0.
template <class T>
Index lam_max(const DictionaryView<T>& dictionary, bool nonneg, Rows<const T> signals, double* out,
              Workspace workspace) {
  Arena arena(workspace);
  Drives<T> input(arena, dictionary.atoms, signals.count);
  if (arena.missing()) return arena.missing();
  input.compute(dictionary.atoms, signals);
  for (Index i = 0; i < signals.count; ++i) {
    Vec<T> peak{};
    for (Index n = 0; n < dictionary.atoms.count; n += kLanes<T>) {
      const Vec<T> drive = load(input.drives[i] + n);
      peak = max(nonneg ? drive : abs(drive), peak);
    }
    out[i] = Rescale(input.exponents[i] + dictionary.exponent)(double(max_lanes(peak)));
  }
  return 0;
}

template <class T>
Index objective(const DictionaryView<T>& dictionary, const double* lam, Rows<const T> signals,
                const CodeRows<T>& codes, double* out, Workspace workspace) {
  Arena arena(workspace);
  const CodeReader<T> reader(arena, codes);
  const Fitter<T> fit(arena, dictionary);
  if (arena.missing()) return arena.missing();
  for (Index i = 0; i < signals.count; ++i) out[i] = fit(signals[i], reader[i], lam).objective();
  return 0;
}

// out = Φa, for at most one panel of codes.
template <class T>
Index reconstruct(const DictionaryView<T>& dictionary, const CodeRows<T>& codes, Rows<T> out,
                  Workspace workspace) {
  Arena arena(workspace);
  CodeReader<T> readers[kPanel<T>];
  for (Index i = 0; i < out.count; ++i) readers[i] = CodeReader<T>(arena, codes);
  const Combiner<T> combine(arena, out.length);
  const Rows<T> sums = arena.take_rows<T>(out.count, out.length);
  if (arena.missing()) return arena.missing();
  SparseVector<T> weights[kPanel<T>];
  for (Index i = 0; i < out.count; ++i) weights[i] = readers[i][i];
  combine(dictionary.atoms, weights, sums);
  const T unit = power_of_two<T>(dictionary.exponent);
  for (Index i = 0; i < out.count; ++i) {
    for (Index k = 0; k < out.length; ++k) out[i][k] = unit * sums[i][k];
  }
  return 0;
}

// The states that go with solved codes: T(u) = a, and u − a is as near Φᵀ(y − Φa) as that allows.
template <class T>
Index fixed_point_states(const DictionaryView<T>& dictionary, Penalty penalty,
                         Rows<const T> signals, const CodeRows<T>& codes, Rows<T> out,
                         Workspace workspace) {
  Arena arena(workspace);
  const CodeReader<T> reader(arena, codes);
  const Fitter<T> fit(arena, dictionary);
  Drives<T> residuals(arena, dictionary.atoms, signals.count);
  if (arena.missing()) return arena.missing();
  for (Index i = 0; i < signals.count; ++i) {
    residuals.exponents[i] = fit(signals[i], reader[i], penalty.lam).exponent;
    copy_padded(residuals.signals[i], fit.residual(), signals.length);
  }
  residuals.correlate(dictionary.atoms);
  for (Index i = 0; i < signals.count; ++i) {
    const Rescale user_units(residuals.exponents[i] + dictionary.exponent);
    for (Index n = 0; n < out.length; ++n) {
      const double lam = penalty.lam[n];
      const double pull = user_units(double(residuals.drives[i][n]));
      out[i][n] = T(clamp(pull, penalty.nonneg ? -kInfinity : -lam, lam));
    }
    const SparseVector<T> code = reader[i];
    for (Index j = 0; j < code.count; ++j) {
      const double a = code.value[j];
      out[i][code.index[j]] = T(a + __builtin_copysign(penalty.lam[code.index[j]], a));
    }
  }
  return 0;
}

}  // namespace pylca::PYLCA_ISA
