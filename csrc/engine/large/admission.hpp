// Reads one scan: which atoms may want to enter a working set, and what the rest can add to its
// gap.
#pragma once

#include "engine/dictionary/dictionary.hpp"

namespace pylca {

// Φᵀv for a vector v = 2^exponent · vector, in the stored atoms' units.
template <class T>
struct Scan {
  const T* correlations;
  const T* errors;  // per atom and per unit of `norm`; null if there is only rounding
  const double* vector;
  double norm;
  int exponent;
};

// An entry is a group, or one atom if there are no groups.
template <class T>
class Admission {
 public:
  std::vector<int32_t> entries;  // to add to the working set, or to keep in it
  Index violators = 0;
  bool undecided = false;  // the scan was too rough to find a violator or to rule one out
  double shrink = 1;       // the factor on v that brings every outsider to its threshold
  double violation = 0;    // how far one is above it, in the user's units

  Admission(Job& job, const Dictionary<T>& dictionary, const Penalty& penalty, const Scan<T>& scan)
      : job_(job),
        dictionary_(dictionary),
        norms_(dictionary.view().norms),
        penalty_(penalty),
        scan_(scan),
        stored_(-scan.exponent - dictionary.view().exponent),
        rounding_(double(dictionary.view().depth + 8) * Traits<T>::kEpsilon * scan.norm) {}

  // `inside` are the ascending atoms of the working set. Finds up to `wanted` others, and counts
  // as violators those that exceed their threshold by more than the share `margin`.
  void choose(const std::vector<int32_t>& inside, Index wanted, double margin) {
    list_near();
    std::erase_if(near_, [&](const Near& near) {
      const bool known = std::binary_search(inside.begin(), inside.end(), first_atom(near.entry));
      if (known) entries.push_back(near.entry);
      return known;
    });
    // Each exact product costs a fetch from memory, so past this many an exact scan is cheaper.
    const Index limit = scan_.errors ? 4 * wanted + dictionary_.atom_count() / 32 : INT32_MAX;
    std::vector<int32_t> spare;
    auto next = near_.begin();
    for (Index checked = 0, batch = wanted;
         next != near_.end() && violators < wanted && checked < limit; batch *= 2) {
      const auto end = next + std::min<Index>(batch, near_.end() - next);
      std::nth_element(next, end - 1, near_.end());
      std::sort(next, end);
      checked += make_exact(next, end, margin);
      for (; next != end && violators < wanted; ++next) {
        const bool violates = violates_by(next->least, next->entry, margin);
        (violates ? entries : spare).push_back(next->entry);
        violators += violates;
        restrain(*next);
      }
      if (next != near_.end() && next == end && end[-1].score <= 0) next = near_.end();
    }
    for (; next != near_.end(); ++next) {
      undecided |= !violators && violates_by(next->most, next->entry, margin);
      restrain(*next);
    }
    // Those just below their thresholds are the likeliest to enter next.
    spare.resize(std::min({Index(spare.size()), wanted - violators, violators + 256}));
    entries.insert(entries.end(), spare.begin(), spare.end());
  }

  // The atom with the largest |Φᵀv|, and that value in the user's units.
  std::pair<int32_t, double> peak() const {
    const Index count = dictionary_.atom_count();
    double least = 0;
    for (Index n = 0; n < count; ++n)
      least = std::max(least, std::abs(scan_.correlations[n]) - error(n));
    std::vector<int32_t> atoms;
    for (Index n = 0; n < count; ++n) {
      if (std::abs(scan_.correlations[n]) + error(n) > least) atoms.push_back(int32_t(n));
    }
    std::pair<int32_t, double> best{0, 0};
    const std::vector<double> exact = correlate(atoms);
    for (size_t i = 0; i < atoms.size(); ++i) {
      if (std::abs(exact[i]) > best.second) best = {atoms[i], std::abs(exact[i])};
    }
    return {best.first, in_user_units(best.second)};
  }

 private:
  // The pull on an entry lies between `least` and `most`.
  struct Near {
    double score, least, most;
    int32_t entry;

