#include "runtime/op.h"

#include <algorithm>
#include <utility>

#include "runtime/device.h"

namespace ferrule {
namespace {

std::vector<Op>& catalog() {
  static auto& ops = *new std::vector<Op>;
  return ops;
}

}  // namespace

void install_ops(std::vector<Op> ops) {
  for (size_t id = 0; id < ops.size(); ++id) ops[id].id = id;
  catalog() = std::move(ops);
}

std::span<const Op> all_ops() { return catalog(); }

const Op* find_op(std::string_view name) {
  const auto found = std::ranges::find(catalog(), name, &Op::name);
  return found == catalog().end() ? nullptr : &*found;
}

Inference::Inference(const Request& request) : request_(request) {
  try {
    request.op.rule(*this);
  } catch (const Error& error) {
    fail(error.fault(), request.op.name, ": ", error.what());
  }
}

const Tensor& Inference::input(size_t index) const {
  FR_CHECK(request_.inputs[index], kDType, "argument ", index + 1, " must be an array, not None");
  return *request_.inputs[index];
}

const Tensor& Inference::out() const {
  FR_CHECK(request_.out, kArgument, "needs `out`, which gives the shape and dtype to make");
  return *request_.out;
}

DType Inference::default_float() const { return device_of(request_).plugin().default_float(); }

void Inference::convert(size_t index, DType to, const Dims& shape) {
  const Tensor& tensor = input(index);
  if (tensor.dtype != to || tensor.shape != shape) conversions.push_back({index, to, shape});
}

Device& device_of(const Request& request) {
  Device* device = request.out != nullptr ? &request.out->device() : nullptr;
  for (const Tensor* input : request.inputs) {
    if (input == nullptr) continue;
    if (device == nullptr) device = &input->device();
    FR_CHECK(device == &input->device(), kArgument, request.op.name,
             ": the arrays are on different devices, ", device->name(), " and ",
             input->device().name(), "; move one with to_device");
  }
  FR_CHECK(device, kDType, request.op.name, ": needs an array");
  return *device;
}

}  // namespace ferrule
