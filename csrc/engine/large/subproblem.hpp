// One signal's problem on a working set of atoms: a small dictionary for the ordinary kernels.
#pragma once

#include <optional>

#include "engine/dictionary/bridge.hpp"
#include "engine/dictionary/packed.hpp"
#include "engine/penalty.hpp"
#include "engine/solve_kernel.hpp"

namespace pylca {

// A signal's code so far.
template <class T>
struct Estimate {
  std::vector<int32_t> atoms;  // ascending
  std::vector<T> values;
  std::vector<double> dual;  // the residual that the gap rests on
  Report report{};
  bool stiff = false;  // passes over the atoms have proved too slow for this signal
};

template <class T>
class Subproblem {
 public:
  // `batch` gives the penalty and the limit on iterations.
  Subproblem(Worker& worker, const Dictionary<T>& dictionary, const SolveTask<T>& batch)
      : worker_(worker), job_(worker), dictionary_(dictionary), batch_(batch) {}

  // Whether the Gram matrix and a dense copy of this many atoms are affordable.
  static bool fits(Index atoms, Index length) {
    return double(atoms) * double(std::max(atoms, length)) <= 0x1p26;
  }

  // Improves the estimate on the given atoms, which ascend and include its own and whole groups.
  void solve(const T* signal, const bool* observed, const std::vector<int32_t>& atoms, double tol,
             Estimate<T>& estimate) {
    const Index count = Index(atoms.size()), length = dictionary_.signal_length();
    const bool whole = count == dictionary_.atom_count(), sparse = dictionary_.view().sparse.starts;
    std::optional<OwnedPenalty> own;
    SolveTask<T> task = task_for(signal, tol, estimate);
    if (!whole) task.penalty = own.emplace(batch_.penalty, atoms).view();

    // Passes get as long as the Gram matrix would take, so a wrong guess at most doubles the time.
    const bool affordable = fits(count, length);
    const double gram_cost = square(double(count)) * double(length);
    const bool greedy = task.penalty.activation.family == Family::hard;
    bool gathered = false;
    if (!affordable || (!estimate.stiff && !greedy && gram_cost > 0x1p24)) {
      sparse ? gather_sparse(atoms, observed) : gather_dense(atoms, observed, true);
      gathered = !sparse;
      const double pass_cost =
          sparse ? 16 * double(values_.size() + 8 * count) : 4 * double(count * length);
      task.dictionary = view_, task.passes = affordable ? 16 + gram_cost / pass_cost : kInfinity;
      run(task, atoms, estimate);
      if (!affordable || !worth_retrying(estimate.report)) return;
      estimate.stiff = true;
    }
    // A small code on many atoms needs few rows of their Gram matrix.
    const bool lazy =
        task.penalty.is_lasso() && (whole || 8 * Index(estimate.atoms.size()) < count);
    if (!gathered) gather_dense(atoms, observed, !(lazy && whole));
    task.dictionary = with_gram(lazy), task.passes = 0;
    run(task, atoms, estimate);
  }

  // The same on all the atoms of an operator, by its products alone.
  void solve_by_products(const T* signal, const bool* observed, double passes,
                         Estimate<T>& estimate) {
    Bridge<T> bridge(worker_, dictionary_, observed);
    SolveTask<T> task = task_for(signal, batch_.tol, estimate);
    task.dictionary = bridge.view(), task.passes = passes;
    std::vector<int32_t> atoms(dictionary_.atom_count());
    std::iota(atoms.begin(), atoms.end(), 0);
    run(task, atoms, estimate);
  }

  bool worth_retrying(const Report& report) const {
    return report.outcome != Outcome::converged && report.outcome < Outcome::no_fixed_point &&
           report.iterations < batch_.max_iterations;
  }

 private:
  SolveTask<T> task_for(const T* signal, double tol, Estimate<T>& estimate) const {
    SolveTask<T> task = batch_;
    task.signals = {signal, 1, dictionary_.signal_length(), 0};
    task.tol = tol;
    task.duals = {estimate.dual.data(), 1, Index(estimate.dual.size()), 0};
    return task;
  }

