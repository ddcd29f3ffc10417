#include "funcs/blas/batched_matrix.h"

#include <algorithm>

#include "funcs/base/parallel.h"
#include "funcs/blas/lapack_library.h"

namespace ferrule::cpu {
namespace {

// The work of a 512 x 512 matrix. Below it threads gain little, and lose much on a busy machine.
constexpr double kLargeWork = 512.0 * 512 * 512;

// What even the smallest matrix costs, in the units of kGrainSize.
constexpr int64_t kOverhead = 256;

// Roughly the multiplications for one matrix, with its right-hand sides if it has any.
double matrix_work(const FrCall& call) {
  const BatchedMatrix<std::byte> a(*call.inputs[0]);
  const int64_t right_hand_sides =
      call.input_count > 1 ? BatchedMatrix<std::byte>(*call.inputs[1]).columns : 0;
  return static_cast<double>(a.rows * a.columns) *
         std::max(std::min(a.rows, a.columns), right_hand_sides);
}

}  // namespace

void for_each_matrix(const FrCall& call, const std::function<void(const RunTask& run)>& prepare) {
  const int64_t count = fr_tensor_count(call.outputs[0]);
  auto* info = data<int32_t>(*call.outputs[0]);
  const auto run_range = [&](const MatrixTask& task, int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) info[index] = task(index);
  };

  // Each thread takes the same number of whole matrices. Large ones left over use all the threads.
  const double work = std::min(matrix_work(call), kLargeWork);
  const int64_t leftover = work < kLargeWork ? 0 : count % available_threads();
  parallel_for(count - leftover, static_cast<int64_t>(work) + kOverhead,
               [&](int64_t begin, int64_t end) {
                 if (begin < end)
                   prepare([&](const MatrixTask& task) { run_range(task, begin, end); });
               });
  if (leftover == 0) return;
  // The workspace comes first, so that the library's threads are sized by the memory that is left.
  prepare([&](const MatrixTask& task) {
    lapack::with_all_threads([&] { run_range(task, count - leftover, count); });
  });
}

}  // namespace ferrule::cpu
