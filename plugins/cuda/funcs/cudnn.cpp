#include "funcs/cudnn.h"

#include <algorithm>
#include <functional>
#include <map>
#include <numeric>

#include "funcs/elementwise.h"
#include "funcs/options.h"

namespace ferrule::cuda {
namespace {

const Cudnn& cudnn() { return loaded<Cudnn>(); }

void check(cudnnStatus_t status) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  if (CUDNN_STATUS_CATEGORY(status) == CUDNN_STATUS_NOT_SUPPORTED) {
    fail_in_library(FR_UNSUPPORTED, text("cuDNN declined: ", cudnn().error_string(status)));
  }
  const bool is_full = status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED ||
                       status == CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED;
  fail_in_library(is_full ? FR_OUT_OF_MEMORY : FR_FAILED,
                  text("cuDNN failed: ", cudnn().error_string(status)));
}

template <class Object>
using Owned = std::unique_ptr<Object, cudnnStatus_t (*)(Object*)>;

template <class Object>
Owned<Object> make(cudnnStatus_t (*create)(Object**), cudnnStatus_t (*destroy)(Object*)) {
  Object* made = nullptr;
  check(create(&made));
  return {made, destroy};
}

// cuDNN wants at least two spatial axes, so a lone one gets a neighbour that changes nothing.
std::vector<int> padded(const int64_t* values, int count, size_t least, int filler) {
  std::vector<int> result(values, values + count);
  if (result.size() < least) result.insert(result.end() - 1, filler);
  return result;
}

// All that cuDNN is told of a convolution.
struct Problem {
  explicit Problem(const Convolution& c)
      : is_transposed(c.is_transposed),
        dtype(c.image.dtype),
        tf32(options().tf32),
        groups(static_cast<int>(c.groups)),
        image(padded(c.image.shape, c.image.rank, 4, 1)),
        response(padded(c.response.shape, c.image.rank, 4, 1)),
        filter(padded(c.filter.shape, c.image.rank, 4, 1)),
        stride(padded(c.stride, c.image.rank - 2, 2, 1)),
        dilation(padded(c.dilation, c.image.rank - 2, 2, 1)),
        padding(padded(c.padding, c.image.rank - 2, 2, 0)) {}

  auto operator<=>(const Problem&) const = default;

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
  std::vector<int> image, response, filter, stride, dilation, padding;
};

Owned<cudnnTensorStruct> describe_tensor(const std::vector<int>& shape, cudnnDataType_t type) {
  std::vector<int> strides(shape.size());
  std::exclusive_scan(shape.rbegin(), shape.rend(), strides.rbegin(), 1, std::multiplies());
  auto tensor = make(cudnn().create_tensor, cudnn().destroy_tensor);
  check(cudnn().set_tensor(tensor.get(), type, static_cast<int>(shape.size()), shape.data(),
                           strides.data()));
  return tensor;
}

struct Plan {
  Plan(cudnnHandle_t handle, const Problem& p)
      : image(describe_tensor(p.image, p.data_type())),
        response(describe_tensor(p.response, p.data_type())) {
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

  // Asking for the workspace is also how to learn whether an algorithm takes a problem.
  cudnnStatus_t choose_algorithm(cudnnHandle_t handle, bool is_transposed) {
    if (is_transposed) {
      return cudnn().backward_workspace(handle, filter.get(), response.get(), convolution.get(),
                                        image.get(), backward, &workspace_size);
    }
    return cudnn().forward_workspace(handle, image.get(), filter.get(), convolution.get(),
                                     response.get(), forward, &workspace_size);
  }

  Owned<cudnnTensorStruct> image, response;
  Owned<cudnnFilterStruct> filter = make(cudnn().create_filter, cudnn().destroy_filter);
  Owned<cudnnConvolutionStruct> convolution =
      make(cudnn().create_convolution, cudnn().destroy_convolution);
  // Only sums of products: Winograd and FFT lose accuracy, and spread a NaN beyond its windows.
  cudnnConvolutionFwdAlgo_t forward = CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM;
  cudnnConvolutionBwdDataAlgo_t backward = CUDNN_CONVOLUTION_BWD_DATA_ALGO_1;
  size_t workspace_size = 0;
};

struct Session {
  static constexpr auto kSlot = FrDevice::kCudnn;
  static constexpr size_t kMostPlans = 1024;

  explicit Session(const FrDevice&) {}

