#include <ferrule/kernels/var_mean_kernel.h>

#include <algorithm>
#include <bit>
#include <cstdint>
#include <vector>

#include "funcs/base/parallel.h"
#include "funcs/base/simd.h"
#include "funcs/base/tensor.h"
#include "funcs/nn/moments.h"

namespace ferrule::cpu {
namespace {

uint64_t kept_axes(const FrCall& call) {
  return ~attrs_of<FrVarMeanAttrs>(call).axes & ((uint64_t{1} << call.inputs[0]->rank) - 1);
}

// The last axis is reduced, and those that are kept are adjacent, as in layer and batch norm.
int32_t reduces_rows(const FrCall* call) {
  const uint64_t kept = kept_axes(*call);
  if (kept == 0) return 1;
  const bool are_adjacent = std::has_single_bit((kept >> std::countr_zero(kept)) + 1);
  return are_adjacent && kept >> (call->inputs[0]->rank - 1) == 0 ? 1 : 0;
}

// x is (rows, results, length), and result i is over x[:, i, :].
template <class T>
void var_mean(const FrCall& call) {
  const FrTensor& input = *call.inputs[0];
  const uint64_t kept = kept_axes(call);
  const int64_t rows = kept == 0 ? 1 : AxisSplit(input, std::countr_zero(kept)).outer;
  const int64_t results = fr_tensor_count(call.outputs[0]);
  const int64_t count = fr_tensor_count(&input) / results;
  const int64_t length = count / rows;
  const double freedom = static_cast<double>(count) - attrs_of<FrVarMeanAttrs>(call).correction;
  const auto divisor = static_cast<T>(std::max(freedom, 0.0));
  const T* x = data<T>(input);
  T* variances = data<T>(*call.outputs[0]);
  T* means = data<T>(*call.outputs[1]);
  parallel_for(results, 2 * count, [=](int64_t begin, int64_t end) {
    std::vector<T> per_row(rows);
    with_simd<T>([=, sums = per_row.data()] {
      for (int64_t i = begin; i < end; ++i) {
        const auto start = [=](int64_t row) { return x + (((row * results) + i) * length); };
        for (int64_t row = 0; row < rows; ++row) sums[row] = sum_of(start(row), length);
        const T mean = sum_of(sums, rows) / static_cast<T>(count);
        for (int64_t row = 0; row < rows; ++row) {
          sums[row] = squared_deviations(start(row), length, mean);
        }
        variances[i] = sum_of(sums, rows) / divisor;
        means[i] = mean;
      }
    });
  });
}

}  // namespace

extern "C" FrCode fr_var_mean_kernel(const FrCall* call, FrError* error) {
  return dispatch_kernel<Reals>(call, error, [&]<class T>() { var_mean<T>(*call); });
}

FR_REGISTER_KERNELS(var_mean, registry) {
  FR_ADD_KERNEL_IF(registry, var_mean, Reals::dtypes(), 0, reduces_rows);
}

}  // namespace ferrule::cpu
