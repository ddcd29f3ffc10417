#include "funcs/matrix_stack.h"

#include <algorithm>

#include "funcs/lapack_library.h"
#include "funcs/parallel.h"

namespace ferrule::cpu {
namespace {

// The work of a 512 x 512 matrix. Below it threads gain little, and lose much on a busy machine.
constexpr double kLargeWork = 512.0 * 512 * 512;

// What even the smallest matrix costs, in the units of kWorkPerThread.
constexpr int64_t kOverhead = 256;

// Roughly the multiplications for one matrix, with its right-hand sides if it has any.
double matrix_work(const FrCall& call) {
  const MatrixStack<std::byte> a(*call.inputs[0]);
  const int64_t sides = call.input_count > 1 ? MatrixStack<std::byte>(*call.inputs[1]).columns : 0;
  return static_cast<double>(a.rows * a.columns) * std::max(std::min(a.rows, a.columns), sides);
}

}  // namespace

void for_each_matrix(const FrCall& call, const std::function<void(const RunTask& run)>& prepare) {
  const int64_t count = fr_tensor_count(call.outputs[0]);
  auto* info = data<int32_t>(*call.outputs[0]);
  const auto run_range = [&](int64_t begin, int64_t end) {
    if (begin == end) return;
    prepare([&](const MatrixTask& task) {
      for (int64_t index = begin; index < end; ++index) info[index] = task(index);
    });
  };

  // Threads take whole matrices as far as those divide evenly, and share each large one left over.
  const double work = std::min(matrix_work(call), kLargeWork);
  const int64_t shared = work < kLargeWork ? 0 : count % available_threads();
  parallel_for(count - shared, static_cast<int64_t>(work) + kOverhead, run_range);
  if (shared > 0) lapack::with_all_threads([&] { run_range(count - shared, count); });
}

}  // namespace ferrule::cpu
