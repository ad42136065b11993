// Runs tasks on threads, with workspaces, progress and cancellation.
#pragma once

#include <atomic>
#include <chrono>
#include <exception>
#include <functional>
#include <vector>

#include "engine/runtime/buffer.hpp"
#include "engine/runtime/task_ranges.hpp"
#include "kernels/core/views.hpp"

namespace pylca {

class Job;

// Unwinds a task of a job that has been cancelled.
struct Cancelled {};

// What one thread of a job owns.
class Worker {
 public:
  // Calls kernel(workspace) until the workspace is large enough for it to run.
  template <class Kernel>
  void call(Kernel kernel) {
    while (const Index bytes = kernel(Workspace{workspace_.data(), workspace_.size()})) {
      workspace_.reserve(bytes);
    }
  }

  // Scratch memory, apart from the workspace that call() hands to kernels.
  char* scratch(Index bytes) { return scratch_.reserve(bytes); }

  // True if the task should be abandoned. `done` is the fraction of it that is finished.
  bool cancelled(double done = 0);

  // The same, without polling the monitor.
  bool was_cancelled() const;

  // Cancels the job with the exception that is being handled.
  void fail() noexcept;

  Interrupt interrupt() {
    return {[](void* self, double done) { return static_cast<Worker*>(self)->cancelled(done); },
            this};
  }

 private:
  friend class Job;

  Job* job_ = nullptr;
  Job* polled_ = nullptr;  // the job whose monitor this thread calls, if any
  double place_ = 0;       // in the team, in [0, 1); the same from one run to the next
  Buffer<char> workspace_, scratch_;
};

// One call into the library. How work is cut into tasks must not depend on the number of threads:
// that is what makes results the same, bit for bit, for any number.
class Job {
 public:
  // Called on the calling thread every 50 ms with the fraction done. It throws to cancel the job.
  using Monitor = std::function<void(double)>;

  // 0 threads means OpenMP's current default.
  Job(int threads, Monitor monitor);
  ~Job();

  // A job nested in a task of another job. It gets the threads that the outer job leaves idle.
  explicit Job(Worker& outer)
      : Job(outer.job_->threads_, [&outer](double) {
          if (outer.cancelled()) throw Cancelled();
        }) {}

  // The range of the overall progress that the next runs cover.
  struct Span {
    double from, to;

    double at(double part) const { return from + (to - from) * part; }
  };
  Span span() const { return span_; }
  void set_span(double from, double to) { span_ = {from, to}; }

  // The calling thread's worker, for a kernel that is too brief to be a task.
  Worker& leader() { return leader_; }

  // Calls body(worker, task) for each task. `work` is their total in multiply-adds, roughly.
  // Tasks start in order, on any of the threads, and may all run on the calling one.
  // Rethrows the first exception of a task or of the monitor.
  template <class Body>
  void run(Index tasks, double work, Body body) {
    dispatch(tasks, work, &body, [](void* self, Worker& worker, Index task) {
      (*static_cast<Body*>(self))(worker, task);
    });
  }

  // The same, but in no set order: each thread takes mostly the tasks that it took the last time.
  // This suits repeated passes over data that stay in the threads' caches.
  template <class Body>
  void run(TaskRanges& tasks, double work, Body body) {
    run(tasks.size(), work, [&](Worker& worker, Index) {
      tasks.drain(worker.place_, [&](Index task) {
        body(worker, task);
        return !worker.cancelled();
      });
      claimed_ = tasks_;
    });
  }

  // Calls body(worker, first, count) for runs of `group` rows.
  template <class Body>
  void for_rows(Index rows, Index group, double work_per_row, Body body) {
    run(ceil_div(rows, group), work_per_row * double(rows), [&](Worker& worker, Index task) {
      body(worker, task * group, std::min(group, rows - task * group));
    });
  }

 private:
  friend class Worker;
  using Clock = std::chrono::steady_clock;
  using Call = void (*)(void*, Worker&, Index);

  void dispatch(Index tasks, double work, void* body, Call call);
  void work_with_helpers(double work);
  void work_on_borrowed_threads(int wanted);
  void work_through(Worker& worker) noexcept;
  void poll(double done_of_task) noexcept;
  void fail() noexcept;

  int threads_;
  Monitor monitor_;
  Span span_{0, 1};
  Clock::time_point next_poll_{};
  Worker leader_;
  std::vector<Worker> helpers_;  // by the number of the thread
  void* body_ = nullptr;
  Call call_ = nullptr;
  Index tasks_ = 0, runs_ = 0;
  std::atomic<Index> claimed_ = 0, finished_ = 0;
  std::atomic<bool> cancelled_ = false;
  std::exception_ptr error_;
};

// Rows per task for light work: enough to hide a task's overhead, few enough to share out.
inline Index rows_per_task(double work_per_row) { return Index(0x1p16 / work_per_row) + 1; }

int default_threads();

// The version of OpenMP as yyyymm, or 0 in a build without it.
int openmp_version();

// Calls body(data) on so many threads, the calling one among them. This is GOMP_parallel's
// signature.
using ParallelRegion = void (*)(void (*body)(void*), void* data, unsigned threads, unsigned flags);

// Makes the jobs of this thread run on another library's threads, or with null on pylca's own
// again. Returns the previous setting. Threads that spin after that library's calls would otherwise
// compete with ours for the cores.
ParallelRegion borrow_threads(ParallelRegion region);

// Lets child processes use threads. Call it once.
void prepare_for_fork();

}  // namespace pylca
