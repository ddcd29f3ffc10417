// OpenMP's threads, which PyTorch uses too.
#include <omp.h>

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <string_view>

#include "funcs/base/platform.h"
#include "funcs/base/thread_pool.h"

namespace ferrule::cpu::thread_pool {
namespace {

// OMP_STACKSIZE is a number of KiB, unless B, K, M or G follows it.
int64_t requested_stack_size() {
  const char* text = std::getenv("OMP_STACKSIZE");
  if (text == nullptr) return default_stack_size();
  char* rest = nullptr;
  const int64_t number = std::strtoll(text, &rest, 10);
  if (number <= 0 || number > INT32_MAX) return default_stack_size();
  while (*rest == ' ') ++rest;
  const size_t unit =
      std::string_view("BKMG").find(std::toupper(static_cast<unsigned char>(*rest)));
  constexpr int64_t kLargest = int64_t{1} << 40;
  return std::min(number << (unit == std::string_view::npos ? 10 : 10 * unit), kLargest);
}

}  // namespace

int default_size() { return omp_get_max_threads(); }

int64_t stack_size() {
  static const int64_t size = requested_stack_size();
  return size;
}

void run(int threads, int tasks, const std::function<void(int)>& task) {
  // Inside a caller's own parallel region, the cores are taken already.
  if (threads == 1 || omp_get_level() > 0) {
    for (int i = 0; i < tasks; ++i) task(i);
    return;
  }
  // Ask for the whole team even if some of it will idle: libgomp ends the threads left out.
#pragma omp parallel num_threads(threads)
  for (int i = omp_get_thread_num(); i < tasks; i += omp_get_num_threads()) task(i);
}

void release_threads() { omp_pause_resource_all(omp_pause_soft); }

void reset_after_fork() {}

}  // namespace ferrule::cpu::thread_pool
