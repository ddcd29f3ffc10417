#include "grid.h"

#include <setjmp.h>
#include <ucontext.h>

#include <algorithm>
#include <cmath>

namespace stand_in {
namespace {

constexpr unsigned kWarpSize = 32;
constexpr size_t kStackSize = 64 << 10;

// All that a kernel may touch besides its library, device memory and pinned memory.
struct {
  alignas(16) std::byte arguments[kMaxArgumentBytes];
  alignas(16) std::byte stacks[kMaxThreads][kStackSize];
} own;

// A fiber runs one thread after another, until one of them has to wait.
struct Fiber {
  jmp_buf resume;
  bool exists;
  unsigned thread;
  enum class State { kIdle, kAtShuffle, kAtBarrier } state;
  unsigned value;
  int lane_bits;
};
using State = Fiber::State;

Fiber fibers[kMaxThreads];
Fiber* running;
jmp_buf scheduler;

struct {
  const CUfunc_st* function;
  StandInIndex block;
  unsigned threads;
  unsigned started;
} grid;

// NOLINTBEGIN(bugprone-sizeof-expression,modernize-avoid-setjmp-longjmp)
// swapcontext would make a system call each time, so it only starts each fiber.
void yield(State state) {
  running->state = state;
  if (_setjmp(running->resume) == 0) _longjmp(scheduler, 1);
}

[[noreturn]] void take_threads() {
  for (;; yield(State::kIdle)) {
    while (grid.started < grid.threads) {
      running->thread = grid.started++;
      grid.function->entry->run(own.arguments);
    }
  }
}

void resume(Fiber& fiber) {
  running = &fiber;
  if (_setjmp(scheduler) != 0) return;
  if (fiber.exists) _longjmp(fiber.resume, 1);
  fiber.exists = true;
  ucontext_t start;
  getcontext(&start);
  start.uc_stack = {own.stacks[&fiber - fibers], 0, kStackSize};
  makecontext(&start, take_threads, 0);
  setcontext(&start);
}

[[noreturn]] void fault(CUresult error) {
  grid.function->context->sticky = error;
  _longjmp(scheduler, 1);
}
// NOLINTEND(bugprone-sizeof-expression,modernize-avoid-setjmp-longjmp)

bool all_are(std::span<const Fiber> some, State state) {
  return std::ranges::all_of(some, [&](const Fiber& fiber) { return fiber.state == state; });
}

bool has_faulted() { return grid.function->context->sticky != CUDA_SUCCESS; }

void resume_all(std::span<Fiber> some) {
  for (Fiber& fiber : some) {
    if (!has_faulted()) resume(fiber);
  }
}

// One warp goes as far as it can before the next moves, so a missing barrier shows.
void run_warp(std::span<Fiber> warp) {
  while (!has_faulted() && all_are(warp, State::kAtShuffle)) {
    unsigned values[kWarpSize];
    for (unsigned lane = 0; lane < kWarpSize; ++lane)
      values[lane] = warp[lane ^ warp[lane].lane_bits].value;
    for (unsigned lane = 0; lane < kWarpSize; ++lane) warp[lane].value = values[lane];
    resume_all(warp);
  }
}

void run_block() {
  grid.started = 0;
  unsigned used = 0;
  while (grid.started < grid.threads && !has_faulted()) resume(fibers[used++]);
  const std::span block(fibers, used);
  if (has_faulted() || all_are(block, State::kIdle)) return;
  if (used != grid.threads || used % kWarpSize != 0)
    violation("a thread left while others wait for it");
  for (bool is_first = true; is_first || all_are(block, State::kAtBarrier); is_first = false) {
    for (unsigned first = 0; first < used; first += kWarpSize) {
      if (!is_first) resume_all(block.subspan(first, kWarpSize));
      run_warp(block.subspan(first, kWarpSize));
    }
    if (has_faulted()) return;
  }
  if (!all_are(block, State::kIdle)) violation("not all threads reach the same barrier or shuffle");
}

bool is_within(std::span<const std::byte> range, const void* pointer, size_t size) {
  return reinterpret_cast<uintptr_t>(pointer) - reinterpret_cast<uintptr_t>(range.data()) <=
         range.size() - size;
}

void check_access(const void* pointer, size_t size) {
  if (is_within(std::as_bytes(std::span(&own, 1)), pointer, size) ||
      is_within(grid.function->statics, pointer, size) ||
      is_on_device(grid.function->context, pointer, size) || is_pinned(pointer, size)) {
    return;
  }
  fault(CUDA_ERROR_ILLEGAL_ADDRESS);
}

}  // namespace

// Blocks may run in any order, so these run backwards.
void run_grid(const CUfunc_st& function, StandInIndex blocks, unsigned threads,
              std::span<const std::byte> arguments) {
  std::ranges::copy(arguments, own.arguments);
  grid = {&function, {}, threads, 0};
  for (uint64_t n = uint64_t{blocks.x} * blocks.y; n-- > 0 && !has_faulted();) {
    grid.block = {static_cast<unsigned>(n % blocks.x), static_cast<unsigned>(n / blocks.x), 0};
    run_block();
  }
  if (!has_faulted()) return;
  for (Fiber& fiber : fibers) fiber.exists = false;
}

}  // namespace stand_in

using namespace stand_in;

StandInIndex stand_in_thread() { return {running->thread, 0, 0}; }
StandInIndex stand_in_block() { return grid.block; }
void stand_in_barrier() { yield(State::kAtBarrier); }

unsigned stand_in_shuffle(unsigned mask, unsigned value, int lane_bits) {
  if (mask != ~0U || lane_bits < 0 || lane_bits > 31)
    violation("a shuffle is not across one whole warp");
  running->value = value;
  running->lane_bits = lane_bits;
  yield(State::kAtShuffle);
  return running->value;
}

// Either way, every NaN becomes the same one.
float ptx_cvt_f32_f16(unsigned short bits) {
  return (bits & 0x7fff) > 0x7c00 ? NAN : from_half(bits);
}
unsigned short ptx_cvt_rn_f16_f32(float value) { return to_half(value); }

// The compiler's sanitizers call these before each access, and after finding one misaligned.
// NOLINTBEGIN(bugprone-reserved-identifier)
#define CHECKS(kind, size) \
  void __asan_##kind##size##_noabort(const void* pointer) { check_access(pointer, size); }
// clang-format off
#define CHECKS_OF_EACH_SIZE(kind) \
  CHECKS(kind, 1) CHECKS(kind, 2) CHECKS(kind, 4) CHECKS(kind, 8) CHECKS(kind, 16) \
  void __asan_##kind##N_noabort(const void* pointer, size_t size) { check_access(pointer, size); }
// clang-format on

extern "C" {
CHECKS_OF_EACH_SIZE(load)
CHECKS_OF_EACH_SIZE(store)
void __ubsan_handle_type_mismatch_v1(void*, void*) { fault(CUDA_ERROR_MISALIGNED_ADDRESS); }
}
// NOLINTEND(bugprone-reserved-identifier)