    bool operator<(const Near& other) const {
      return score != other.score ? score > other.score : entry < other.entry;
    }
  };
  using Iterator = typename std::vector<Near>::iterator;

  double error(Index n) const {
    return scan_.errors ? scan_.errors[n] * scan_.norm : rounding_ * norms_[n];
  }
  double in_user_units(double pull) const {
    return Rescale(scan_.exponent + dictionary_.view().exponent)(pull);
  }

  int32_t first_atom(int32_t entry) const {
    return penalty_.groups.count ? penalty_.groups.members[penalty_.groups.starts[entry]] : entry;
  }
  double threshold(int32_t entry) const { return stored_(penalty_.threshold[first_atom(entry)]); }

  // The norm over an entry's atoms of whatever part of value(atom) is above 0.
  template <class Value>
  double over(int32_t entry, Value value) const {
    if (!penalty_.groups.count) return value(entry);
    double squares = 0;
    for_atoms_of(penalty_.groups, entry,
                 [&](int32_t n) { squares += square(std::max(value(n), 0.0)); });
    return std::sqrt(squares);
  }

  double norm(int32_t entry) const {
    return over(entry, [&](int32_t n) { return norms_[n]; });
  }

  // No shrinking meets a threshold of 0, so a pull may exceed it by its own rounding error.
  double allowed(int32_t entry, double margin) const {
    const double rounding = dot_rounding(dictionary_.view().depth) * scan_.norm;
    return threshold(entry) * (1 + margin) + rounding * norm(entry);
  }
  bool violates_by(double pull, int32_t entry, double margin) const {
    return pull > allowed(entry, margin);
  }

  void restrain(const Near& near) {
    if (!violates_by(near.most, near.entry, 0)) return;
    shrink = std::min(shrink, allowed(near.entry, 0) / near.most);
    violation = std::max(violation, in_user_units(near.most - threshold(near.entry)));
  }

  void list_near() {
    constexpr double kNear = 0.8;
    const auto pull = [&](int32_t n) { return penalty_.pull(scan_.correlations[n]); };
    const Index count = penalty_.groups.count ? penalty_.groups.count : dictionary_.atom_count();
    for (int32_t entry = 0; entry < count; ++entry) {
      const double most = over(entry, [&](int32_t n) { return pull(n) + error(n); });
      const double level = threshold(entry);
      if (!(most > kNear * level)) continue;
      const double least = over(entry, [&](int32_t n) { return pull(n) - error(n); });
      near_.push_back({(most - level) / norm(entry), least, most, entry});
    }
  }

  std::vector<double> correlate(const std::vector<int32_t>& atoms) const {
    std::vector<double> exact(atoms.size());
    if (atoms.empty()) return exact;
    dictionary_.correlate_listed(job_, atoms.data(), Index(atoms.size()), scan_.vector,
                                 exact.data());
    return exact;
  }

  // Settles the entries that the scan leaves in doubt. Returns how many atoms that took.
  Index make_exact(Iterator first, Iterator last, double margin) const {
    const auto in_doubt = [&](const Near& near) {
      return violates_by(near.most, near.entry, 0) && !violates_by(near.least, near.entry, margin);
    };
    std::vector<int32_t> atoms;
    for (Iterator near = first; near != last; ++near) {
      if (in_doubt(*near))
        for_atoms_of(penalty_.groups, near->entry, [&](int32_t n) { atoms.push_back(n); });
    }
    const std::vector<double> exact = correlate(atoms);
    const double* value = exact.data();
    for (Iterator near = first; near != last; ++near) {
      if (!in_doubt(*near)) continue;
      near->least = near->most =
          over(near->entry, [&](int32_t) { return penalty_.pull(*value++); });
    }
    return Index(atoms.size());
  }

  Job& job_;
  const Dictionary<T>& dictionary_;
  const double* norms_;
  const Penalty& penalty_;
  Scan<T> scan_;
  Rescale stored_;
  double rounding_;
  std::vector<Near> near_;
};

}  // namespace pylca
