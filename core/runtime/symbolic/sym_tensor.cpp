#include "runtime/symbolic/sym_tensor.h"

#include <cstdlib>
#include <numeric>

#include "runtime/device/device.h"

namespace ferrule {
namespace {

void for_each_size(auto& tensor, const auto& visit) {
  std::ranges::for_each(tensor.shape, visit);
  std::ranges::for_each(tensor.strides, visit);
  visit(tensor.offset);
  visit(tensor.storage.size);
}

// An argument as a ShapeProgram's inputs: its lengths, the magnitudes of its strides, a mask of the
// axes whose strides are negative, and its misalignment.
Dims inputs_of(const Tensor& argument) {
  const bool is_empty = argument.numel() == 0;
  Dims inputs = argument.shape;
  int64_t reversed = 0;
  for (size_t axis = 0; axis < argument.rank(); ++axis) {
    const int64_t stride = is_empty || argument.shape[axis] == 1 ? 0 : argument.strides[axis];
    inputs.push_back(std::abs(stride));
    if (stride < 0) reversed |= int64_t{1} << axis;
  }
  inputs.push_back(reversed);
  inputs.push_back(is_empty ? 0
                            : argument.byte_range().begin % argument.device().plugin().alignment());
  return inputs;
}

std::string input_name(const std::string& argument, size_t index, size_t rank) {
  if (index < rank) return str_cat(argument, ".shape[", index, ']');
  if (index < 2 * rank) return str_cat(argument, ".strides[", index - rank, ']');
  return argument + (index == 2 * rank ? ".reversed_axes" : ".misalignment");
}

}  // namespace

SymTensor::SymTensor(const Tensor& tensor) {
  offset = tensor.offset;
  shape = SymDims(tensor.shape.begin(), tensor.shape.end());
  strides = SymDims(tensor.strides.begin(), tensor.strides.end());
  dtype = tensor.dtype;
  if (!tensor.storage) return;
  storage = {tensor.storage, tensor.storage->size, nullptr};
  if (!tensor.storage->is_placeholder()) storage.base = std::make_shared<Tensor>(tensor);
}

bool SymTensor::simplify() {
  bool is_symbolic = false;
  for_each_size(*this, [&](SymInt& size) {
    if (!size.is_constant()) size = size.simplified();
    is_symbolic |= !size.is_constant();
  });
  return is_symbolic;
}

Tensor SymTensor::example() const {
  Tensor tensor;
  tensor.offset = example_of(offset);
  tensor.shape = examples_of(shape);
  tensor.strides = examples_of(strides);
  tensor.dtype = dtype;
  tensor.storage = storage.example;
  return tensor;
}

void SymTensor::specialize() const {
  for_each_size(*this, [](const SymInt& size) { size.specialize(); });
}

DType default_float_for(const SymOpCall& call) { return device_of(call).plugin().default_float(); }

SymTensor make_placeholder(const SymDims& shape, DType dtype, Device& device) {
  SymTensor tensor(shape, dtype);
  const SymInt size = tensor.bytes();
  tensor.storage = {make_placeholder(device, example_of(size)), size, nullptr};
  return tensor;
}

SymTensor add_argument(const std::shared_ptr<ShapeEnv>& env, const std::string& name,
                       const Tensor& argument, const std::map<size_t, std::string>& symbols) {
  const size_t rank = argument.rank();
  const size_t first = env->program().inputs.size();
  const Dims inputs = inputs_of(argument);
  for (size_t index = 0; index < inputs.size(); ++index) {
    env->add_input(input_name(name, index, rank), inputs[index]);
  }
  SymTensor view(argument);
  for (const auto& [axis, symbol] : symbols) {
    FR_CHECK(axis < rank, kArgument, name, " has no axis ", axis);
    view.shape[axis] = SymInt(env->make_symbolic(first + axis, symbol), env);
  }
  view.strides = contiguous_strides(view.shape);
  if (argument.numel() == 0) return view;

  // From the innermost axis out, a stride is taken to span the previous axis if the example's does.
  // So a contiguous or transposed array needs no more symbols.
  std::vector<size_t> axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  std::erase_if(axes, [&](size_t axis) { return argument.shape[axis] == 1; });
  std::ranges::sort(axes, {}, [&](size_t axis) { return std::pair(inputs[rank + axis], axis); });
  SymInt span = 1;
  view.offset = argument.byte_range().begin;
  for (const size_t axis : axes) {
    const size_t input = first + rank + axis;
    SymInt step = span;
    if (inputs[rank + axis] == example_of(span)) {
      env->derive_input(input, span.formula_in(env.get()));
    } else {
      step = SymInt(env->make_symbolic(input), env);
    }
    const bool is_reversed = argument.strides[axis] < 0;
    view.strides[axis] = is_reversed ? -step : step;
    if (is_reversed) view.offset += (view.shape[axis] - 1) * step * item_size(view.dtype);
    if (example_of(step) != 0) span = step * view.shape[axis];
  }
  return view;
}

void append_inputs(const Tensor& argument, std::vector<int64_t>& inputs) {
  const Dims added = inputs_of(argument);
  inputs.insert(inputs.end(), added.begin(), added.end());
}

}  // namespace ferrule