  const Plan& plan_for(const Problem& problem) {
    if (plans.size() > kMostPlans) plans.clear();
    return plans.try_emplace(problem, handle.get(), problem).first->second;
  }

  Owned<cudnnContext> handle = make(cudnn().create, cudnn().destroy);
  std::map<Problem, Plan> plans;
};

// For `supports`, which any thread may call while another uses the Session.
struct Advisor : Session {
  static constexpr auto kSlot = FrDevice::kCudnnAdvisor;
  using Session::Session;
};

// Any other failure is left for the launch to meet and report.
bool is_declined(FrDevice* device, Problem problem) {
  static auto& mutex = *new std::mutex;
  const std::scoped_lock lock(mutex);
  problem.tf32 = false;  // The answer may not depend on an option.
  FrError ignored;
  return on_device(device, &ignored, [&] { device->session<Advisor>().plan_for(problem); }) ==
         FR_UNSUPPORTED;
}

void spread_bias(const FrCall& call, const FrTensor& bias, const FrTensor& out) {
  View spread(bias);
  spread.shape.assign(out.shape, out.shape + out.rank);
  spread.strides.assign(out.rank, 0);
  spread.strides[1] = 1;
  copy(call, spread.tensor(), out);
}

}  // namespace

// It opens cuBLASLt by name, and so finds that of the wheels only if it is open already. Its own
// file has the same name for every version of CUDA.
Cudnn::Cudnn()
    : Library(runnable({"libcublasLt.so.13", "libcublasLt.so.12", "libcudnn.so.9"},
                       {"libcublasLt.so.12", "libcudnn.so.9"})) {
  const int needed = static_cast<int>(cuda_version());
  if (needed / 1000 > driver_version() / 1000) {
    throw Error(FR_UNSUPPORTED, text("it is built for CUDA ", version_text(needed),
                                     ", and the driver supports ", version_text(driver_version())));
  }
}

bool Convolution::is_supported(const FrCall& call) const {
  // cuDNN may round the sum before it adds the bias. The runtime widens what is declined here.
  if (image.dtype == FR_FLOAT16 && call.inputs[2] != nullptr) return false;
  // cuDNN pads both ends alike. Other padding at the end will do if it gives as many windows.
  int64_t largest =
      std::max({fr_tensor_count(&image), fr_tensor_count(&response), fr_tensor_count(&filter)});
  for (int axis = 0; axis < image.rank - 2; ++axis) {
    const int64_t length = image.shape[axis + 2] + 2 * padding[axis];
    const int64_t span = (filter.shape[axis + 2] - 1) * dilation[axis] + 1;
    if (length < span || (length - span) / stride[axis] + 1 != response.shape[axis + 2])
      return false;
    largest = std::max({largest, length, stride[axis], dilation[axis]});
  }
  return largest <= INT32_MAX && is_available<Nvrtc>() && is_available<Cudnn>() &&
         !is_declined(call.device, Problem(*this));
}

void Convolution::run(const FrCall& call) const {
  auto& session = call.device->session<Session>();
  cudnnHandle_t handle = session.handle.get();
  check(cudnn().set_stream(handle, call.stream->handle));
  const Plan& plan = session.plan_for(Problem(*this));
  const auto size = static_cast<int64_t>(plan.workspace_size);
  void* workspace = size > 0 ? reinterpret_cast<void*>(scratch(call, size)) : nullptr;

  const FrTensor* bias = call.inputs[2];
  if (bias != nullptr) spread_bias(call, *bias, *call.outputs[0]);
  static constexpr float kSingles[] = {0, 1};
  static constexpr double kDoubles[] = {0, 1};
  const auto factor = [&](bool is_one) -> const void* {
    if (image.dtype == FR_FLOAT64) return &kDoubles[is_one ? 1 : 0];
    return &kSingles[is_one ? 1 : 0];
  };
  if (is_transposed) {
    check(cudnn().backward(handle, factor(true), plan.filter.get(), pointer_to(filter),
                           plan.response.get(), pointer_to(response), plan.convolution.get(),
                           plan.backward, workspace, size, factor(bias != nullptr),
                           plan.image.get(), pointer_to(image)));
  } else {
    check(cudnn().forward(handle, factor(true), plan.image.get(), pointer_to(image),
                          plan.filter.get(), pointer_to(filter), plan.convolution.get(),
                          plan.forward, workspace, size, factor(bias != nullptr),
                          plan.response.get(), pointer_to(response)));
  }
}

}  // namespace ferrule::cuda
