#include <ferrule/kernels/argmax_kernel.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <vector>

#include "funcs/base/parallel.h"
#include "funcs/base/simd.h"
#include "funcs/base/tensor.h"
#include "funcs/loops/pairwise_reduce.h"
#include "funcs/math/arithmetic.h"

namespace ferrule::cpu {
namespace {

constexpr int64_t kBlock = 1024;

// A block is scanned this many elements at a time with SIMD, before the scalar search.
constexpr int64_t kSubBlock = 32;

// Whether `candidate` replaces an earlier `best`. Ties and NaN keep the earlier one.
template <class Op, class T>
bool is_better(T candidate, T best) {
  return !is_nan(best) && Op{}(best, candidate) != best;
}

// Finds the block that holds the extreme with vector code, and then searches only that block.
template <class Op, class T>
int64_t search_row(const T* row, int64_t length) {
  return with_simd<T>([=]() -> int64_t {
    T best = row[0];
    int64_t position = 0;
    for (int64_t first = 0; first < length; first += kBlock) {
      const T extreme = pairwise_reduce<Op>(std::min(kBlock, length - first),
                                            [=](int64_t i) { return row[first + i]; });
      if (is_better<Op>(extreme, best)) {
        best = extreme;
        position = first;
      }
    }
    if (is_nan(best)) return std::find_if(row + position, row + length - 1, is_nan<T>) - row;
    for (; position + kSubBlock <= length; position += kSubBlock) {
      int found = 0;
      CPU_NO_UNROLL
      for (int64_t i = 0; i < kSubBlock; ++i) found += row[position + i] == best ? 1 : 0;
      if (found != 0) break;
    }
    while (position < length - 1 && row[position] != best) ++position;
    return position;
  });
}

// Splits a long row among the threads.
template <class Op, class T>
int64_t search_long_row(const T* row, int64_t length) {
  constexpr int64_t kChunk = 2 * kGrainSize;
  if (length <= kChunk) return search_row<Op>(row, length);
  std::vector<int64_t> found(ceil_div(length, kChunk));
  parallel_for(std::ssize(found), kChunk, [&](int64_t begin, int64_t end) {
    for (int64_t first = begin * kChunk; begin < end; ++begin, first += kChunk) {
      found[begin] = first + search_row<Op>(row + first, std::min(kChunk, length - first));
    }
  });
  int64_t best = found[0];
  for (const int64_t position : found) {
    if (is_better<Op>(row[position], row[best])) best = position;
  }
  return best;
}

// Searches `width` adjacent columns at once.
template <class Op, class T>
void search_columns(int64_t* out, const T* x, AxisSplit shape, int64_t width) {
  with_simd<T>([=] {
    std::array<T, kBlock> best;
    std::copy_n(x, width, best.begin());
    std::fill_n(out, width, 0);
    for (int64_t position = 1; position < shape.length; ++position) {
      const T* row = x + (position * shape.inner);
      CPU_IVDEP
      for (int64_t i = 0; i < width; ++i) {
        const int64_t previous = out[i];
        out[i] = is_better<Op>(row[i], best[i]) ? position : previous;
        best[i] = Op{}(best[i], row[i]);
      }
    }
  });
}

template <class Op, class T>
void find_extremes(const FrCall& call) {
  const AxisSplit shape(*call.inputs[0], attrs_of<FrArgmaxAttrs>(call).axis);
  const int64_t blocks = ceil_div(shape.inner, kBlock);
  const int64_t work = shape.length * std::min(shape.inner, kBlock);
  parallel_for(shape.outer * blocks, work, [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) {
      const int64_t outer = task / blocks;
      const int64_t column = task % blocks * kBlock;
      const T* x = data<T>(*call.inputs[0]) + (outer * shape.length * shape.inner) + column;
      int64_t* out = data<int64_t>(*call.outputs[0]) + (outer * shape.inner) + column;
      if (shape.inner == 1) {
        *out = search_long_row<Op>(x, shape.length);
      } else {
        search_columns<Op>(out, x, shape, std::min(kBlock, shape.inner - column));
      }
    }
  });
}

}  // namespace

extern "C" FrCode fr_argmax_kernel(const FrCall* call, FrError* error) {
  return dispatch_kernel<Ordered>(call, error,
                                  [&]<class T>() { find_extremes<Maximum, T>(*call); });
}

extern "C" FrCode fr_argmin_kernel(const FrCall* call, FrError* error) {
  return dispatch_kernel<Ordered>(call, error,
                                  [&]<class T>() { find_extremes<Minimum, T>(*call); });
}

FR_REGISTER_KERNELS(argmax, registry) {
  FR_ADD_KERNEL(registry, argmax, Ordered::dtypes(), 0);
  FR_ADD_KERNEL(registry, argmin, Ordered::dtypes(), 0);
}

}  // namespace ferrule::cpu
