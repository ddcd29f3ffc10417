// cuBLAS: the strided batched GEMM, which is all that the plugin uses.
#include <cublas_v2.h>

#include "numbers.h"

using namespace stand_in;

struct cublasContext : Handle {
  void* workspace = nullptr;
  size_t workspace_size = 0;
  cublasMath_t math = CUBLAS_DEFAULT_MATH;
};

namespace {

// A batch of column-major matrices. `rows` and `columns` are those after any transpose.
struct Matrices {
  int64_t stored_rows() const { return operation == CUBLAS_OP_N ? rows : columns; }
  int64_t index(int64_t batch, int64_t row, int64_t column) const {
    return batch * stride +
           (operation == CUBLAS_OP_N ? row + column * leading : column + row * leading);
  }
  std::pair<const void*, size_t> memory(int64_t batches, cudaDataType type) const {
    return {data, (index(batches - 1, rows - 1, columns - 1) + 1) * size_of(type)};
  }

  const void* data;
  cublasOperation_t operation;
  int64_t rows, columns, leading, stride;
};

// The type of alpha and beta, for each supported pair of types.
std::optional<cudaDataType> scale_type(cudaDataType data, cublasComputeType_t compute) {
  const bool is_half = data == CUDA_R_16F || data == CUDA_R_16BF;
  if (data == CUDA_R_16BF && setting("STAND_IN_ARCHITECTURE", 90) < 80) return std::nullopt;
  if (is_half && compute == CUBLAS_COMPUTE_32F) return CUDA_R_32F;
  const bool is_single = compute == CUBLAS_COMPUTE_32F || compute == CUBLAS_COMPUTE_32F_FAST_TF32;
  if ((data == CUDA_R_32F || data == CUDA_C_32F) && is_single) return data;
  if ((data == CUDA_R_64F || data == CUDA_C_64F) && compute == CUBLAS_COMPUTE_64F) return data;
  return std::nullopt;
}

Number dot(const Matrices& a, const Matrices& b, cudaDataType type, bool tf32, int64_t batch,
           int64_t row, int64_t column) {
  const bool is_complex = type == CUDA_C_32F || type == CUDA_C_64F;
  Number total = 0;
  for (int64_t k = 0; k < a.columns; ++k) {
    Number x = load(type, a.data, a.index(batch, row, k));
    const Number y = load(type, b.data, b.index(batch, k, column));
    if (tf32) x = {as_tf32(x.real()), as_tf32(x.imag())};
    total += is_complex ? x * y : x.real() * y.real();
  }
  return total;
}

}  // namespace

cublasStatus_t cublasCreate(cublasHandle_t* handle) {
  ENTER(cublasStatus_t);
  REQUIRE(current_context() != nullptr, CUBLAS_STATUS_NOT_INITIALIZED);
  *handle = new cublasContext;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy(cublasHandle_t handle) {
  delete handle;
  return CUBLAS_STATUS_SUCCESS;
}

const char* cublasGetStatusString(cublasStatus_t) { return "the stand-in reports an error"; }

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
  handle->stream = stream;
  handle->workspace = nullptr;
  handle->workspace_size = 0;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetWorkspace(cublasHandle_t handle, void* workspace, size_t size) {
  REQUIRE(reinterpret_cast<uintptr_t>(workspace) % 256 == 0, CUBLAS_STATUS_INVALID_VALUE);
  handle->workspace = workspace;
  handle->workspace_size = size;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t mode) {
  handle->math = mode;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGemmStridedBatchedEx(cublasHandle_t handle, cublasOperation_t a_operation,
                                          cublasOperation_t b_operation, int m, int n, int k,
                                          const void* alpha, const void* a_data, cudaDataType type,
                                          int lda, long long a_stride, const void* b_data,
                                          cudaDataType b_type, int ldb, long long b_stride,
                                          const void* beta, void* c_data, cudaDataType c_type,
                                          int ldc, long long c_stride, int batches,
                                          cublasComputeType_t compute, cublasGemmAlgo_t) {
  ENTER(cublasStatus_t);
  REQUIRE(handle->is_usable(), CUBLAS_STATUS_EXECUTION_FAILED);
  const Matrices a{a_data, a_operation, m, k, lda, a_stride};
  const Matrices b{b_data, b_operation, k, n, ldb, b_stride};
  const Matrices c{c_data, CUBLAS_OP_N, m, n, ldc, c_stride};
  for (const Matrices& x : {a, b, c}) {
    REQUIRE(x.rows > 0 && x.columns > 0 && x.leading >= x.stored_rows(),
            CUBLAS_STATUS_INVALID_VALUE);
  }
  const auto scale = scale_type(type, compute);
  REQUIRE(scale && b_type == type && c_type == type, CUBLAS_STATUS_NOT_SUPPORTED);
  if (batches > 1 && c_stride <= c.index(0, m - 1, n - 1))
    violation("the results of a batch overlap");
  if (handle->stream->capture && handle->workspace == nullptr)
    violation("cuBLAS would allocate inside a graph");
  if (size_of(type) == 2 &&
      (handle->math & CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION) == 0) {
    violation("cuBLAS may add up partial results in 16 bits");
  }
  if (load(*scale, alpha) != 1.0 || load(*scale, beta) != 0.0) violation("scaling is not modelled");

  handle->queue({a.memory(batches, type),
                 b.memory(batches, type),
                 c.memory(batches, type),
                 {handle->workspace, handle->workspace_size}},
                [=] {
                  const bool tf32 = compute == CUBLAS_COMPUTE_32F_FAST_TF32;
                  for (int64_t i = 0; i < int64_t{batches} * m * n; ++i) {
                    const int64_t batch = i / m / n, row = i % m, column = i / m % n;
                    store(type, c_data, c.index(batch, row, column),
                          dot(a, b, type, tf32, batch, row, column));
                  }
                });
  return CUBLAS_STATUS_SUCCESS;
}
