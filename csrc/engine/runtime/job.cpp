#include "engine/runtime/job.hpp"

#include <algorithm>
#include <thread>
#include <utility>

#include "kernels/simd/float_mode.hpp"

#if defined(_OPENMP)
#include <omp.h>
#include <pthread.h>
#include <strings.h>

#include <cstdlib>

#include "engine/runtime/team.hpp"
#endif

namespace pylca {

using namespace std::chrono_literals;

static thread_local ParallelRegion borrowed_region = nullptr;

ParallelRegion borrow_threads(ParallelRegion region) {
  return std::exchange(borrowed_region, region);
}

void Job::work_on_borrowed_threads(int wanted) {
  if (Index(helpers_.size()) < wanted) helpers_.resize(wanted);
  std::atomic<int> joined = 1;
  auto work = [&, caller = std::this_thread::get_id()] {
    const int thread = std::this_thread::get_id() == caller ? 0 : joined++;
    if (thread >= wanted) return;
    Worker& worker = thread ? helpers_[thread] : leader_;
    worker.polled_ = thread ? nullptr : this;
    worker.place_ = double(thread) / wanted;
    work_through(worker);
  };
  // A smaller region would make libgomp end the other threads.
  borrowed_region([](void* body) { (*static_cast<decltype(work)*>(body))(); }, &work, threads_, 0);
}

// The threads are pylca's own. OpenMP only holds their settings, since that is where users and
// threadpoolctl put them.
#if defined(_OPENMP)
int default_threads() { return omp_get_max_threads(); }
int openmp_version() { return _OPENMP; }

// With OMP_PROC_BIND, OpenMP pins the calling thread to one place, which helpers would inherit.
// Returns a function that lets a thread run on all places.
static std::function<void()> unpin() {
#if defined(__linux__)
  cpu_set_t all;
  CPU_ZERO(&all);
  const int places = omp_get_proc_bind() == omp_proc_bind_false ? 0 : omp_get_num_places();
  for (int place = 0; place < places; ++place) {
    std::vector<int> processors(omp_get_place_num_procs(place));
    omp_get_place_proc_ids(place, processors.data());
    for (const int processor : processors) CPU_SET(processor, &all);
  }
  if (places) return [all] { sched_setaffinity(0, sizeof all, &all); };
#endif
  return [] {};
}

// Long enough to bridge the serial work between two runs, and too short to matter to other code.
static Team::Time spin_time() {
  const char* policy = std::getenv("OMP_WAIT_POLICY");
  return policy && !strcasecmp(policy, "passive") ? 0us : 200us;
}

// Each calling thread has its own helpers, which end with it.
static thread_local struct OwnTeam {
  Team* team = nullptr;

  Team& get() {
    // Absurd counts are cut down.
    const auto most = [] { return std::min(4 * omp_get_num_procs(), omp_get_thread_limit()); };
    return *(team ? team : team = new Team(most(), spin_time(), unpin()));
  }
  // A signal handler may exit or fork in the middle of a run, whose helpers cannot be joined.
  void end() {
    if (!Team::current()) delete team, team = nullptr;
  }
  ~OwnTeam() { end(); }
} own_team;

// A child has none of its parent's threads, so they end first, and both sides start new ones.
void prepare_for_fork() {
  pthread_atfork([] { own_team.end(); }, nullptr, nullptr);
}

void Job::work_with_helpers(double work) {
  // Bringing in a thread costs about this much work.
  constexpr double kWorkPerThread = 0x1p18;
  const double useful = std::min(double(tasks_), work / kWorkPerThread);
  if (useful < 2) return work_through(leader_);
  const bool inner = Team::current();
  if (inner ? Team::is_in_own_region() : omp_in_parallel()) return work_through(leader_);
  // Nested jobs inherit this count, since OpenMP's setting is that of the calling thread only.
  if (!threads_) threads_ = default_threads();
  if (threads_ == 1) return work_through(leader_);
  const int wanted = int(std::min<double>(useful, threads_));
  if (borrowed_region && !inner) return work_on_borrowed_threads(wanted);
  static thread_local Job* outer_job = nullptr;
  if (!inner) outer_job = this;
  Team& team = inner ? *Team::current() : own_team.get();
  // An outer region has the same threads each time, whose caches still hold their data. An inner
  // one takes any that are idle.
  const int eligible = team.grow(inner ? threads_ : wanted);
  if (Index(helpers_.size()) < eligible) helpers_.resize(eligible);
  const auto help = [](void* self, int thread, int threads) noexcept {
    Job& job = *static_cast<Job*>(self);
    Worker& worker = job.helpers_[thread];
    // Only the calling thread can see Ctrl-C, so it keeps polling wherever it works or waits.
    worker.polled_ = thread ? nullptr : outer_job;
    worker.place_ = double(thread) / threads;
    job.work_through(worker);
  };
  team.run(
      {std::min(wanted, eligible) - 1, eligible, help, this}, [this] { work_through(leader_); },
      [this] { poll(0); });
}
#else
int default_threads() { return 1; }
int openmp_version() { return 0; }
void prepare_for_fork() {}
void Job::work_with_helpers(double) { work_through(leader_); }
#endif

// malloc would be a large part of the smallest calls, so a thread keeps its last job's memory if
// that is small.
static thread_local struct {
  Buffer<char> workspace, scratch;
} spare;

Job::Job(int threads, Monitor monitor) : threads_(threads), monitor_(std::move(monitor)) {
  auto& own = spare;
  std::swap(own.workspace, leader_.workspace_), std::swap(own.scratch, leader_.scratch_);
}

Job::~Job() {
  if (leader_.workspace_.size() + leader_.scratch_.size() > 1 << 16) return;
  auto& own = spare;
  std::swap(own.workspace, leader_.workspace_), std::swap(own.scratch, leader_.scratch_);
}

bool Worker::cancelled(double done) {
  if (polled_) polled_->poll(polled_ == job_ ? done : 0);
  return was_cancelled();
}

bool Worker::was_cancelled() const { return job_->cancelled_.load(std::memory_order_relaxed); }

void Worker::fail() noexcept { job_->fail(); }

void Job::dispatch(Index tasks, double work, void* body, Call call) {
  tasks_ = tasks, body_ = body, call_ = call;
  ++runs_;
  claimed_.store(0, std::memory_order_relaxed);
  finished_.store(0, std::memory_order_relaxed);
  leader_.polled_ = this;
  work_with_helpers(work);
  if (error_) std::rethrow_exception(error_);
}

void Job::work_through(Worker& worker) noexcept {
  const FloatMode mode(Subnormals::keep);
  worker.job_ = this;
  // A job of one or two tiny tasks does not even read the clock.
  const bool polls = tasks_ > 1 || runs_ > 2;
  try {
    for (Index task; (task = claimed_++) < tasks_ && !(polls && worker.cancelled()); ++finished_) {
      call_(body_, worker, task);
    }
  } catch (...) {
    fail();
  }
}

void Job::poll(double done_of_task) noexcept {
  const auto now = Clock::now();
  if (now < next_poll_ || cancelled_) return;
  const bool first = next_poll_ == Clock::time_point{};
  next_poll_ = now + 50ms;
  if (first) return;
  const FloatMode mode(Subnormals::keep);
  try {
    monitor_(span_.at((double(finished_) + done_of_task) / double(tasks_)));
  } catch (...) {
    fail();
  }
}

void Job::fail() noexcept {
  if (!cancelled_.exchange(true)) error_ = std::current_exception();
}

}  // namespace pylca
