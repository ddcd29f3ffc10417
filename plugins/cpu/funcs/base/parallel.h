// parallel_for, the plugin's only source of parallelism. How work is split depends only on the
// `threads` option, never on how many threads the pool is granted, so neither do a result's bits.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>

namespace ferrule::cpu {

inline constexpr int kMaxThreads = 1024;

// The least work that is worth a thread, in units of one elementwise addition.
inline constexpr int64_t kGrainSize = 32768;

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a / b) + (a % b > 0 ? 1 : 0); }

// The chunk size that splits `whole` into the fewest nearly equal chunks of at most `most`.
constexpr int64_t even_chunk_size(int64_t whole, int64_t most) {
  return ceil_div(whole, ceil_div(whole, most));
}

// OMP_NUM_THREADS, or else the cores that this process may use.
int default_thread_count();

// Applies to the whole process, unlike OpenMP's own setting.
void set_thread_count(int count);

// How many ways to split work that starts here: the `threads` option, or 1 inside a parallel_for.
int available_threads();

void invoke_parallel(int64_t count, int64_t max_parts,
                     const std::function<void(int64_t, int64_t)>& body);

// Calls `body(begin, end)` on at most available_threads() ranges that together cover [0, count).
// `item_work` is the cost of one item in the units of kGrainSize, so small work stays on the
// caller's thread. If bodies throw, the exception from the earliest range is rethrown.
template <class Body>
void parallel_for(int64_t count, int64_t item_work, const Body& body) {
  const int64_t max_parts = count / ceil_div(kGrainSize, item_work);
  if (max_parts < 2) {
    body(int64_t{0}, count);
  } else {
    invoke_parallel(count, max_parts, std::cref(body));
  }
}

// A parallel_for over a 2-D range. Calls `body(row, begin, end)` for a range of columns in one row,
// so that a row's setup is done only once on each thread.
template <class Body>
void parallel_for_2d(int64_t rows, int64_t columns, int64_t cell_work, const Body& body) {
  parallel_for(rows * columns, cell_work, [&](int64_t cell, int64_t end) {
    while (cell < end) {
      const int64_t column = cell % columns;
      const int64_t count = std::min(columns - column, end - cell);
      body(cell / columns, column, column + count);
      cell += count;
    }
  });
}

}  // namespace ferrule::cpu
