// One pass of queries over all patterns, cut into tasks along both.
#pragma once

#include "engine/memory.hpp"

namespace pylca {

template <class T>
class SoftmaxPass {
 public:
  enum Kind { update, survey };

  SoftmaxPass(const Memory<T>& memory, const Queries<T>& queries, Kind kind)
      : memory_(memory),
        queries_(queries),
        kernel_(kind == update ? memory.kernels().update : memory.kernels().survey),
        sum_length_(kind == update ? memory.length() : 0) {
    constexpr Index kTasks = 32;
    const Index panel = memory.kernels().panel, length = memory.length();
    // Up to eight panels share each block of patterns, as far as they fit in cache beside it.
    const Index panels = std::min(ceil_div(queries.count, kTasks / 2 * panel), 1024 / length);
    group_ = std::min(queries.count, panel * clamp<Index>(panels, 1, 8));
    groups_ = ceil_div(queries.count, group_);
    // A lone query does not fill a panel, but streams the patterns more slowly.
    work_per_pattern_ = 2 * double(length + 8) * double(std::max<Index>(group_, 2));
    // Few queries cannot occupy the threads, so then the patterns are shared out too.
    const Index least_share = std::max(Index(0x1p19 / work_per_pattern_), Index{256});
    const Index shares = clamp<Index>(memory.count() / least_share, 1, ceil_div(kTasks, groups_));
    share_ = padded(ceil_div(memory.count(), shares));
    shares_ = ceil_div(memory.count(), share_);
    // Short segments keep a kernel call brief, a survey's scores in cache, and sums accurate.
    segment_ =
        padded(clamp<Index>(Index(0x1p27 / work_per_pattern_), 96, kind == update ? 8160 : 960));
  }

  // Calls finish(first query, those queries, their parts) for each group.
  template <class Finish>
  void run(Job& job, Finish finish) const {
    const double work = work_per_pattern_ * double(memory_.count() + 16) * double(groups_);
    if (shares_ == 1) {
      return job.run(groups_, work, [&](Worker& worker, Index group) {
        char* scratch = worker.scratch(2 * part_bytes());
        if (fold(worker, group, 0, parts_at(scratch), parts_at(scratch + part_bytes()))) {
          finish(group * group_, queries_of(group), parts_at(scratch));
        }
      });
    }
    const Buffer<char> all_parts(groups_ * shares_ * part_bytes());
    const auto parts_of = [&](Index task) { return parts_at(&all_parts[task * part_bytes()]); };
    std::vector<std::atomic<Index>> folded(groups_);
    job.run(groups_ * shares_, work, [&](Worker& worker, Index task) {
      const Index group = task / shares_, first_task = group * shares_;
      const Parts<T> spare = parts_at(worker.scratch(part_bytes()));
      if (!fold(worker, group, task % shares_, parts_of(task), spare)) return;
      // Whoever folds a group's last share merges them all, always in the same order.
      if (++folded[group] < shares_) return;
      const Queries<T> queries = queries_of(group);
      for (Index share = 1; share < shares_; ++share) {
        memory_.kernels().merge(parts_of(first_task), parts_of(first_task + share), queries.count);
      }
      finish(group * group_, queries, parts_of(first_task));
    });
  }

 private:
  Index softmax_bytes() const { return round_up(group_ * Index(sizeof(Softmax)), kCacheLine); }
  Index part_bytes() const { return softmax_bytes() + group_ * sum_stride() * Index(sizeof(T)); }
  Index sum_stride() const { return sum_length_ ? odd_stride<T>(sum_length_) : 0; }

  Parts<T> parts_at(char* bytes) const {
    return {reinterpret_cast<Softmax*>(bytes),
            {reinterpret_cast<T*>(bytes + softmax_bytes()), group_, sum_length_, sum_stride()}};
  }

  Queries<T> queries_of(Index group) const {
    return queries_.slice(group * group_, std::min(group_, queries_.count - group * group_));
  }

  // False if the job was cancelled.
  bool fold(Worker& worker, Index group, Index share, Parts<T> parts, Parts<T> spare) const {
    const Queries<T> queries = queries_of(group);
    const Index begin = share * share_, end = std::min(begin + share_, memory_.count());
    for (Index first = begin; first < end; first += segment_) {
      if (first > begin && worker.cancelled(double(first - begin) / double(share_))) return false;
      worker.call([&](Workspace workspace) {
        return kernel_(memory_.view(), queries, first, std::min(first + segment_, end),
                       first == begin ? parts : spare, workspace);
      });
      if (first > begin) memory_.kernels().merge(parts, spare, queries.count);
    }
    return true;
  }

  const Memory<T>& memory_;
  Queries<T> queries_;
  typename Kernels<T>::Pass kernel_;
  Index sum_length_;
  Index group_, groups_;  // of queries
  Index share_, shares_;  // of patterns
  Index segment_;
  double work_per_pattern_;
};

}  // namespace pylca