  void run(SolveTask<T> task, const std::vector<int32_t>& atoms, Estimate<T>& estimate) {
    std::vector<int32_t> places(estimate.atoms.size());
    for (size_t i = 0, place = 0; i < places.size(); ++i) {
      while (atoms[place] != estimate.atoms[i]) ++place;
      places[i] = int32_t(place);
    }
    const int64_t starts[] = {0, int64_t(places.size())}, earlier = estimate.report.iterations;
    task.init = {{}, {starts, places.data(), estimate.values.data()}};
    task.max_iterations = std::max<Index>(batch_.max_iterations - earlier, 1);
    task.reports = &estimate.report;
    const SparseRows<T> codes = run_solver(worker_, dictionary_.kernels(), task);
    if (!codes.starts) throw Cancelled();
    const SparseVector<T> code = codes[0];
    estimate.values.assign(code.value, code.value + code.count);
    estimate.atoms.resize(code.count);
    for (Index i = 0; i < code.count; ++i) estimate.atoms[i] = atoms[code.index[i]];
    estimate.report.iterations += earlier;
  }

  void begin_view(Index count) {
    view_ = {};
    view_.atoms = {nullptr, count, dictionary_.signal_length(), 0};
    view_.exponent = dictionary_.view().exponent;
    view_.depth = dictionary_.view().depth, view_.has_columns = true;
    norms_.resize(count), inverse_norms_.assign(padded(count), 0);
    view_.norms = norms_.data(), view_.inverse_norms = inverse_norms_.data();
  }

  void measure(Index i, const T* values, Index count) {
    norms_[i] = std::sqrt(dictionary_.kernels().reach_of(values, nullptr, count));
    inverse_norms_[i] = inverse_norm<T>(norms_[i]);
  }

  // The lasso's solver needs the norms only from above, so for it those of the whole will do.
  void gather_dense(const std::vector<int32_t>& atoms, const bool* observed, bool exact_norms) {
    const Index count = Index(atoms.size()), length = dictionary_.signal_length();
    const Index stride = row_stride<T>(length);
    const DictionaryView<T>& all = dictionary_.view();
    begin_view(count);
    const Rows<T> rows{rows_.reserve(count * stride), count, length, stride};
    view_.atoms = rows.view(), view_.depth = length;
    exact_norms |= !all.atoms.data;
    if (!exact_norms) view_.norms = all.norms, view_.inverse_norms = all.inverse_norms;
    mask_.assign(padded(length), 0);
    for (Index k = 0; k < length; ++k) mask_[k] = !observed || observed[k];
    const double work = 2 * kReadCost * double(length);
    const Index group = std::max<Index>(4 * rows_per_task(work), 64);
    job_.for_rows(count, group, work, [&](Worker&, Index first, Index size) {
      if (!all.atoms.data) dictionary_.gather(&atoms[first], rows.slice(first, size));
      for (Index i = first; i < first + size; ++i) {
        const T* from = all.atoms.data ? all.atoms[atoms[i]] : rows[i];
        if (observed || from != rows[i])
          dictionary_.kernels().multiply(from, mask_.data(), length, rows[i]);
        if (exact_norms) measure(i, rows[i], length);
      }
    });
  }

  void gather_sparse(const std::vector<int32_t>& atoms, const bool* observed) {
    begin_view(Index(atoms.size()));
    starts_.assign(1, 0), index_.clear(), values_.clear();
    for (const int32_t n : atoms) {
      const SparseVector<T> atom = dictionary_.view().sparse[n];
      for (Index j = 0; j < atom.count; ++j) {
        if (observed && !observed[atom.index[j]]) continue;
        index_.push_back(atom.index[j]), values_.push_back(atom.value[j]);
      }
      const Index first = starts_.back();
      measure(Index(starts_.size()) - 1, values_.data() + first, Index(values_.size()) - first);
      starts_.push_back(int64_t(values_.size()));
    }
    view_.sparse = {starts_.data(), index_.data(), values_.data()};
  }

  DictionaryView<T> with_gram(bool lazy) {
    const Index count = view_.atoms.count, stride = odd_stride<T>(count);
    const Rows<T> gram{gram_.reserve(count * stride), count, count, stride};
    DictionaryView<T> view = view_;
    view.gram = gram.view();
    if (lazy) {
      view.gram_known = known_.reserve(count);
      std::fill_n(view.gram_known, count, false);
    } else {
      compute_gram(job_, dictionary_.kernels(), view_.atoms, gram);
    }
    return view;
  }

  Worker& worker_;
  Job job_;
  const Dictionary<T>& dictionary_;
  const SolveTask<T>& batch_;
  DictionaryView<T> view_{};
  Buffer<T> rows_, gram_;
  Buffer<bool> known_;
  std::vector<double> norms_;
  std::vector<T> inverse_norms_, mask_, values_;
  std::vector<int64_t> starts_;
  std::vector<int32_t> index_;
};

}  // namespace pylca
