#include "funcs/cudnn.h"

#include <algorithm>
#include <functional>
#include <numeric>

#include "funcs/elementwise.h"
#include "funcs/options.h"

namespace ferrule::cuda {
namespace {

const Cudnn& cudnn() { return loaded<Cudnn>(); }

void check(cudnnStatus_t status) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  if (CUDNN_STATUS_CATEGORY(status) == CUDNN_STATUS_NOT_SUPPORTED) {
    fail_in_library(FR_UNSUPPORTED, str_cat("cuDNN declined: ", cudnn().error_string(status)));
  }
  const bool is_out_of_memory = status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED ||
                                status == CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED;
  fail_in_library(is_out_of_memory ? FR_OUT_OF_MEMORY : FR_FAILED,
                  str_cat("cuDNN failed: ", cudnn().error_string(status)));
}

template <class Object>
using Owned = std::unique_ptr<Object, cudnnStatus_t (*)(Object*)>;

template <class Object>
Owned<Object> make(cudnnStatus_t (*create)(Object**), cudnnStatus_t (*destroy)(Object*)) {
  Object* made = nullptr;
  check(create(&made));
  return {made, destroy};
}

// cuDNN needs at least two spatial axes, so a 1-D convolution gets an extra one of length 1.
std::vector<int> padded(const int64_t* values, int count, size_t min_size, int filler) {
  std::vector<int> result(values, values + count);
  if (result.size() < min_size) result.insert(result.end() - 1, filler);
  return result;
}

// The parameters of a convolution, as cuDNN takes them.
struct Problem {
  explicit Problem(const Convolution& c)
      : is_transposed(c.is_transposed),
        dtype(c.x.dtype),
        tf32(options().tf32),
        groups(static_cast<int>(c.groups)),
        x(padded(c.x.shape, c.x.rank, 4, 1)),
        y(padded(c.y.shape, c.x.rank, 4, 1)),
        filter(padded(c.filter.shape, c.x.rank, 4, 1)),
        stride(padded(c.stride, c.x.rank - 2, 2, 1)),
        dilation(padded(c.dilation, c.x.rank - 2, 2, 1)),
        padding(padded(c.padding, c.x.rank - 2, 2, 0)) {}

  std::string cache_key() const {
    std::string key = str_cat("cuDNN ", is_transposed, " ", dtype, " ", tf32, " ", groups);
    for (const std::vector<int>* values : {&x, &y, &filter, &stride, &dilation, &padding}) {
      for (const int value : *values) key.append(" ").append(std::to_string(value));
    }
    return key;
  }

  cudnnDataType_t data_type() const {
    return dtype == FR_FLOAT16 ? CUDNN_DATA_HALF : compute_type();
  }
  cudnnDataType_t compute_type() const {
    return dtype == FR_FLOAT64 ? CUDNN_DATA_DOUBLE : CUDNN_DATA_FLOAT;
  }

  // The default would allow TF32.
  cudnnMathType_t math() const {
    if (dtype == FR_FLOAT16) return CUDNN_TENSOR_OP_MATH;
    return dtype == FR_FLOAT32 && !tf32 ? CUDNN_FMA_MATH : CUDNN_DEFAULT_MATH;
  }

  bool is_transposed;
  FrDType dtype;
  bool tf32;
  int groups;
  std::vector<int> x, y, filter, stride, dilation, padding;
};

Owned<cudnnTensorStruct> describe_tensor(const std::vector<int>& shape, cudnnDataType_t type) {
  std::vector<int> strides(shape.size());
  std::exclusive_scan(shape.rbegin(), shape.rend(), strides.rbegin(), 1, std::multiplies());
  auto tensor = make(cudnn().create_tensor, cudnn().destroy_tensor);
  check(cudnn().set_tensor(tensor.get(), type, static_cast<int>(shape.size()), shape.data(),
                           strides.data()));
  return tensor;
}

struct ConvDescriptors {
  ConvDescriptors(cudnnHandle_t handle, const Problem& p)
      : x(describe_tensor(p.x, p.data_type())), y(describe_tensor(p.y, p.data_type())) {
    const int rank = static_cast<int>(p.filter.size());
    check(
        cudnn().set_filter(filter.get(), p.data_type(), CUDNN_TENSOR_NCHW, rank, p.filter.data()));
    check(cudnn().set_convolution(convolution.get(), rank - 2, p.padding.data(), p.stride.data(),
                                  p.dilation.data(), CUDNN_CROSS_CORRELATION, p.compute_type()));
    check(cudnn().set_groups(convolution.get(), p.groups));
    check(cudnn().set_math(convolution.get(), p.math()));
    if (choose_algorithm(handle, p.is_transposed) == CUDNN_STATUS_SUCCESS) return;
    forward = CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM;
    // This one adds into the output, which in float16 would round each term.
    if (p.dtype != FR_FLOAT16) backward = CUDNN_CONVOLUTION_BWD_DATA_ALGO_0;
    check(choose_algorithm(handle, p.is_transposed));
  }

  // Querying the workspace size also tells whether an algorithm supports the problem.
  cudnnStatus_t choose_algorithm(cudnnHandle_t handle, bool is_transposed) {
    if (is_transposed) {
      return cudnn().backward_workspace(handle, filter.get(), y.get(), convolution.get(), x.get(),
                                        backward, &workspace_size);
    }
    return cudnn().forward_workspace(handle, x.get(), filter.get(), convolution.get(), y.get(),
                                     forward, &workspace_size);
  }

