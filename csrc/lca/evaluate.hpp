// Quantities that follow directly from signals and codes.
#pragma once

#include "activation/group.hpp"
#include "lca/codes.hpp"
#include "lca/drive.hpp"
#include "lca/fit.hpp"

namespace pylca::PYLCA_ISA {

// The strongest pull of each signal on any atom or group.
template <class T>
Index lam_max(const DictionaryView<T>& dictionary, const Penalty& penalty, Rows<const T> signals,
              double* out, Workspace workspace) {
  Arena arena(workspace);
  Drives<T> input(arena, dictionary, signals.count);
  if (arena.missing()) return arena.missing();
  input.compute(signals);
  for (Index i = 0; i < signals.count; ++i) {
    const T* drive = input.drives[i];
    Vec<T> peaks{};
    for (Index n = 0; n < dictionary.atoms.count; n += kLanes<T>) {
      peaks = max(penalty.nonneg ? load(drive + n) : abs(load(drive + n)), peaks);
    }
    double peak = max_lanes(peaks);
    for (Index g = 0; g < penalty.groups.count; ++g) {
      peak = max(peak, group_norm(penalty, g, [=](Index n) { return drive[n]; }));
    }
    out[i] = Rescale(input.exponents[i] + dictionary.exponent)(peak);
  }
  return 0;
}

template <class T>
Index objective(const DictionaryView<T>& dictionary, const Penalty& penalty, Rows<const T> signals,
                const CodeRows<T>& codes, double* out, Workspace workspace) {
  Arena arena(workspace);
  const CodeReader<T> reader(arena, codes);
  Fitter<T> fit(arena, dictionary, penalty);
  if (arena.missing()) return arena.missing();
  for (Index i = 0; i < signals.count; ++i) out[i] = fit(signals[i], reader[i]).objective();
  return 0;
}

// out = Φᵀy.
template <class T>
Index drive(const DictionaryView<T>& dictionary, Rows<const T> signals, Rows<double> out,
            Workspace workspace) {
  Arena arena(workspace);
  Drives<T> input(arena, dictionary, signals.count);
  if (arena.missing()) return arena.missing();
  input.compute(signals);
  for (Index i = 0; i < signals.count; ++i) {
    const Rescale user_units(input.exponents[i] + dictionary.exponent);
    for (Index n = 0; n < out.length; ++n) out[i][n] = user_units(double(input.drives[i][n]));
  }
  return 0;
}

// out = Φa, for at most one panel of codes.
template <class T>
Index reconstruct(const DictionaryView<T>& dictionary, const CodeRows<T>& codes, Rows<T> out,
                  Workspace workspace) {
  Arena arena(workspace);
  CodeReader<T> readers[kPanel<T>];
  for (Index i = 0; i < out.count; ++i) readers[i] = CodeReader<T>(arena, codes);
  const Synthesiser<T> combine(arena, dictionary);
  const Rows<T> sums = arena.take_rows<T>(out.count, out.length);
  if (arena.missing()) return arena.missing();
  SparseVector<T> weights[kPanel<T>] = {};
  for (Index i = 0; i < out.count; ++i) weights[i] = readers[i][i];
  combine(weights, sums);
  const T unit = power_of_two<T>(dictionary.exponent);
  for (Index i = 0; i < out.count; ++i) {
    for (Index k = 0; k < out.length; ++k) out[i][k] = unit * sums[i][k];
  }
  return 0;
}

}  // namespace pylca::PYLCA_ISA
