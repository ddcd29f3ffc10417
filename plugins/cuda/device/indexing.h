// Gather and scatter. A thread takes one index.
#pragma once

#include "ops.h"
#include "walk.h"

namespace gpu {

// The hardware adds only 32 and 64 bits, so this swaps the whole word that holds the element.
template <class T>
void add_within_word(T* target, T term) {
  const u64 address = reinterpret_cast<u64>(target);
  u32* word = reinterpret_cast<u32*>(address & ~u64(3));
  const u32 shift = 8 * u32(address & 3);
  const u32 mask = ((1U << 8 * sizeof(T)) - 1) << shift;
  for (u32 seen = *word;;) {
    u32 bits = (seen & mask) >> shift;
    T value;
    memcpy(&value, &bits, sizeof value);
    value = convert<T>(plus(widen(value), widen(term)));
    memcpy(&bits, &value, sizeof value);
    const u32 found = atomicCAS(word, seen, (seen & ~mask) | bits << shift);
    if (found == seen) return;
    seen = found;
  }
}

template <class T>
void add_atomically(T* target, T term) {
  if constexpr (is_complex<T>) {
    atomicAdd(&target->real, term.real);
    atomicAdd(&target->imag, term.imag);
  } else if constexpr (sizeof(T) < 4) {
    add_within_word(target, term);
  } else {
    using Word = decltype(wrapping(term));
    atomicAdd(reinterpret_cast<Word*>(target), Word(term));
  }
}

inline void report(const Indexing& indexing, i64 index) {
  const u32 base = indexing.base != 0 ? *reinterpret_cast<const u32*>(indexing.base) : 0;
  volatile Fault* faults = reinterpret_cast<Fault*>(indexing.faults);
  volatile Fault& fault = faults[(base + indexing.ticket) % kFaultCount];
  fault.index = index;
  fault.is_set = 1;
}

enum class IndexOp { gather, scatter, scatter_add };

template <class Space, class T, IndexOp kOp>
struct ByIndex {
  struct Arguments {
    // The tensor with the shape of the indices, the indices, and the tensor that they point into.
    Walk<Space, 3> walk;
    Indexing indexing;
  };

  static void run(const Arguments& a) {
    if (thread_number() >= a.indexing.count) return;
    const auto at = a.walk.locate(thread_number());
    const i64 given = *a.walk.template element<i64>(1, at);
    const i64 index = given < 0 ? given + a.indexing.axis_length : given;
    if (index < 0 || index >= a.indexing.axis_length) return report(a.indexing, given);
    T* own = a.walk.template element<T>(0, at);
    T* indexed = a.walk.template element<T>(2, at) + index * a.indexing.axis_stride;
    if constexpr (kOp == IndexOp::gather) *own = *indexed;
    if constexpr (kOp == IndexOp::scatter) *indexed = *own;
    if constexpr (kOp == IndexOp::scatter_add) add_atomically(indexed, *own);
  }
};

}  // namespace gpu
