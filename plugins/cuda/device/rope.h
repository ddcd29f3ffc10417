// Rotary position embedding, with one thread for each element of the output.
#pragma once

#include "offset_calculator.h"

namespace gpu {

template <class IndexSpace, class T>
struct Rope {
  using Index = typename IndexSpace::Index;

  struct Arguments {
    OffsetCalculator<IndexSpace, 4> rows;  // The output, x, cos and sin.
    RopeShape shape;
  };

  static void run(const Arguments& a) {
    const RopeShape& s = a.shape;
    if (global_thread_id() >= s.count) return;
    const Index position = global_thread_id(), length = s.length, pairs = s.pairs;
    const Index i = position % length;
    const auto at = a.rows.offsets_of(position / length);
    const auto element = [&](int tensor, Index column) -> T& {
      return a.rows.template element<T>(tensor, at)[column * s.strides[tensor]];
    };
    if (i >= 2 * pairs) {
      element(0, i) = element(1, i);
      return;
    }
    const bool is_second = s.interleaved ? i % 2 == 1 : i >= pairs;
    const Index pair = s.interleaved ? i / 2 : is_second ? i - pairs : i;
    const Index partner = s.interleaved ? i ^ 1 : is_second ? pair : i + pairs;
    const OpMath<T> own = upcast(element(1, i)) * upcast(element(2, pair));
    const OpMath<T> other = upcast(element(1, partner)) * upcast(element(3, pair));
    element(0, i) = convert<T>(is_second ? own + other : own - other);
  }
};

}  // namespace gpu
