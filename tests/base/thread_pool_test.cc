#include "base/thread_pool.h"

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <thread>
#include <vector>

#include "base/error.h"

namespace pippin {
namespace {

bool runs_each_task_once(ThreadPool& pool, int count) {
  std::vector<int> visits(count);
  pool.parallel_for(count, [&](int64_t task, int thread) { visits[task] += thread < pool.size(); });
  return visits == std::vector<int>(count, 1);
}

// Ends only if two threads are in the loop at once.
void meet(ThreadPool& pool) {
  std::atomic<int> arrived = 0;
  pool.parallel_for(2, [&](int64_t, int) {
    ++arrived;
    while (arrived < 2) std::this_thread::yield();
  });
}

TEST(ThreadPool, RunsEachTaskOnce) {
  for (const int threads : {1, 2, 7}) {
    ThreadPool pool(threads);
    for (int loop = 0; loop < 2000; ++loop) ASSERT_TRUE(runs_each_task_once(pool, loop % 23));
  }
}

TEST(ThreadPool, DefaultsToTheAvailableCores) { EXPECT_EQ(ThreadPool().size(), available_cores()); }

TEST(ThreadPool, WakesSleepingWorkers) {
  ThreadPool pool(2);
  meet(pool);
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  meet(pool);
  EXPECT_TRUE(runs_each_task_once(pool, 9));
}

TEST(ThreadPool, RethrowsAndCarriesOn) {
  ThreadPool pool(3);
  const auto fail_once = [](int64_t task, int) {
    if (task == 7) throw Error("seven");
  };
  EXPECT_THROW(pool.parallel_for(9, fail_once), Error);
  EXPECT_TRUE(runs_each_task_once(pool, 9));
}

TEST(ThreadPool, SurvivesFork) {
  auto used = std::make_unique<ThreadPool>(2), idle = std::make_unique<ThreadPool>(2);
  meet(*used);
  meet(*idle);
  const pid_t child = fork();
  if (child == 0) {
    const bool ok = runs_each_task_once(*used, 9);
    used.reset();
    idle.reset();
    _exit(ok ? 0 : 1);
  }
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
}

}  // namespace
}  // namespace pippin
