#include "runtime/plan/captured_constant.h"

#include <atomic>
#include <cstring>
#include <utility>

#include "runtime/device/device.h"
#include "runtime/dispatch/builtins.h"
#include "runtime/dispatch/transfer.h"
#include "runtime/launch/profiler.h"
#include "runtime/tensor/views.h"

namespace ferrule {
namespace {

std::atomic<uint64_t> next_serial = 0;

}  // namespace

CapturedConstant::CapturedConstant(Tensor data)
    : data_(std::move(data)), serial_(next_serial++), version_(data_.storage->version) {}

void CapturedConstant::rely_on_contents() {
  if (relied_on_) return;
  if (data_.storage->is_shared()) {
    const Tensor now = elements();
    snapshot_ = std::make_shared<Tensor>(now.storage == data_.storage ? download(now) : now);
  }
  relied_on_ = true;
}

bool CapturedConstant::is_stale() {
  stale_ = stale_ || data_.storage->version != version_;
  if (stale_ || !relied_on_ || !data_.storage->is_shared()) return stale_;
  const std::shared_ptr<const Tensor> snapshot = snapshot_;
  if (snapshot) {
    const Tensor now = elements();
    if (std::memcmp(now.host_address(), snapshot->host_address(), now.bytes()) == 0) return stale_;
  }
  stale_ = true;
  return true;
}

// A contiguous host tensor that includes every element, for comparing with memcmp.
Tensor CapturedConstant::elements() const {
  const ProfileSpan hidden("constant", data_.device(), data_.dtype, Route::kTransfer);
  const bool has_gaps = data_.byte_range().size() > data_.bytes();
  const Tensor part = has_gaps ? data_ : storage_span(data_, 1);
  const Tensor on_host = part.device().is_host() ? part : download(part);
  return has_gaps ? contiguous_copy(on_host) : on_host;
}

}  // namespace ferrule
