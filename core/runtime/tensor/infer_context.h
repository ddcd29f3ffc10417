// One call of an op, and the inference of its output shapes and dtypes.
// `T` is Tensor, or another tensor type as layout.h describes.
#pragma once

#include <optional>

#include "runtime/base/op.h"
#include "runtime/tensor/layout.h"

namespace ferrule {

template <class T>
using BasicOperands = SmallVector<const T*, 5>;

template <class T>
struct BasicOpCall {
  const Op& op;
  BasicOperands<T> inputs;  // Null for an optional input that is absent.
  const Attrs& attrs = kNoAttrs;
  const T* out = nullptr;  // Where to write the result. Required if the op's row says `needs_out`.
};

// An inference function reads the call from here, and writes its results here.
template <class T>
class BasicInferContext {
 public:
  using Dims = typename T::Dims;

  // An input that must be cast or broadcast before the kernel sees it.
  struct Conversion {
    size_t input;
    DType dtype;
    Dims shape;
  };

  // Runs the op's inference function for `T`, and puts the op's name in front of its errors.
  BasicInferContext(const BasicOpCall<T>& call, BasicInferFn<T> infer) : call_(call) {
    try {
      infer(*this);
    } catch (const Error& error) {
      fail(error.kind(), call.op.name, ": ", error.what());
    }
  }

  // For Tensor, whose inference function the Op holds.
  explicit BasicInferContext(const BasicOpCall<T>& call) : BasicInferContext(call, call.op.infer) {}

  const BasicOpCall<T>& call() const { return call_; }
  size_t input_count() const { return call_.inputs.size(); }
  const T* optional_input(size_t index) const { return call_.inputs[index]; }

  const T& input(size_t index) const {
    FR_CHECK(call_.inputs[index], kDType, "argument ", index + 1, " must be an array, not None");
    return *call_.inputs[index];
  }

  const T& out() const {
    FR_CHECK(call_.out, kArgument, "needs `out`, which gives the shape and dtype to make");
    return *call_.out;
  }

  // The device's default float dtype. Each tensor type has its overload of `default_float_for`.
  DType default_float() const { return default_float_for(call_); }

  // Has the input cast and broadcast to these, unless it matches them.
  void convert_input(size_t index, DType to, const Dims& shape) {
    const T& tensor = input(index);
    if (tensor.dtype != to || tensor.shape != shape) conversions.push_back({index, to, shape});
  }

  void add_output(const Dims& shape, DType of) { outputs.emplace_back(shape, of); }

  // All that a kernel must declare to take the call.
  DTypeSet dtypes() const { return set_of(dtype) | other_dtypes; }

  DType dtype = DType::kBool;  // The dtype that the op's kernel header calls T.
  DTypeSet other_dtypes = 0;   // Any more that the kernel must declare.
  SmallVector<Conversion, 2> conversions;
  SmallVector<T, 1> outputs;  // Without storage.

  // Kernels never see an empty tensor. If an input is empty and the output is not, the output is
  // filled with this or, failing that, copied from the first input.
  std::optional<int64_t> value_if_empty;

 private:
  const BasicOpCall<T>& call_;
};

}  // namespace ferrule
