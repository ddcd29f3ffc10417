// cuDNN: convolution, and its gradient with respect to the data.
#include <cudnn.h>

#include <cstring>

#include "numbers.h"

using namespace stand_in;

struct cudnnContext : Handle {};

struct cudnnTensorStruct {
  int64_t count() const { return int64_t{shape[0]} * strides[0]; }
  cudaDataType data_type() const {
    return type == CUDNN_DATA_HALF    ? CUDA_R_16F
           : type == CUDNN_DATA_FLOAT ? CUDA_R_32F
                                      : CUDA_R_64F;
  }
  std::pair<const void*, size_t> memory(const void* data) const {
    return {data, count() * size_of(data_type())};
  }
  int position(int64_t index, size_t axis) const { return index / strides[axis] % shape[axis]; }

  cudnnDataType_t type;
  std::vector<int> shape, strides;
};

struct cudnnFilterStruct : cudnnTensorStruct {};

struct cudnnConvolutionStruct {
  std::vector<int> padding, stride, dilation;
  cudnnDataType_t compute;
  int groups = 1;
  cudnnMathType_t math = CUDNN_DEFAULT_MATH;
};

namespace {

cudnnStatus_t set_packed(cudnnTensorStruct& tensor, cudnnDataType_t type, int rank,
                         const int* shape) {
  REQUIRE(rank == 4 || rank == 5, CUDNN_STATUS_NOT_SUPPORTED);
  tensor = {type, {shape, shape + rank}, std::vector(rank, 1)};
  for (int axis = rank - 1; axis > 0; --axis)
    tensor.strides[axis - 1] = tensor.strides[axis] * shape[axis];
  return CUDNN_STATUS_SUCCESS;
}

struct Problem {
  // `is_fast` is for PRECOMP_GEMM and backward algorithm 1, which need a workspace. The reference
  // gives them no dilation in some layouts, and here they have it in none.
  cudnnStatus_t check(bool is_fast, size_t* workspace_size) const {
    const size_t rank = x.shape.size();
    REQUIRE(w.shape.size() == rank && y.shape.size() == rank && c.stride.size() == rank - 2,
            CUDNN_STATUS_BAD_PARAM);
    REQUIRE(w.type == x.type && y.type == x.type && y.shape[0] == x.shape[0],
            CUDNN_STATUS_BAD_PARAM);
    REQUIRE(c.compute == (x.type == CUDNN_DATA_DOUBLE ? x.type : CUDNN_DATA_FLOAT),
            CUDNN_STATUS_NOT_SUPPORTED);
    REQUIRE(x.shape[1] == w.shape[1] * c.groups && y.shape[1] == w.shape[0] &&
                w.shape[0] % c.groups == 0,
            CUDNN_STATUS_BAD_PARAM);
    for (size_t axis = 0; axis < rank - 2; ++axis) {
      const int extent =
          x.shape[axis + 2] + 2 * c.padding[axis] - (w.shape[axis + 2] - 1) * c.dilation[axis] - 1;
      REQUIRE(extent >= 0 && y.shape[axis + 2] == 1 + extent / c.stride[axis],
              CUDNN_STATUS_BAD_PARAM);
      REQUIRE(!is_fast || c.dilation[axis] == 1, CUDNN_STATUS_NOT_SUPPORTED);
    }
    *workspace_size = is_fast ? 4 * w.count() : 0;
    return CUDNN_STATUS_SUCCESS;
  }

  // The index in x that the weight at `tap` multiplies for element `out` of y, or -1 in the
  // padding.
  int64_t input_index(int64_t out, int64_t tap) const {
    const int group = y.position(out, 1) / (w.shape[0] / c.groups);
    int64_t index = y.position(out, 0) * x.strides[0] +
                    (group * w.shape[1] + w.position(tap, 1)) * x.strides[1];
    for (size_t axis = 2; axis < x.shape.size(); ++axis) {
      const int at = y.position(out, axis) * c.stride[axis - 2] +
                     w.position(tap, axis) * c.dilation[axis - 2] - c.padding[axis - 2];
      if (at < 0 || at >= x.shape[axis]) return -1;
      index += at * x.strides[axis];
    }
    return index;
  }

