#include "runtime/dispatch/dispatch.h"

#include <forward_list>
#include <utility>

#include "runtime/dispatch/builtins.h"
#include "runtime/dispatch/fallback.h"
#include "runtime/launch/launch.h"
#include "runtime/plan/decomposition.h"
#include "runtime/plan/recorder.h"
#include "runtime/tensor/embedder.h"
#include "runtime/tensor/tracing.h"
#include "runtime/tensor/views.h"

namespace ferrule {
namespace {

// One op on its way to a device.
class Dispatch {
 public:
  explicit Dispatch(const OpCall& call) : call_(call), device_(device_of(call)), inferred_(call) {}
  Dispatch(const Dispatch&) = delete;
  Dispatch& operator=(const Dispatch&) = delete;
  ~Dispatch() {
    if (call_.out != nullptr) call_.out->storage->note_write();
  }

  Route route() {
    if (call_.out != nullptr) adopt_out();
    if (choose_kernel() != nullptr) return Route::kKernel;
    return find_decomposition(device_, call_, outputs()) ? Route::kDecomposition : Route::kFallback;
  }

  Tensors run() {
    if (call_.out != nullptr) adopt_out();
    if (std::ranges::all_of(outputs(), [](const Tensor& output) { return output.numel() == 0; })) {
      allocate_outputs();
      return std::move(outputs());
    }
    convert_inputs();
    if (std::ranges::any_of(call_.inputs, is_empty)) {
      run_without_kernel();
    } else if (is_tracing) {
      trace();
    } else if (const Kernel* kernel = choose_kernel()) {
      run_kernel(*kernel);
    } else if (const auto plan = find_decomposition(device_, call_, outputs())) {
      run_plan(*plan);
    } else {
      run_on_host();
    }
    return std::move(outputs());
  }

 private:
  static bool is_empty(const Tensor* tensor) { return tensor != nullptr && tensor->numel() == 0; }

  Tensors& outputs() { return inferred_.outputs; }

  void replace_input(size_t index, Tensor tensor) {
    call_.inputs[index] = &temporaries_.emplace_front(std::move(tensor));
  }

  void adopt_out() {
    const char* name = call_.op.name;
    const Tensor& out = *call_.out;
    Tensor& result = outputs()[0];
    FR_CHECK(outputs().size() == 1, kArgument, name, ": has several results, so takes no `out`");
    FR_CHECK(result.dtype == out.dtype, kDType, name, ": cannot write a result of ", result.dtype,
             " into an array of ", out.dtype);
    FR_CHECK(result.shape == out.shape, kArgument, name, ": cannot write a result of shape ",
             result.shape, " into an array of shape ", out.shape);
    FR_CHECK(!out.storage->read_only, kArgument, name, ": the array is read-only");
    for (size_t axis = 0; axis < out.rank(); ++axis) {
      FR_CHECK(out.strides[axis] != 0 || out.shape[axis] <= 1 || out.numel() == 0, kArgument, name,
               ": cannot write to a broadcast array, whose elements share memory; copy it first");
    }
    result = out;
  }

  void allocate_outputs() {
    for (Tensor& output : outputs()) {
      if (output.storage || is_data_dependent(output)) continue;
      output.storage = allocate_storage(device_, output.bytes());
    }
  }

  void convert_inputs() {
    for (const auto& [index, dtype, shape] : inferred_.conversions) {
      replace_input(index, broadcast_to(cast(*call_.inputs[index], dtype), shape));
    }
  }

  void run_without_kernel() {
    allocate_outputs();
    if (inferred_.value_if_empty) {
      fill(outputs()[0], Scalar::of(*inferred_.value_if_empty));
    } else {
      copy_into(*call_.inputs[0], outputs()[0]);
    }
  }

  void trace() {
    FR_CHECK(std::ranges::none_of(outputs(), is_data_dependent), kTrace, call_.op.name,
             ": the shape of its result depends on the data, but a compiled function's shapes are "
             "fixed; use where, or do this outside the function");
    allocate_outputs();
    embedder().trace(call_, outputs());
  }

  bool accepts(const Kernel& kernel, uint32_t strided_flag, const Tensor& tensor) const {
    return accepts_layout(kernel, device_, strided_flag, tensor);
  }

  const Kernel* choose_kernel() {
    const Op& op = call_.op;
    const DTypeSet dtypes = inferred_.dtypes();
    for (const Kernel& kernel : device_.plugin().kernels().candidates(op)) {
      if (!kernel.takes(call_, dtypes)) continue;
      // Any other kernel can be given contiguous copies, but this is the one that makes them.
      if (&op == &copy_op() && !(accepts(kernel, FR_STRIDED_INPUTS, *call_.inputs[0]) &&
                                 accepts(kernel, FR_STRIDED_OUTPUTS, outputs()[0]))) {
        continue;
      }
      if (supports(kernel, device_, call_, outputs())) return &kernel;
    }
    return nullptr;
  }

  bool can_write_directly(const Kernel& kernel, const Tensor& out) const {
    for (size_t index = 0; index < call_.inputs.size(); ++index) {
      const Tensor* input = call_.inputs[index];
      if (input == nullptr || !may_overlap(*input, out)) continue;
      const bool in_place = kernel.accepts(FR_IN_PLACE) && index < call_.op.in_place_inputs();
      if (!in_place || !is_same_view(*input, out)) return false;
    }
    return accepts(kernel, FR_STRIDED_OUTPUTS, out);
  }

  void run_kernel(const Kernel& kernel) {
    for (size_t index = 0; index < call_.inputs.size(); ++index) {
      const Tensor* input = call_.inputs[index];
      if (input != nullptr && !accepts(kernel, FR_STRIDED_INPUTS, *input)) {
        replace_input(index, contiguous_copy(*input));
      }
    }
    const Tensor* out = call_.out;
    const bool via_temporary = out != nullptr && !can_write_directly(kernel, *out);
    if (via_temporary) outputs()[0] = Tensor(out->shape, out->dtype);

    ProfileSpan span(call_.op.name, device_, inferred_.dtype, Route::kKernel);
    allocate_outputs();
    if (Recorder* recorder = Recorder::current()) {
      recorder->record(&kernel, call_, outputs(), inferred_.dtype);
    } else {
      launch(kernel, device_, call_, outputs());
    }
    span.finish();
    if (via_temporary) move_result_to_out();
  }

  void run_plan(const Plan& plan) {
    ProfileSpan span(call_.op.name, device_, inferred_.dtype, Route::kDecomposition);
    outputs() = plan.run(call_.inputs);
    span.finish();
    if (call_.out != nullptr) move_result_to_out();
  }

  void run_on_host() {
    if (Recorder* recorder = Recorder::current()) {
      allocate_outputs();
      recorder->record(Plan::Fallback{inferred_.dtypes()}, call_, outputs(), inferred_.dtype);
      return;
    }
    ask_to_fall_back(device_, call_.op, inferred_.dtypes());
    fall_back(device_, call_, inferred_.dtype, outputs());
  }

  void move_result_to_out() {
    copy_into(outputs()[0], *call_.out);
    outputs()[0] = *call_.out;
  }

  OpCall call_;
  Device& device_;
  InferContext inferred_;
  std::forward_list<Tensor> temporaries_;
};

}  // namespace

Tensors dispatch(const OpCall& call) { return Dispatch(call).run(); }

Route route_of(const OpCall& call) { return Dispatch(call).route(); }

}  // namespace ferrule
