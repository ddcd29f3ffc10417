#include "runtime/dispatch/dispatch.h"

#include <forward_list>
#include <utility>

#include "runtime/dispatch/builtins.h"
#include "runtime/dispatch/checking.h"
#include "runtime/dispatch/fallback.h"
#include "runtime/dispatch/plan_hooks.h"
#include "runtime/launch/launch.h"
#include "runtime/tensor/dispatch_mode.h"
#include "runtime/tensor/views.h"

namespace ferrule {
namespace {

FindDecompositionFn decomposition_finder = nullptr;

// The state of one call as it is dispatched.
class Dispatcher {
 public:
  explicit Dispatcher(const OpCall& call)
      : call_(call), device_(device_of(call)), inferred_(call) {}
  Dispatcher(const Dispatcher&) = delete;
  Dispatcher& operator=(const Dispatcher&) = delete;
  ~Dispatcher() {
    if (call_.out != nullptr) call_.out->storage->bump_version();
  }

  Route route() {
    if (has_kernel()) return Route::kKernel;
    return select_decomposition() ? Route::kDecomposition : Route::kFallback;
  }

  bool has_kernel() {
    if (call_.out != nullptr) use_out_argument(call_, outputs());
    return select_kernel() != nullptr;
  }

  std::string describe_fallback() {
    route();
    return fallback_cause().describe(device_.name());
  }

  Tensors run() {
    if (call_.out != nullptr) use_out_argument(call_, outputs());
    if (std::ranges::all_of(outputs(), [](const Tensor& output) { return output.numel() == 0; })) {
      allocate_outputs();
      return std::move(outputs());
    }
    convert_inputs();
    if (std::ranges::any_of(call_.inputs, is_empty)) {
      run_on_empty_input();
    } else if (const Kernel* kernel = select_kernel()) {
      run_kernel(*kernel);
    } else if (const auto decomposition = select_decomposition()) {
      run_decomposition(*decomposition);
    } else {
      run_fallback();
    }
    return std::move(outputs());
  }

 private:
  static bool is_empty(const Tensor* tensor) { return tensor != nullptr && tensor->numel() == 0; }

  Tensors& outputs() { return inferred_.outputs; }

  void replace_input(size_t index, Tensor tensor) {
    call_.inputs[index] = &temporaries_.emplace_front(std::move(tensor));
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

  void run_on_empty_input() {
    allocate_outputs();
    if (inferred_.value_if_empty) {
      fill(outputs()[0], Scalar::of(*inferred_.value_if_empty));
    } else {
      copy_into(*call_.inputs[0], outputs()[0]);
    }
  }

  bool accepts(const Kernel& kernel, uint32_t strided_flag, const Tensor& tensor) const {
    return accepts_layout(kernel, device_, strided_flag, tensor);
  }

  const Kernel* select_kernel() {
    const Op& op = call_.op;
    const DTypeSet dtypes = inferred_.dtypes();
    for (const Kernel& kernel : device_.plugin().kernels().candidates(op)) {
      if (!kernel.has_dtypes(dtypes)) continue;
      if (!kernel.knows_attrs(op, call_.attrs)) {
        note_miss(KernelMiss::Reason::kNewerAttribute);
        continue;
      }
      // Any other kernel can be given contiguous copies, but the copy kernel is what makes those.
      if (&op == &copy_op() && !(accepts(kernel, FR_STRIDED_INPUTS, *call_.inputs[0]) &&
                                 accepts(kernel, FR_STRIDED_OUTPUTS, outputs()[0]))) {
        note_miss(KernelMiss::Reason::kLayout);
        continue;
      }
      if (supports(kernel, device_, call_, outputs())) return &kernel;
      note_miss(KernelMiss::Reason::kDeclined);
    }
    return nullptr;
  }

  void note_miss(KernelMiss::Reason reason) { miss_reason_ = std::max(miss_reason_, reason); }

  std::shared_ptr<const Decomposition> select_decomposition() {
    DecompositionLookup found = decomposition_finder(device_, call_, outputs());
    missing_part_ = found.missing_part;
    return std::move(found.decomposition);
  }

  // Valid once select_kernel and select_decomposition have found nothing.
  FallbackCause fallback_cause() const {
    const KernelTable& kernels = device_.plugin().kernels();
    const DTypeSet dtypes = inferred_.dtypes();
    const bool is_disabled =
        kernels.is_disabled(call_.op) && (kernels.declared(call_.op) & dtypes) == dtypes;
    return {{&call_.op, dtypes, is_disabled ? KernelMiss::Reason::kDisabled : miss_reason_},
            missing_part_};
  }

  bool can_write_directly(const Kernel& kernel, const Tensor& out) const {
    for (size_t index = 0; index < call_.inputs.size(); ++index) {
      const Tensor* input = call_.inputs[index];
      if (input == nullptr || !may_overlap(*input, out)) continue;
      const bool in_place = kernel.has_flag(FR_IN_PLACE) && index < call_.op.in_place_inputs();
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
    if (LaunchRecorder* recorder = dispatch_mode.recorder) {
      recorder->record_kernel(kernel, call_, outputs(), inferred_.dtype);
    } else {
      launch_checked(kernel, device_, call_, outputs());
    }
    span.finish();
    if (via_temporary) copy_result_to_out();
  }

  void run_decomposition(const Decomposition& decomposition) {
    ProfileSpan span(call_.op.name, device_, inferred_.dtype, Route::kDecomposition);
    outputs() = decomposition.run(call_.inputs);
    span.finish();
    if (call_.out != nullptr) copy_result_to_out();
  }

  void run_fallback() {
    const FallbackCause cause = fallback_cause();
    if (LaunchRecorder* recorder = dispatch_mode.recorder) {
      allocate_outputs();
      recorder->record_fallback(cause, call_, outputs(), inferred_.dtype);
      return;
    }
    check_fallback_allowed(device_, cause);
    fall_back(device_, call_, cause, inferred_.dtype, outputs());
  }

  void copy_result_to_out() {
    copy_into(outputs()[0], *call_.out);
    outputs()[0] = *call_.out;
  }

  OpCall call_;
  Device& device_;
  InferContext inferred_;
  std::forward_list<Tensor> temporaries_;
  KernelMiss::Reason miss_reason_ = KernelMiss::Reason::kNoKernel;
  std::optional<KernelMiss> missing_part_;
};

}  // namespace

Tensors dispatch(const OpCall& call) { return Dispatcher(call).run(); }

Route route_of(const OpCall& call) { return Dispatcher(call).route(); }

bool has_kernel(const OpCall& call) { return Dispatcher(call).has_kernel(); }

std::string fallback_cause_of(const OpCall& call) { return Dispatcher(call).describe_fallback(); }

void set_decomposition_finder(FindDecompositionFn find) { decomposition_finder = find; }

}  // namespace ferrule
