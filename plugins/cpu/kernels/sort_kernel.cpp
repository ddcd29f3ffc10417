#include <ferrule/kernels/sort_kernel.h>
#include <ferrule/kernels/top_k_kernel.h>

#include <algorithm>
#include <array>
#include <bit>
#include <compare>
#include <cstdint>
#include <limits>
#include <numeric>
#include <type_traits>
#include <vector>

#include "funcs/base/parallel.h"
#include "funcs/base/tensor.h"
#include "funcs/math/arithmetic.h"

namespace ferrule::cpu {
namespace {

// An unsigned key with the order that sort_kernel.h gives x, so that one sort serves every dtype.
template <class T>
uint64_t radix_key(T x) {
  if constexpr (Real<T>) {
    using Bits = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;
    constexpr Bits kSign = Bits{1} << ((8 * sizeof(T)) - 1);
    if (is_nan(x)) return std::numeric_limits<Bits>::max();
    const auto bits = std::bit_cast<Bits>(x == 0 ? T{} : x);
    return (bits & kSign) != 0 ? static_cast<Bits>(~bits) : bits | kSign;
  } else {
    return static_cast<uint64_t>(x) - static_cast<uint64_t>(std::numeric_limits<T>::min());
  }
}

struct Entry {
  uint64_t key;
  int64_t position;

  auto operator<=>(const Entry&) const = default;
};

// A stable LSD radix sort, or a comparison sort if the row is too short to repay the histograms.
void sort_by_key(std::vector<Entry>& entries, std::vector<Entry>& scratch, size_t key_bytes) {
  if (entries.size() < 32 * key_bytes) {
    std::ranges::sort(entries);
    return;
  }
  scratch.resize(entries.size());
  for (size_t shift = 0; shift < 8 * key_bytes; shift += 8) {
    const auto digit = [=](Entry entry) { return (entry.key >> shift) & 0xFF; };
    std::array<size_t, 256> next{};
    for (const Entry entry : entries) ++next[digit(entry)];
    if (next[digit(entries[0])] == entries.size()) continue;
    std::exclusive_scan(next.begin(), next.end(), next.begin(), size_t{0});
    for (const Entry entry : entries) scratch[next[digit(entry)]++] = entry;
    entries.swap(scratch);
  }
}

// Writes `result(x, step, position)` for each element of each sorted row, which starts at x.
template <class T, class Result>
void sort_rows(const FrCall& call, Result result) {
  using Out = std::invoke_result_t<Result, const T*, int64_t, int64_t>;
  const auto& attrs = attrs_of<FrSortAttrs>(call);
  const AxisSplit shape(*call.inputs[0], attrs.axis);
  const uint64_t flip = attrs.descending != 0 ? ~uint64_t{0} : 0;
  parallel_for(shape.outer * shape.inner, 16 * shape.length, [&](int64_t begin, int64_t end) {
    std::vector<Entry> entries(shape.length);
    std::vector<Entry> scratch;
    for (int64_t row = begin; row < end; ++row) {
      const int64_t first = (row / shape.inner * shape.length * shape.inner) + (row % shape.inner);
      const T* x = data<T>(*call.inputs[0]) + first;
      Out* out = data<Out>(*call.outputs[0]) + first;
      for (int64_t i = 0; i < shape.length; ++i)
        entries[i] = {radix_key(x[i * shape.inner]) ^ flip, i};
      sort_by_key(entries, scratch, sizeof(T));
      for (int64_t i = 0; i < shape.length; ++i) {
        out[i * shape.inner] = result(x, shape.inner, entries[i].position);
      }
    }
  });
}

// Keeps the k lowest entries, in any order, and returns the highest key among them.
uint64_t keep_lowest(std::vector<Entry>& entries, int64_t k) {
  std::ranges::nth_element(entries, entries.begin() + (k - 1));
  entries.resize(k);
  return entries.back().key;
}

// One pass gathers the elements that beat the k-th so far, and thins them out when there are many.
template <class T>
void top_k(const FrCall& call) {
  const auto& attrs = attrs_of<FrTopKAttrs>(call);
  const AxisSplit shape(*call.inputs[0], attrs.axis);
  const int64_t k = attrs.k;
  const int64_t step = shape.inner;
  const int64_t room = std::min(shape.length, (2 * k) + 16);
  const uint64_t flip = attrs.largest != 0 ? ~uint64_t{0} : 0;
  parallel_for(shape.outer * step, (4 * shape.length) + (16 * k), [&](int64_t begin, int64_t end) {
    std::vector<Entry> entries;
    std::vector<Entry> scratch;
    for (int64_t row = begin; row < end; ++row) {
      const T* x = data<T>(*call.inputs[0]) + (row / step * shape.length * step) + (row % step);
      const auto entry = [=](int64_t i) { return Entry{radix_key(x[i * step]) ^ flip, i}; };
      entries.resize(room);
      for (int64_t i = 0; i < room; ++i) entries[i] = entry(i);
      if (room == shape.length) {
        sort_by_key(entries, scratch, sizeof(T));
      } else {
        uint64_t limit = keep_lowest(entries, k);
        for (int64_t i = room; i < shape.length; ++i) {
          if (entry(i).key >= limit) continue;
          entries.push_back(entry(i));
          if (std::ssize(entries) == room) limit = keep_lowest(entries, k);
        }
        keep_lowest(entries, k);
        std::ranges::sort(entries);
      }
      const int64_t first = (row / step * k * step) + (row % step);
      for (int64_t i = 0; i < k; ++i) {
        data<T>(*call.outputs[0])[first + (i * step)] = x[entries[i].position * step];
        data<int64_t>(*call.outputs[1])[first + (i * step)] = entries[i].position;
      }
    }
  });
}

template <class T>
void search(const FrCall& call) {
  const T* sorted = data<T>(*call.inputs[0]);
  const T* values = data<T>(*call.inputs[1]);
  auto* out = data<int64_t>(*call.outputs[0]);
  const bool after_equals = attrs_of<FrSearchAttrs>(call).after_equals != 0;
  parallel_for(fr_tensor_count(call.inputs[1]), 64, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const auto comes_before = [&, key = radix_key(values[i])](T x) {
        return after_equals ? radix_key(x) <= key : radix_key(x) < key;
      };
      out[i] =
          std::partition_point(sorted, sorted + call.inputs[0]->shape[0], comes_before) - sorted;
    }
  });
}

}  // namespace

