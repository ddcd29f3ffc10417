#include "runtime/constant.h"

#include <cstring>
#include <utility>

#include "runtime/builtins.h"
#include "runtime/device.h"
#include "runtime/profiler.h"
#include "runtime/transfer.h"
#include "runtime/views.h"

namespace ferrule {

Constant::Constant(Tensor data) : data_(std::move(data)), version_(data_.storage->version) {}

void Constant::rely_on_contents() {
  if (relied_on_) return;
  if (data_.storage->is_shared()) {
    const Tensor now = elements();
    snapshot_ = std::make_shared<Tensor>(now.storage == data_.storage ? download(now) : now);
  }
  relied_on_ = true;
}

bool Constant::is_stale() {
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

// A contiguous host tensor that has each element, and not much else.
Tensor Constant::elements() const {
  const ProfileSpan unlisted("constant", data_.device(), data_.dtype, Route::kTransfer);
  const bool has_gaps = data_.extent().size() > data_.bytes();
  const Tensor part = has_gaps ? data_ : covering(data_, 1);
  const Tensor on_host = part.device().is_host() ? part : download(part);
  return has_gaps ? contiguous_copy(on_host) : on_host;
}

}  // namespace ferrule