  void compute(bool is_backward, const void* source, const void* weights, void* target,
               bool adds) const {
    const cudaDataType type = x.data_type();
    const bool tf32 = type == CUDA_R_32F && c.math != CUDNN_FMA_MATH;
    std::vector<double> totals((is_backward ? x : y).count());
    for (int64_t out = 0; out < y.count(); ++out) {
      const int64_t first = y.position(out, 1) * w.strides[0];
      for (int64_t tap = first; tap < first + w.strides[0]; ++tap) {
        const int64_t in = input_index(out, tap);
        if (in < 0 && is_backward) continue;
        const double weight = load(type, weights, tap).real();
        const double value = in < 0 ? 0 : load(type, source, is_backward ? out : in).real();
        totals[is_backward ? in : out] += value * (tf32 ? as_tf32(weight) : weight);
      }
    }
    for (int64_t i = 0; i < std::ssize(totals); ++i)
      store(type, target, i, Number(totals[i] + (adds ? load(type, target, i).real() : 0)));
  }

  cudnnTensorStruct x, w, y;
  cudnnConvolutionStruct c;
};

struct Call {
  bool is_backward, is_fast;
  const void *alpha, *beta, *source, *weights;
  void *target, *workspace;
  size_t workspace_size;
};

cudnnStatus_t queue(cudnnHandle_t handle, const Problem& p, const Call& call) {
  REQUIRE(handle->is_usable(), CUDNN_STATUS_EXECUTION_FAILED);
  size_t needed = 0;
  const cudnnStatus_t status = p.check(call.is_fast, &needed);
  REQUIRE(status == CUDNN_STATUS_SUCCESS, status);
  REQUIRE(call.workspace_size >= needed, CUDNN_STATUS_BAD_PARAM);
  for (const void* data : {call.source, call.weights, static_cast<const void*>(call.target)}) {
    if (reinterpret_cast<uintptr_t>(data) % 16 != 0)
      violation("a tensor for cuDNN is not aligned to 16 bytes");
  }
  const cudaDataType scale = p.x.type == CUDNN_DATA_DOUBLE ? CUDA_R_64F : CUDA_R_32F;
  const Number beta = load(scale, call.beta);
  if (load(scale, call.alpha) != 1.0 || (beta != 0.0 && beta != 1.0))
    violation("scaling is not modelled");
  handle->queue({(call.is_backward ? p.y : p.x).memory(call.source),
                 p.w.memory(call.weights),
                 (call.is_backward ? p.x : p.y).memory(call.target),
                 {call.workspace, needed}},
                [=] {
                  if (needed > 0) std::memset(call.workspace, 0xFD, needed);
                  p.compute(call.is_backward, call.source, call.weights, call.target, beta == 1.0);
                });
  return CUDNN_STATUS_SUCCESS;
}

}  // namespace

#define LIFETIME(Suffix, Object)                       \
  cudnnStatus_t cudnnCreate##Suffix(Object** object) { \
    ENTER(cudnnStatus_t);                              \
    *object = new Object{};                            \
    return CUDNN_STATUS_SUCCESS;                       \
  }                                                    \
  cudnnStatus_t cudnnDestroy##Suffix(Object* object) { \
    const Entry entry(__func__);                       \
    delete object;                                     \
    return CUDNN_STATUS_SUCCESS;                       \
  }
LIFETIME(, cudnnContext)
LIFETIME(TensorDescriptor, cudnnTensorStruct)
LIFETIME(FilterDescriptor, cudnnFilterStruct)
LIFETIME(ConvolutionDescriptor, cudnnConvolutionStruct)

size_t cudnnGetCudartVersion() { return 13000; }

const char* cudnnGetErrorString(cudnnStatus_t) { return "the stand-in reports an error"; }

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  handle->stream = stream;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetTensorNdDescriptor(cudnnTensorDescriptor_t tensor, cudnnDataType_t type,
                                         int rank, const int* shape, const int* strides) {
  const cudnnStatus_t status = set_packed(*tensor, type, rank, shape);
  return tensor->strides == std::vector(strides, strides + rank) ? status
                                                                 : CUDNN_STATUS_NOT_SUPPORTED;
}

