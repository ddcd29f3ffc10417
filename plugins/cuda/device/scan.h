// Cumulative sums and products. A thread group scans one part of one row, a tile at a time. If
// there are several parts, an earlier launch of the same kernel has left the total of each.
#pragma once

#include "reduce.h"

namespace gpu {

template <class IndexSpace, class Reducer>
struct Scan {
  using T = typename Reducer::In;
  using Total = typename Reducer::Total;

  struct Arguments {
    OffsetCalculator<IndexSpace, 2> starts;  // Of each row, in the output and the input.
    ScanShape shape;
  };

  static void run(const Arguments& a) {
    const ScanShape& s = a.shape;
    const ThreadGroup group(s.groups);
    const auto combine = [](Total x, Total y) { return Reducer::combine(x, y); };
    const auto at = a.starts.offsets_of(group.row);
    T* out = a.starts.template element<T>(0, at);
    const T* in = a.starts.template element<T>(1, at);
    Total* totals = reinterpret_cast<Total*>(s.totals) + group.row * s.parts;

    Total carry = Reducer::identity();
    if (s.parts > 1 && !s.writes_totals) {
      for (int part = group.lane; part < blockIdx.y; part += group.size)
        carry = combine(carry, totals[part]);
      carry = group.all_reduce(carry, combine);
    }
    const i64 begin = blockIdx.y * s.part_length;
    const i64 end = op::minimum{}(begin + s.part_length, s.length);
    for (i64 tile = begin; tile < end; tile += group.size * kScanItems) {
      const i64 first = tile + group.lane * kScanItems;
      const i64 count = group.is_idle ? 0 : end - first;
      Total running[kScanItems];
#pragma unroll
      for (int k = 0; k < kScanItems; ++k) {
        running[k] = k < count ? Reducer::from_element(in[(first + k) * s.in_stride], 0)
                               : Reducer::identity();
        if (k > 0) running[k] = combine(running[k - 1], running[k]);
      }
      const auto lanes = group.scan(running[kScanItems - 1], carry, combine);
      carry = combine(carry, lanes.total);
      if (s.writes_totals) continue;
#pragma unroll
      for (int k = 0; k < kScanItems; ++k) {
        if (k < count)
          out[(first + k) * s.out_stride] = Reducer::project(combine(lanes.before, running[k]));
      }
    }
    if (s.writes_totals && !group.is_idle && group.lane == 0) totals[blockIdx.y] = carry;
  }
};

}  // namespace gpu
