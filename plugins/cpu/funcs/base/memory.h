// Host memory, and the runtime's services to a call: scratch memory, outputs and interrupts.
#pragma once

#include <ferrule/extension.h>

#include <cstddef>
#include <cstdint>

namespace ferrule::cpu {

inline constexpr size_t kCacheLine = 64;

// Aligned to a cache line. Throws when there is no memory.
std::byte* allocate_block(int64_t size);
void free_block(std::byte* block);

// An uninitialised temporary buffer, aligned to a cache line. Unlike scratch memory, any thread may
// allocate one.
template <class T>
class Workspace {
 public:
  explicit Workspace(int64_t count) : block_(allocate_block(count * sizeof(T))) {}
  ~Workspace() { free_block(block_); }
  Workspace(const Workspace&) = delete;
  Workspace& operator=(const Workspace&) = delete;

  [[nodiscard]] T* data() const { return reinterpret_cast<T*>(block_); }

 private:
  std::byte* block_;
};

void set_runtime(const FrRuntime* table);

// FrRuntime's functions of the same names, which throw in place of returning a code.
std::byte* allocate_scratch(const FrCall& call, int64_t size);
const FrTensor& allocate_output(const FrCall& call, int index, const int64_t* shape);

// Throws if FrRuntime.is_interrupted says that the user has pressed Ctrl-C. Hold no lock.
void check_interrupt(const FrCall& call);

}  // namespace ferrule::cpu
