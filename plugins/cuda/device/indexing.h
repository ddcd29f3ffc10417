// Gather and scatter, with one thread for each index.
#pragma once

#include "offset_calculator.h"
#include "ops.h"

namespace gpu {

// atomicAdd needs 32 or 64 bits, so this uses compare-and-swap on the word that holds the element.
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
    value = convert<T>(plus(upcast(value), upcast(term)));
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
    using Word = decltype(as_unsigned(term));
    atomicAdd(reinterpret_cast<Word*>(target), Word(term));
  }
}

inline void report(const Indexing& indexing, i64 index) {
  const u32 base = indexing.base != 0 ? *reinterpret_cast<const u32*>(indexing.base) : 0;
  volatile IndexError* errors = reinterpret_cast<IndexError*>(indexing.errors);
  volatile IndexError& entry = errors[(base + indexing.ticket) % kErrorSlots];
  entry.index = index;
  entry.is_set = 1;
}

enum class IndexOp { gather, scatter, scatter_add };

template <class IndexSpace, class T, IndexOp kOp>
struct GatherScatter {
  struct Arguments {
    // The values (shaped like the indices), the indices, and the indexed tensor.
    OffsetCalculator<IndexSpace, 3> calculator;
    Indexing indexing;
  };

  static void run(const Arguments& a) {
    if (global_thread_id() >= a.indexing.count) return;
    const auto at = a.calculator.offsets_of(global_thread_id());
    const i64 given = *a.calculator.template element<i64>(1, at);
    const i64 index = given < 0 ? given + a.indexing.axis_length : given;
    if (index < 0 || index >= a.indexing.axis_length) return report(a.indexing, given);
    T* value = a.calculator.template element<T>(0, at);
    T* indexed = a.calculator.template element<T>(2, at) + index * a.indexing.axis_stride;
    if constexpr (kOp == IndexOp::gather) *value = *indexed;
    if constexpr (kOp == IndexOp::scatter) *indexed = *value;
    if constexpr (kOp == IndexOp::scatter_add) add_atomically(indexed, *value);
  }
};

}  // namespace gpu
