#include "funcs/cublas.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "funcs/elementwise.h"
#include "funcs/options.h"

namespace ferrule::cuda {
namespace {

const Cublas& cublas() { return loaded<Cublas>(); }

void check(cublasStatus_t status) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  fail_in_library(status == CUBLAS_STATUS_ALLOC_FAILED ? FR_OUT_OF_MEMORY : FR_FAILED,
                  str_cat("cuBLAS failed: ", cublas().status_string(status)));
}

// With a workspace of ours, cuBLAS allocates nothing while a graph is captured. One serves all
// products, since graphs too are replayed on the kernel stream.
class State {
 public:
  static constexpr auto kSlot = FrDevice::kCublas;

  explicit State(const FrDevice&) {
    cublasHandle_t made = nullptr;
    check(cublas().create(&made));
    handle_.reset(made);
    // Otherwise the partial sums of a 16-bit product may be added in 16 bits.
    check(cublas().set_math_mode(made, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION));
  }

  cublasHandle_t bind(const FrCall& call) {
    const auto workspace = call.device->cache.get<DeviceMemory>("cuBLAS workspace", [&] {
      // The sizes are those that NVIDIA recommends.
      return std::make_shared<DeviceMemory>((call.device->architecture >= 90 ? 32 : 4) << 20);
    });
    call.stream->keep_alive(workspace);
    // Setting the stream also resets the workspace, so the order matters.
    check(cublas().set_stream(handle_.get(), call.stream->handle));
    check(cublas().set_workspace(handle_.get(), reinterpret_cast<void*>(workspace->address()),
                                 workspace->size()));
    return handle_.get();
  }

 private:
  std::unique_ptr<cublasContext, decltype(Cublas::destroy)> handle_{nullptr, cublas().destroy};
};

struct Precision {
  cudaDataType data;
  cublasComputeType_t compute;
};

std::optional<Precision> precision_of(FrDType dtype, const FrDevice& device) {
  const auto single = options().tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
  switch (dtype) {
    case FR_FLOAT16: return Precision{CUDA_R_16F, CUBLAS_COMPUTE_32F};
    case FR_BFLOAT16:
      if (device.architecture < 80) return std::nullopt;
      return Precision{CUDA_R_16BF, CUBLAS_COMPUTE_32F};
    case FR_FLOAT32: return Precision{CUDA_R_32F, single};
    case FR_FLOAT64: return Precision{CUDA_R_64F, CUBLAS_COMPUTE_64F};
    case FR_COMPLEX64: return Precision{CUDA_C_32F, single};
    case FR_COMPLEX128: return Precision{CUDA_C_64F, CUBLAS_COMPUTE_64F};
    default: return std::nullopt;
  }
}

// cuBLAS is column-major, so it sees each row-major matrix transposed, and computes b^T a^T.
struct Operand {
  const void* data;
  cublasOperation_t operation;
  int64_t leading;
  int64_t batch_stride;
};

// Nothing if the tensor has a layout that cuBLAS cannot describe.
std::optional<Operand> as_operand(const FrTensor& x, const FrTensor& out) {
  const int row = x.rank - 2;
  const LoopNest batch({&out, &x}, (uint64_t{1} << row) - 1);
  const int64_t batch_stride = batch.operands[1].strides[0];
  if (batch.rank > 1 || batch_stride < 0) return std::nullopt;
  for (const auto& [inner, outer] : {std::pair(row + 1, row), std::pair(row, row + 1)}) {
    const int64_t leading = x.shape[outer] == 1 ? x.shape[inner] : x.strides[outer];
    const bool is_contiguous = x.shape[inner] == 1 || x.strides[inner] == 1;
    if (is_contiguous && leading >= x.shape[inner] && leading <= INT32_MAX) {
      return Operand{pointer_to(x), inner == row ? CUBLAS_OP_T : CUBLAS_OP_N, leading,
                     batch_stride};
    }
  }
  return std::nullopt;
}

Operand operand_of(const FrCall& call, const FrTensor& x) {
  if (const auto direct = as_operand(x, *call.outputs[0])) return *direct;
  const View packed(scratch(call, fr_tensor_count(&x) * fr_dtype_size(x.dtype)), x.dtype,
                    {x.shape, x.shape + x.rank});
  copy(call, x, packed.tensor());
  const int64_t columns = packed.shape.back();
  return {pointer_to(packed.tensor()), CUBLAS_OP_N, columns, packed.shape.end()[-2] * columns};
}

struct Sizes {
  explicit Sizes(const FrCall& call) {
    const FrTensor& out = *call.outputs[0];
    m = out.shape[out.rank - 2];
    k = call.inputs[0]->shape[out.rank - 1];
    n = out.shape[out.rank - 1];
    batches = fr_tensor_count(&out) / (m * n);
  }

  int64_t m, k, n, batches;
};

}  // namespace

bool cublas_supports(const FrCall& call) {
  const auto [m, k, n, batches] = Sizes(call);
  return precision_of(call.outputs[0]->dtype, *call.device) &&
         std::max({m, k, n, batches}) <= INT32_MAX && is_available<Cublas>();
}

void cublas_matmul(const FrCall& call) {
  const FrTensor& out = *call.outputs[0];
  auto [m, k, n, batches] = Sizes(call);
  const Operand a = operand_of(call, *call.inputs[0]);
  const Operand b = operand_of(call, *call.inputs[1]);
  // A batch times one shared matrix is a single larger GEMM, which is much faster.
  if (b.batch_stride == 0 && a.operation == CUBLAS_OP_N && a.batch_stride == m * a.leading &&
      m * batches <= INT32_MAX) {
    m *= std::exchange(batches, 1);
  }

  // alpha = 1 and beta = 0, as complex numbers of the compute type. They serve as real ones too.
  alignas(16) static constexpr float kFloats[] = {1, 0, 0, 0};
  alignas(16) static constexpr double kDoubles[] = {1, 0, 0, 0};
  // NOLINTNEXTLINE(bugprone-unchecked-optional-access): cublas_supports has checked it.
  const auto [data, compute] = *precision_of(out.dtype, *call.device);
  const auto scalar = [is_double = compute == CUBLAS_COMPUTE_64F](int at) -> const void* {
    if (is_double) return kDoubles + at;
    return kFloats + at;
  };
  check(cublas().gemm(call.device->state<State>().bind(call), b.operation, a.operation, n, m, k,
                      scalar(0), b.data, data, b.leading, b.batch_stride, a.data, data, a.leading,
                      a.batch_stride, scalar(2), pointer_to(out), data, n, m * n, batches, compute,
                      CUBLAS_GEMM_DEFAULT));
}

}  // namespace ferrule::cuda