extern "C" FrCode fr_sort_kernel(const FrCall* call, FrError* error) {
  return dispatch_kernel<Ordered>(call, error, [&]<class T>() {
    sort_rows<T>(*call, [](const T* x, int64_t step, int64_t from) { return x[from * step]; });
  });
}

extern "C" FrCode fr_argsort_kernel(const FrCall* call, FrError* error) {
  return dispatch_kernel<Ordered>(call, error, [&]<class T>() {
    sort_rows<T>(*call, [](const T*, int64_t, int64_t from) { return from; });
  });
}

extern "C" FrCode fr_top_k_kernel(const FrCall* call, FrError* error) {
  return dispatch_kernel<Ordered>(call, error, [&]<class T>() { top_k<T>(*call); });
}

extern "C" FrCode fr_searchsorted_kernel(const FrCall* call, FrError* error) {
  return dispatch_kernel<Ordered>(call, error, [&]<class T>() { search<T>(*call); });
}

FR_REGISTER_KERNELS(sort, registry) {
  FR_ADD_KERNEL(registry, sort, Ordered::dtypes(), 0);
  FR_ADD_KERNEL(registry, argsort, Ordered::dtypes(), 0);
  FR_ADD_KERNEL(registry, top_k, Ordered::dtypes(), 0);
  FR_ADD_KERNEL(registry, searchsorted, Ordered::dtypes(), 0);
}

}  // namespace ferrule::cpu
