// Convolutions through cuDNN.
#pragma once

#include <cudnn.h>

#include "funcs/device.h"

namespace ferrule::cuda {

struct Cudnn : Library {
  static constexpr const char* kName = "cuDNN";
  Cudnn();

  CUDA_FUNCTION(cuda_version, cudnnGetCudartVersion);
  CUDA_FUNCTION(create, cudnnCreate);
  CUDA_FUNCTION(destroy, cudnnDestroy);
  CUDA_FUNCTION(error_string, cudnnGetErrorString);
  CUDA_FUNCTION(set_stream, cudnnSetStream);
  CUDA_FUNCTION(create_tensor, cudnnCreateTensorDescriptor);
  CUDA_FUNCTION(set_tensor, cudnnSetTensorNdDescriptor);
  CUDA_FUNCTION(destroy_tensor, cudnnDestroyTensorDescriptor);
  CUDA_FUNCTION(create_filter, cudnnCreateFilterDescriptor);
  CUDA_FUNCTION(set_filter, cudnnSetFilterNdDescriptor);
  CUDA_FUNCTION(destroy_filter, cudnnDestroyFilterDescriptor);
  CUDA_FUNCTION(create_convolution, cudnnCreateConvolutionDescriptor);
  CUDA_FUNCTION(set_convolution, cudnnSetConvolutionNdDescriptor);
  CUDA_FUNCTION(set_groups, cudnnSetConvolutionGroupCount);
  CUDA_FUNCTION(set_math, cudnnSetConvolutionMathType);
  CUDA_FUNCTION(destroy_convolution, cudnnDestroyConvolutionDescriptor);
  CUDA_FUNCTION(forward_workspace, cudnnGetConvolutionForwardWorkspaceSize);
  CUDA_FUNCTION(forward, cudnnConvolutionForward);
  CUDA_FUNCTION(backward_workspace, cudnnGetConvolutionBackwardDataWorkspaceSize);
  CUDA_FUNCTION(backward, cudnnConvolutionBackwardData);
};

// A convolution from x to y, in cuDNN's terms. A transposed one is its backward-data pass, and so
// goes from y to x.
struct Convolution {
  template <class Attrs>
  Convolution(const FrCall& call, const Attrs& attrs, bool transposed)
      : is_transposed(transposed),
        x(transposed ? *call.outputs[0] : *call.inputs[0]),
        y(transposed ? *call.inputs[0] : *call.outputs[0]),
        filter(*call.inputs[1]),
        stride(attrs.stride),
        dilation(attrs.dilation),
        padding(attrs.pad_before),
        groups(attrs.groups) {}

  // Whether cuDNN is available, supports this convolution, and would round its result only once.
  bool is_supported(const FrCall& call) const;

  // The tensors are contiguous. The call's third input, if it has one, is the bias.
  void run(const FrCall& call) const;

  bool is_transposed;
  const FrTensor& x;
  const FrTensor& y;
  const FrTensor& filter;
  const int64_t* stride;
  const int64_t* dilation;
  const int64_t* padding;
  int64_t groups;
};

}  // namespace ferrule::cuda
