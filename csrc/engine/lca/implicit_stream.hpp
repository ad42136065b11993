// Implicit streams. They allocate while they are set up, and afterwards never allocate or throw.
#pragma once

#include <stdexcept>

#include "engine/dictionary/svd.hpp"
#include "engine/lca/stream.hpp"

namespace pylca {

// The tables of an ImplicitModel, which do not depend on the steps, so streams may share them. The
// penalty must outlive them.
template <class T>
class ImplicitTables {
 public:
  ImplicitTables(Job& job, const Dictionary<T>& dictionary, const Penalty& penalty)
      : kernels(dictionary.kernels()),
        count_(dictionary.atom_count()),
        rank_(std::min(count_, dictionary.signal_length())),
        left_(rank_, dictionary.signal_length()),
        right_(count_, rank_),
        singular_(1, rank_),
        by_atom_(3, count_) {
    // The step needs the proximal map of any multiple of the penalty. For a cost that is not
    // convex, that map would also have other fixed points than the network.
    const Family family = penalty.activation.family;
    if (family != Family::soft && family != Family::elastic_net && family != Family::group)
      throw std::invalid_argument("an implicit stream needs Soft, ElasticNet or Group");
    const DictionaryView<T>& view = dictionary.view();
    const Svd svd = thin_svd(job, equilibrate(view, penalty).view());
    for (Index k = 0; k < rank_; ++k) {
      std::copy_n(svd.left[k], view.atoms.length, left_[k]);
      for (Index n = 0; n < count_; ++n) right_[n][k] = T(svd.right[k][n]);
    }
    std::copy_n(svd.values.data(), rank_, singular_[0]);
    model_.left = left_.view(), model_.right = right_.view(), model_.singular = singular_[0];
    model_.scales = by_atom_[0], model_.lam = by_atom_[1];
    model_.ridges = penalty.has_ridge() ? by_atom_[2] : nullptr;
    model_.groups = penalty.groups, model_.nonneg = penalty.nonneg;
    model_.is_complex = view.is_complex;
  }

  // A model that lacks only its steps.
  const ImplicitModel<T>& model() const { return model_; }
  // The dt/τ that works on most data: 1 over the largest squared norm of an atom.
  double usual_rate() const { return Rescale(-2 * exponent_)(1 / square(longest_)); }
  // The kernels' t for a dt/τ.
  T own_rate(double rate) const { return T(Rescale(2 * exponent_)(rate)); }

  const Kernels<T>& kernels;

 private:
  // Scales each atom by a power of two, to within a factor of 2 of the longest, and that to a norm
  // near 1. One step size then suits them all. The atoms of a group share a scale.
  Matrix<double> equilibrate(const DictionaryView<T>& view, const Penalty& penalty) {
    const double longest = *std::max_element(view.norms, view.norms + count_);
    const int own = longest > 0 ? exponent_of(1.5 * longest) : 0;
    exponent_ = view.exponent + own, longest_ = longest > 0 ? std::ldexp(longest, -own) : 1;
    Matrix<double> atoms(count_, view.atoms.length);
    const Groups& groups = penalty.groups;
    for (Index g = 0; g < (groups.count ? groups.count : count_); ++g) {
      double norm = 0;
      for_atoms_of(groups, g, [&](Index n) { norm = std::max(norm, view.norms[n]); });
      // The margin keeps rounding from deciding a ratio of exactly 2.
      const int shift = norm > 0 ? std::min(exponent_of(1.01 * longest / norm), 30) : 0;
      const double scale = std::ldexp(1, shift - exponent_), factor = std::ldexp(1, shift - own);
      if (!std::isnormal(T(scale)) || !std::isnormal(usual_rate()))
        throw std::invalid_argument(
            "Phi is too large or too small for an implicit stream; rescale it");
      for_atoms_of(groups, g, [&](Index n) {
        for (Index k = 0; k < view.atoms.length; ++k) atoms[n][k] = factor * view.atoms[n][k];
        by_atom_[0][n] = T(scale), by_atom_[1][n] = T(penalty.lam[n] * scale);
        by_atom_[2][n] = T(penalty.ridge(n) * scale * scale);
      });
    }
    return atoms;
  }

