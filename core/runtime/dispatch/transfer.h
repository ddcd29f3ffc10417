// Moving tensors between the host and a device.
#pragma once

#include "runtime/base/op.h"
#include "runtime/tensor/tensor.h"

namespace ferrule {

// A copy on the host, with any strides. Waits for the device, and throws if the storage is
// poisoned.
Tensor download(const Tensor& tensor);

// The same, but it keeps the tensor's strides, and so launches no kernel.
Tensor download_strided(const Tensor& tensor);

// Writes a host tensor into a device tensor of the same shape and dtype, with one plugin copy for
// each contiguous run of the target. `source` may change as soon as this returns. If it is moved in
// and has no other user, that saves a copy.
void upload(Tensor source, Tensor target);

// Names a transfer in traces, plans and profiles.
const Op& transfer_op();

// Copies into a contiguous tensor of the same shape and dtype on any device, by way of the host.
void transfer(const Tensor& source, const Tensor& target);

// A contiguous copy on another device.
Tensor copy_to_device(const Tensor& tensor, Device& device);

}  // namespace ferrule
