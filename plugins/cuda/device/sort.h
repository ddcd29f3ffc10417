// A stable merge sort of rows. SortTiles sorts short runs in shared memory, each launch of
// MergeRuns joins pairs of runs, and WriteSorted gives the results. Every run keeps only the items
// that can be among the row's first k, so top_k moves little.
#pragma once

#include "offset_calculator.h"
#include "ops.h"

namespace gpu {

// An element as an unsigned key of the same order, and its position, which breaks ties.
template <class Key>
struct alignas(2 * sizeof(Key)) SortItem {
  Key key;
  u32 index;

  bool operator<(const SortItem& other) const {
    return key < other.key || (key == other.key && index < other.index);
  }
};

template <class T>
using SortKey = Conditional<sizeof(T) == 8, u64, u32>;

// NaN is the largest, and the two zeros are equal.
template <class T>
SortKey<T> sort_key(T x) {
  using Key = SortKey<T>;
  constexpr Key kSign = Key(1) << (8 * sizeof(Key) - 1);
  if constexpr (is_real<T>) {
    Key bits;
    memcpy(&bits, &x, sizeof bits);
    return x != x ? ~Key(0) : x < 0 ? ~bits : bits | kSign;
  } else {
    return is_signed<T> ? Key(x) ^ kSign : Key(x);
  }
}

// A block sorts kSortTile items with a bitonic network: one run, or several that are shorter.
template <class IndexSpace, class T>
struct SortTiles {
  using Item = SortItem<SortKey<T>>;

  struct Arguments {
    OffsetCalculator<IndexSpace, 1> starts;  // Of each row of x.
    SortShape shape;
    SortedRuns target;
  };

  static void run(const Arguments& a) {
    __shared__ Item items[kSortTile];
    const int bits = int(a.target.bits), length = 1 << bits;
    const i64 first_run = i64(blockIdx.x) * (kSortTile >> bits);
    for (int i = threadIdx.x; i < kSortTile; i += kBlockSize)
      items[i] = read(a, first_run + (i >> bits), i & (length - 1));
    __syncthreads();
    for (int size = 2; size <= length; size *= 2) {
      for (int distance = size / 2; distance > 0; distance /= 2) {
#pragma unroll
        for (int pair = threadIdx.x; pair < kSortTile / 2; pair += kBlockSize) {
          const int low = 2 * pair - (pair & (distance - 1));
          // The first step of a merge takes the second half in reverse.
          const int high = distance == size / 2 ? low ^ (size - 1) : low + distance;
          const Item x = items[low], y = items[high];
          if (y < x) items[low] = y, items[high] = x;
        }
        __syncthreads();
      }
    }
    for (int i = threadIdx.x; i < kSortTile; i += kBlockSize) {
      const i64 run = first_run + (i >> bits), place = i & (length - 1);
      if (run < a.shape.rows * a.target.per_row && place < a.target.kept)
        reinterpret_cast<Item*>(a.target.items)[run * a.target.kept + place] = items[i];
    }
  }

  // What pads a run comes after every element.
  static Item read(const Arguments& a, i64 run, int place) {
    const i64 row = run / a.target.per_row;
    const i64 index = (run % a.target.per_row << a.target.bits) + place;
    if (row >= a.shape.rows || index >= a.shape.length) return {~SortKey<T>(0), ~0U};
    const T* x = a.starts.template element<T>(0, a.starts.offsets_of(row));
    const SortKey<T> key = sort_key(upcast(x[index * a.shape.stride]));
    return {a.shape.descending ? ~key : key, u32(index)};
  }
};

// A thread moves one item past those of the other run that come before it.
template <class Key>
struct MergeRuns {
  using Item = SortItem<Key>;

  struct Arguments {
    SortShape shape;
    SortedRuns source, target;
  };

  static void run(const Arguments& a) {
    const SortedRuns& from = a.source;
    const i64 place = global_thread_id() % from.kept, among_all = global_thread_id() / from.kept;
    const i64 row = among_all / from.per_row, run = among_all % from.per_row;
    const auto size_of = [&](i64 which) {
      return int(op::minimum{}(a.shape.length - (which << from.bits), from.kept));
    };
    if (row >= a.shape.rows || place >= size_of(run)) return;
    const Item* items = reinterpret_cast<const Item*>(from.items) + row * from.per_row * from.kept;
    const Item item = items[run * from.kept + place];
    const Item* others = items + (run ^ 1) * from.kept;
    int before = 0;
    for (int end = size_of(run ^ 1); before < end;) {
      const int middle = (before + end) / 2;
      others[middle] < item ? before = middle + 1 : end = middle;
    }
    if (place + before >= a.target.kept) return;
    const i64 merged = row * a.target.per_row + run / 2;
    reinterpret_cast<Item*>(a.target.items)[merged * a.target.kept + place + before] = item;
  }
};

// T only has the elements' size: the values are copied from x, and so keep their bits.
template <class IndexSpace, class T>
struct WriteSorted {
  struct Arguments {
    OffsetCalculator<IndexSpace, 3> starts;  // Of each row of x, the values and the indices.
    SortShape shape;
    SortedRuns source;
  };

  static void run(const Arguments& a) {
    const i64 row = global_thread_id() / a.shape.k, place = global_thread_id() % a.shape.k;
    if (row >= a.shape.rows) return;
    const auto* items = reinterpret_cast<const SortItem<SortKey<T>>*>(a.source.items);
    const i64 index = items[row * a.source.kept + place].index, to = place * a.shape.out_stride;
    const auto at = a.starts.offsets_of(row);
    const T* x = a.starts.template element<T>(0, at);
    if (a.shape.has_values) a.starts.template element<T>(1, at)[to] = x[index * a.shape.stride];
    if (a.shape.has_indices) a.starts.template element<i64>(2, at)[to] = index;
  }
};

}  // namespace gpu