cudnnStatus_t cudnnSetFilterNdDescriptor(cudnnFilterDescriptor_t filter, cudnnDataType_t type,
                                         cudnnTensorFormat_t format, int rank, const int* shape) {
  return format == CUDNN_TENSOR_NCHW ? set_packed(*filter, type, rank, shape)
                                     : CUDNN_STATUS_NOT_SUPPORTED;
}

cudnnStatus_t cudnnSetConvolutionNdDescriptor(cudnnConvolutionDescriptor_t c, int rank,
                                              const int* padding, const int* stride,
                                              const int* dilation, cudnnConvolutionMode_t mode,
                                              cudnnDataType_t compute) {
  REQUIRE(mode == CUDNN_CROSS_CORRELATION, CUDNN_STATUS_NOT_SUPPORTED);
  for (int axis = 0; axis < rank; ++axis) {
    REQUIRE(padding[axis] >= 0 && stride[axis] > 0 && dilation[axis] > 0, CUDNN_STATUS_BAD_PARAM);
  }
  *c = {{padding, padding + rank}, {stride, stride + rank}, {dilation, dilation + rank}, compute};
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetConvolutionGroupCount(cudnnConvolutionDescriptor_t c, int groups) {
  c->groups = groups;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetConvolutionMathType(cudnnConvolutionDescriptor_t c, cudnnMathType_t math) {
  c->math = math;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetConvolutionForwardWorkspaceSize(cudnnHandle_t, cudnnTensorDescriptor_t x,
                                                      cudnnFilterDescriptor_t w,
                                                      cudnnConvolutionDescriptor_t c,
                                                      cudnnTensorDescriptor_t y,
                                                      cudnnConvolutionFwdAlgo_t algorithm,
                                                      size_t* size) {
  ENTER(cudnnStatus_t);
  return Problem{*x, *w, *y, *c}.check(algorithm != CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM, size);
}

cudnnStatus_t cudnnGetConvolutionBackwardDataWorkspaceSize(cudnnHandle_t, cudnnFilterDescriptor_t w,
                                                           cudnnTensorDescriptor_t dy,
                                                           cudnnConvolutionDescriptor_t c,
                                                           cudnnTensorDescriptor_t dx,
                                                           cudnnConvolutionBwdDataAlgo_t algorithm,
                                                           size_t* size) {
  ENTER(cudnnStatus_t);
  return Problem{*dx, *w, *dy, *c}.check(algorithm != CUDNN_CONVOLUTION_BWD_DATA_ALGO_0, size);
}

cudnnStatus_t cudnnConvolutionForward(cudnnHandle_t handle, const void* alpha,
                                      cudnnTensorDescriptor_t x, const void* source,
                                      cudnnFilterDescriptor_t w, const void* weights,
                                      cudnnConvolutionDescriptor_t c,
                                      cudnnConvolutionFwdAlgo_t algorithm, void* workspace,
                                      size_t size, const void* beta, cudnnTensorDescriptor_t y,
                                      void* target) {
  ENTER(cudnnStatus_t);
  const bool is_fast = algorithm != CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM;
  return queue(handle, {*x, *w, *y, *c},
               {false, is_fast, alpha, beta, source, weights, target, workspace, size});
}

cudnnStatus_t cudnnConvolutionBackwardData(cudnnHandle_t handle, const void* alpha,
                                           cudnnFilterDescriptor_t w, const void* weights,
                                           cudnnTensorDescriptor_t dy, const void* source,
                                           cudnnConvolutionDescriptor_t c,
                                           cudnnConvolutionBwdDataAlgo_t algorithm, void* workspace,
                                           size_t size, const void* beta,
                                           cudnnTensorDescriptor_t dx, void* target) {
  ENTER(cudnnStatus_t);
  const bool is_fast = algorithm != CUDNN_CONVOLUTION_BWD_DATA_ALGO_0;
  return queue(handle, {*dx, *w, *dy, *c},
               {true, is_fast, alpha, beta, source, weights, target, workspace, size});
}