  // cuDNN does not say how large its descriptors are, so this is a generous estimate.
  static size_t size() { return size_t{64} << 10; }

  Owned<cudnnTensorStruct> x, y;
  Owned<cudnnFilterStruct> filter = make(cudnn().create_filter, cudnn().destroy_filter);
  Owned<cudnnConvolutionStruct> convolution =
      make(cudnn().create_convolution, cudnn().destroy_convolution);
  // Only GEMM algorithms: Winograd and FFT lose accuracy, and spread a NaN beyond its windows.
  cudnnConvolutionFwdAlgo_t forward = CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM;
  cudnnConvolutionBwdDataAlgo_t backward = CUDNN_CONVOLUTION_BWD_DATA_ALGO_1;
  size_t workspace_size = 0;
};

struct State {
  static constexpr auto kSlot = FrDevice::kCudnn;

  explicit State(const FrDevice&) {}

  std::shared_ptr<const ConvDescriptors> descriptors_for(FrDevice& device,
                                                         const Problem& problem) const {
    return device.cache.get<ConvDescriptors>(problem.cache_key(), [&] {
      return std::make_shared<ConvDescriptors>(handle.get(), problem);
    });
  }

  Owned<cudnnContext> handle = make(cudnn().create, cudnn().destroy);
};

// For `supports`, which any thread may call while another uses the State.
struct QueryState : State {
  static constexpr auto kSlot = FrDevice::kCudnnQueries;
  using State::State;
};

// Any other error is left for the launch to hit and report.
bool is_declined(FrDevice* device, Problem problem) {
  static auto& mutex = *new std::mutex;
  const std::scoped_lock lock(mutex);
  problem.tf32 = false;  // The answer may not depend on an option.
  FrError ignored;
  return on_device(device, &ignored, [&] {
           device->state<QueryState>().descriptors_for(*device, problem);
         }) == FR_UNSUPPORTED;
}

void broadcast_bias(const FrCall& call, const FrTensor& bias, const FrTensor& out) {
  View broadcast(bias);
  broadcast.shape.assign(out.shape, out.shape + out.rank);
  broadcast.strides.assign(out.rank, 0);
  broadcast.strides[1] = 1;
  copy(call, broadcast.tensor(), out);
}

}  // namespace

// cuDNN opens cuBLASLt by name, and so finds the wheel's copy only if that is already loaded.
// cuDNN's own file has the same name for every version of CUDA.
Cudnn::Cudnn()
    : Library(runnable({"libcublasLt.so.13", "libcublasLt.so.12", "libcudnn.so.9"},
                       {"libcublasLt.so.12", "libcudnn.so.9"})) {
  const int needed = static_cast<int>(cuda_version());
  if (needed / 1000 > driver_version() / 1000) {
    throw Error(FR_UNSUPPORTED,
                str_cat("it is built for CUDA ", version_text(needed), ", and the driver supports ",
                        version_text(driver_version())));
  }
}

bool Convolution::is_supported(const FrCall& call) const {
  // cuDNN may round the sum before it adds the bias. The runtime upcasts what is declined here.
  if (x.dtype == FR_FLOAT16 && call.inputs[2] != nullptr) return false;
  // cuDNN's padding is symmetric. Different end padding is fine if the output size is the same.
  int64_t largest = std::max({fr_tensor_count(&x), fr_tensor_count(&y), fr_tensor_count(&filter)});
  for (int axis = 0; axis < x.rank - 2; ++axis) {
    const int64_t length = x.shape[axis + 2] + 2 * padding[axis];
    const int64_t span = (filter.shape[axis + 2] - 1) * dilation[axis] + 1;
    if (length < span || (length - span) / stride[axis] + 1 != y.shape[axis + 2]) return false;
    largest = std::max({largest, length, stride[axis], dilation[axis]});
  }
  return largest <= INT32_MAX && is_available<Nvrtc>() && is_available<Cudnn>() &&
         !is_declined(call.device, Problem(*this));
}

void Convolution::run(const FrCall& call) const {
  auto& state = call.device->state<State>();
  cudnnHandle_t handle = state.handle.get();
  check(cudnn().set_stream(handle, call.stream->handle));
  const auto descriptors = state.descriptors_for(*call.device, Problem(*this));
  const auto size = static_cast<int64_t>(descriptors->workspace_size);
  void* workspace = size > 0 ? reinterpret_cast<void*>(scratch(call, size)) : nullptr;

  const FrTensor* bias = call.inputs[2];
  if (bias != nullptr) broadcast_bias(call, *bias, *call.outputs[0]);
  static constexpr float kFloats[] = {0, 1};
  static constexpr double kDoubles[] = {0, 1};
  const auto scalar = [&](bool is_one) -> const void* {
    if (x.dtype == FR_FLOAT64) return &kDoubles[is_one ? 1 : 0];
    return &kFloats[is_one ? 1 : 0];
  };
  if (is_transposed) {
    check(cudnn().backward(handle, scalar(true), descriptors->filter.get(), pointer_to(filter),
                           descriptors->y.get(), pointer_to(y), descriptors->convolution.get(),
                           descriptors->backward, workspace, size, scalar(bias != nullptr),
                           descriptors->x.get(), pointer_to(x)));
  } else {
    check(cudnn().forward(handle, scalar(true), descriptors->x.get(), pointer_to(x),
                          descriptors->filter.get(), pointer_to(filter),
                          descriptors->convolution.get(), descriptors->forward, workspace, size,
                          scalar(bias != nullptr), descriptors->y.get(), pointer_to(y)));
  }
}

}  // namespace ferrule::cuda
