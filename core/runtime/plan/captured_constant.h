// A captured constant: an array that a traced function closed over. Writing to it invalidates its
// plans.
#pragma once

#include <map>
#include <memory>
#include <string>

#include "runtime/tensor/tensor.h"

namespace ferrule {

// The GIL guards it, so calls overlap only while one of them is in a GilRelease.
class CapturedConstant {
 public:
  explicit CapturedConstant(Tensor data);

  const Tensor& data() const { return data_; }

  // No other constant of this process ever has the same.
  uint64_t serial() const { return serial_; }

  // Call before folding or packing the contents. Another library can write to shared memory without
  // changing Storage::version, so from here on such memory is compared with a snapshot.
  void rely_on_contents();

  // Whether it was written, or may have been. Once true, it stays true.
  bool is_stale();

  // Its packed forms, by format. An entry lasts while some executable holds it.
  std::map<std::string, std::weak_ptr<Storage>> packed;

 private:
  Tensor elements() const;

  Tensor data_;
  uint64_t serial_;
  uint64_t version_;
  bool relied_on_ = false;
  bool stale_ = false;
  std::shared_ptr<const Tensor> snapshot_;
};

}  // namespace ferrule
