// A parallel loop on somebody else's thread pool.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <new>
#include <thread>

#include "sparsered/core/portable.h"

namespace sparsered::cpu {

// By default, the calling thread alone.
struct Workers {
  int64_t threads = 1;
  std::function<void(std::function<void()>)> schedule;

  // Calls `task(i)`, which must not throw, for each i in [0, count).
  //
  // The pool may be full of callers like this one, so waiting for a helper to start could deadlock.
  // The caller takes tasks too and waits only for those already claimed. A helper that starts late
  // finds none left, and touches nothing but the shared counters.
  void for_each(int64_t count, const std::function<void(int64_t)>& task) const {
    struct Progress {
      std::atomic<int64_t> claimed{0}, done{0};
    };
    const auto progress = std::make_shared<Progress>();
    const auto work = [progress, count, task = &task] {
      int64_t done = 0;
      for (int64_t i; (i = progress->claimed.fetch_add(1)) < count; ++done) (*task)(i);
      progress->done.fetch_add(done);
    };
    try {
      for (int64_t helper = 1; helper < lesser(threads, count); ++helper) schedule(work);
    } catch (const std::bad_alloc&) {
      // Fewer helpers will do. Unwinding would take `task` from under those that have started.
    }
    work();
    while (progress->done.load() < count) std::this_thread::yield();
  }

  // Calls `task(begin, end)` for ranges of `size`, where one index is too little work to hand over.
  template <class Task>
  void for_each_range(int64_t count, int64_t size, const Task& task) const {
    for_each(ceil_div(count, size),
             [&](int64_t i) { task(i * size, lesser((i + 1) * size, count)); });
  }
};

}  // namespace sparsered::cpu
