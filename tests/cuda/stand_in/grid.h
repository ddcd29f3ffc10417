// Runs a kernel's grid on the host: one block after another, and each thread on a fiber.
#pragma once

#include <span>

#include "intrinsics.h"
#include "machine.h"

struct CUfunc_st {
  CUmodule module;
  CUcontext context;
  const StandInEntry* entry;           // Null for a real cubin, which is never run.
  std::span<const std::byte> statics;  // The library's own memory, with the shared arrays.
};

namespace stand_in {

constexpr unsigned kMaxThreads = 1024;
constexpr size_t kMaxArgumentBytes = 4096;

// A bad access ends the grid, and becomes the context's sticky error.
void run_grid(const CUfunc_st& function, StandInIndex blocks, unsigned threads,
              std::span<const std::byte> arguments);

}  // namespace stand_in
