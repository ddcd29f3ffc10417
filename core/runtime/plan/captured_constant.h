// An array whose contents plans take for granted, and the means to notice when they no longer can.
#pragma once

#include <map>
#include <memory>
#include <string>

#include "runtime/tensor/tensor.h"

namespace ferrule {

// Calls overlap only while one of them blocks (see GilRelease).
class CapturedConstant {
 public:
  explicit CapturedConstant(Tensor data);

  const Tensor& data() const { return data_; }

  // Comes before anything is derived from the contents. Another library can write to memory that it
  // shares without our knowing, so from here on such memory is compared with a snapshot.
  void rely_on_contents();

  // Whether it was written, or may have been. It stays so.
  bool is_stale();

  // What engines have made of it, by format. An entry lasts while some program holds it.
  std::map<std::string, std::weak_ptr<Storage>> packed;

 private:
  Tensor elements() const;

  Tensor data_;
  uint64_t version_;
  bool relied_on_ = false;
  bool stale_ = false;
  std::shared_ptr<const Tensor> snapshot_;
};

}  // namespace ferrule
