#include "runtime/symbolic/tracer.h"

#include <forward_list>
#include <string_view>

#include "runtime/device/device.h"
#include "runtime/dispatch/transfer.h"
#include "runtime/tensor/embedder.h"
#include "runtime/tensor/views.h"

namespace ferrule {
namespace {

using SymInferContext = BasicInferContext<SymTensor>;

// A plugin's shape rule takes plain integers, so the trace holds only for the inputs' shapes.
void infer_custom_op(SymInferContext& context) {
  const SymOpCall& call = context.call();
  std::forward_list<Tensor> examples;
  OpCall example_call{call.op, {}, call.attrs};
  for (const SymTensor* input : call.inputs) {
    if (input != nullptr) std::ranges::for_each(input->shape, &SymInt::specialize);
    example_call.inputs.push_back(input ? &examples.emplace_front(input->example()) : nullptr);
  }
  // The caller's context names the op in errors, so this one only receives the results.
  InferContext inferred(example_call, [](InferContext&) {});
  call.op.infer(inferred);
  for (const Tensor& output : inferred.outputs) context.outputs.emplace_back(output);
}

bool is_empty(const SymTensor* tensor) { return tensor != nullptr && tensor->numel() == 0; }

}  // namespace

SymTensors Tracer::dispatch(SymOpCall call, const SymAttrs& symbolic_attrs) {
  Device& device = device_of(call);
  SymInferContext inferred(call, call.op.custom ? infer_custom_op : inference_[call.op.id]);
  SymTensors& outputs = inferred.outputs;
  if (call.out != nullptr) use_out_argument(call, outputs);
  for (SymTensor& output : outputs) {
    FR_CHECK(output.rank() == 0 || output.shape[0] != kDataDependent, kTrace, call.op.name,
             ": the shape of its result depends on the data, which a compiled function does not "
             "know; use where, or do this outside the function");
    if (!output.storage.example) output = make_placeholder(output.shape, output.dtype, device);
  }
  if (std::ranges::all_of(outputs, [](const SymTensor& output) { return is_empty(&output); })) {
    return std::move(outputs);
  }

  std::forward_list<SymTensor> converted;
  for (const auto& [index, dtype, shape] : inferred.conversions) {
    call.inputs[index] =
        &converted.emplace_front(broadcast_to(cast(*call.inputs[index], dtype), shape));
  }
  if (std::ranges::none_of(call.inputs, is_empty)) {
    record(call, symbolic_attrs, outputs);
  } else if (inferred.value_if_empty) {
    fill(outputs[0], {Scalar::of(*inferred.value_if_empty)});
  } else {
    dispatch({copy_op(), {call.inputs[0]}, kNoAttrs, outputs.data()});
  }
  return std::move(outputs);
}

SymTensor Tracer::empty(const SymDims& shape, DType dtype, Device& device) {
  static const Op op{"empty", 0, 0, nullptr};
  SymTensor tensor = make_placeholder(shape, dtype, device);
  record({op, {}}, {}, {tensor});
  return tensor;
}

SymTensor Tracer::cast(const SymTensor& tensor, DType dtype) {
  if (tensor.dtype == dtype) return tensor;
  SymTensor result = empty(tensor.shape, dtype, tensor.device());
  dispatch({cast_op(), {&tensor}, kNoAttrs, &result});
  return result;
}

SymTensor Tracer::contiguous_copy(const SymTensor& tensor) {
  SymTensor copy = empty(tensor.shape, tensor.dtype, tensor.device());
  dispatch({copy_op(), {&tensor}, kNoAttrs, &copy});
  return copy;
}

void Tracer::fill(const SymTensor& target, const SymScalar& scalar) {
  SymAttrs symbolic;
  if (!scalar.value.is_constant()) {
    const std::string_view name = is_floating(target.dtype) ? "real" : "integer";
    symbolic.push_back(
        {&*std::ranges::find(fill_op().fields, name, &AttrField::name), scalar.value});
  }
  dispatch({fill_op(), {}, fill_attrs(scalar.example), &target}, symbolic);
}

SymTensor Tracer::scalar_tensor(const SymScalar& scalar, DType dtype, Device& device) {
  if (!makes_own_scalar(scalar.example, dtype, device)) {
    return copy_to_device(scalar_tensor(scalar, dtype, embedder().host()), device);
  }
  SymTensor tensor = empty({}, dtype, device);
  fill(tensor, scalar);
  return tensor;
}

void Tracer::transfer(const SymTensor& source, const SymTensor& target) {
  if (!is_empty(&target)) record({transfer_op(), {&source}}, {}, {target});
}

SymTensor Tracer::copy_to_device(const SymTensor& tensor, Device& device) {
  SymTensor result = empty(tensor.shape, tensor.dtype, device);
  transfer(tensor, result);
  return result;
}

}  // namespace ferrule
