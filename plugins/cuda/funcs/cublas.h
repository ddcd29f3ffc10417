// matmul through cuBLAS.
#pragma once

#include <cublas_v2.h>

#include "funcs/device.h"

namespace ferrule::cuda {

struct Cublas : Library {
  static constexpr const char* kName = "cuBLAS";
  Cublas()
      : Library(runnable({"libcublasLt.so.13", "libcublas.so.13"},
                         {"libcublasLt.so.12", "libcublas.so.12"})) {}

  // The header overloads this function, so the one that the library exports is picked by its type.
  using Gemm = cublasStatus_t (*)(cublasHandle_t, cublasOperation_t, cublasOperation_t, int, int,
                                  int, const void*, const void*, cudaDataType, int, long long,
                                  const void*, cudaDataType, int, long long, const void*, void*,
                                  cudaDataType, int, long long, int, cublasComputeType_t,
                                  cublasGemmAlgo_t);
  static_assert(sizeof(static_cast<Gemm>(&cublasGemmStridedBatchedEx)) != 0);

  CUDA_FUNCTION(create, cublasCreate);
  CUDA_FUNCTION(destroy, cublasDestroy);
  CUDA_FUNCTION(status_string, cublasGetStatusString);
  CUDA_FUNCTION(set_stream, cublasSetStream);
  CUDA_FUNCTION(set_workspace, cublasSetWorkspace);
  CUDA_FUNCTION(set_math_mode, cublasSetMathMode);
  CUDA_OVERLOAD(gemm, cublasGemmStridedBatchedEx, Gemm);
};

// Whether cuBLAS is available, and supports the dtype and the sizes of this matmul.
bool cublas_supports(const FrCall& call);

// The inputs may have any strides. The output is contiguous.
void cublas_matmul(const FrCall& call);

}  // namespace ferrule::cuda