  Index count_, rank_;
  Matrix<T> left_, right_, singular_;
  Matrix<T> by_atom_;  // the scales, λ and the ridges
  int exponent_ = 0;   // the longest atom's norm is longest_ · 2^exponent_
  double longest_ = 1;
  ImplicitModel<T> model_{};
};

struct ImplicitOptions {
  Index steps;
  double rate, rate_start;  // dt/τ at the last and the first step of a frame; 0 for the default
  bool warm;
};

template <class T>
class ImplicitStream final : public Stream<T> {
 public:
  ImplicitStream(std::shared_ptr<const ImplicitTables<T>> tables, ImplicitOptions options)
      : Stream<T>({tables->model().left.length, tables->model().right.count, options.steps}),
        tables_(std::move(tables)),
        options_(with_defaults(options, tables_->usual_rate())),
        model_(tables_->model()),
        room_(model_.memory_length()),
        scratch_(2 * model_.left.count) {
    const double growth = options_.rate_start / options_.rate;
    model_.steps = options.steps, model_.warm = options.warm;
    model_.first_dt = tables_->own_rate(options_.rate_start), model_.growth = T(growth);
    model_.fall = T(std::pow(growth, -1 / std::max(double(options.steps - 1), 1.0)));
    workspace_ = Buffer<char>(workspace_bytes(tables_->kernels));
    this->set_memory(room_.data(), room_.size());
  }

  Index workspace_bytes(const Kernels<T>& kernels) const {
    Pushed unused;
    return kernels.push_implicit(model_, nullptr, nullptr, nullptr, unused, kUninterrupted, {});
  }

  Pushed push(const T* frame, T* codes, Interrupt interrupt) override {
    Pushed outcome;
    tables_->kernels.push_implicit(model_, room_.data(), frame, codes, outcome, interrupt,
                                   {workspace_.data(), workspace_.size()});
    return outcome;
  }

  void write_states(T* out) const override {
    for (Index n = 0; n < model_.right.count; ++n) out[n] = T(state(n));
  }

  double residual() const override {
    const Index count = model_.right.count, rank = model_.left.count;
    const T *z = room_.data(), *frame = z + 2 * count + rank;
    // Φᵀy and Φᵀ(y − Φa), before the product with V and the scales.
    double *drive = scratch_.data(), *correlation = drive + rank;
    for (Index k = 0; k < rank; ++k) {
      const double s = model_.singular[k];
      correlation[k] = drive[k] =
          s * tables_->kernels.exact_dot(model_.left[k], frame, model_.left.length);
    }
    for (Index n = 0; n < count; ++n) {
      for (Index k = 0; z[n] && k < rank; ++k)
        correlation[k] -= square(double(model_.singular[k])) * model_.right[n][k] * z[n];
    }
    const auto at_atom = [&](const double* x, Index n) {
      return std::inner_product(x, x + rank, model_.right[n], 0.0) / model_.scales[n];
    };
    const double speed = largest([&](Index n) { return at_atom(correlation, n) - leak(n); });
    const double peak = largest([&](Index n) { return at_atom(drive, n); });
    return speed > 0 ? speed / (peak > 0 ? peak : largest([&](Index n) { return state(n); })) : 0;
  }

  const ImplicitModel<T>& model() const { return model_; }
  const ImplicitOptions& options() const { return options_; }

 private:
  // A large t finds the large codes quickly, and a small one settles the rest. So by default t
  // falls, by a factor of 4 in 3 steps, and of at most 64 in all. Where λ is high, only steps near
  // or below the usual one make progress, so a sixth of the fall lies below it.
  static ImplicitOptions with_defaults(ImplicitOptions options, double usual) {
    double &rate = options.rate, &start = options.rate_start;
    if (!rate && !start) {
      const double octaves = std::min(double(options.steps - 1) * 2 / 3, 6.0);
      rate = usual * std::exp2(-octaves / 6), start = rate * std::exp2(octaves);
    }
    if (!rate) rate = std::min(usual, start);
    if (start && start < rate)
      throw std::invalid_argument(
          "dt_start must be at least dt, since the step falls from one to the other");
    if (!start || options.steps == 1) start = rate;
    if (!(rate >= 1e-9 * usual && start <= 1e9 * usual))
      throw std::invalid_argument(
          "dt and dt_start must be within a factor of 1e9 of the default dt");
    return options;
  }

  // The network's leak u − a is the slope of the penalty, which is w/t in the kernels' units.
  double leak(Index n) const {
    return room_[model_.right.count + n] / double(tables_->own_rate(options_.rate)) /
           model_.scales[n];
  }
  double state(Index n) const { return double(room_[n]) * model_.scales[n] + leak(n); }

  // The largest modulus of value(n) over the neurons.
  template <class Value>
  double largest(Value value) const {
    const Index count = model_.right.count / (1 + model_.is_complex);
    double peak = 0;
    for (Index n = 0; n < count; ++n)
      peak = std::max(peak, std::hypot(value(n), model_.is_complex ? value(count + n) : 0));
    return peak;
  }

  std::shared_ptr<const ImplicitTables<T>> tables_;
  ImplicitOptions options_;
  ImplicitModel<T> model_;
  Buffer<T> room_;
  Buffer<double> scratch_;
  Buffer<char> workspace_;
};

}  // namespace pylca
