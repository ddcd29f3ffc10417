// What an op is, and what its rule works out about one use of it.
#pragma once

#include <array>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "runtime/tensor.h"

namespace ferrule {

// An op's attribute struct, as its kernel header declares it, followed by zeros.
struct Attrs {
  template <class Struct>
  Struct& as() {
    return *reinterpret_cast<Struct*>(bytes.data());
  }

  template <class Struct>
  const Struct& as() const {
    return *reinterpret_cast<const Struct*>(bytes.data());
  }

  alignas(8) std::array<std::byte, FR_MAX_ATTRS_SIZE> bytes{};
};

inline constexpr Attrs kNoAttrs;

// One field of an attribute struct, so that front ends can set and read it by name.
struct Field {
  enum class Type : uint8_t { kInt64, kUInt64, kDouble };

  const char* name;
  size_t offset;
  Type type;
  size_t length;  // Of an array; 0 for a single value.
};

class Inference;
struct CustomOp;

// Checks the arguments, and says what the kernel gets and gives. It looks at no data or strides.
using Rule = void (*)(Inference&);

struct Op {
  const char* name;
  uint32_t attrs_size;
  size_t input_count;
  Rule rule;
  std::span<const Field> fields = {};
  size_t id = 0;                     // Its position in all_ops().
  const CustomOp* custom = nullptr;  // If a plugin defines it.
};

// Set once, before any plugin is loaded.
void install_ops(std::vector<Op> ops);
std::span<const Op> all_ops();
const Op* find_op(std::string_view name);

using Operands = SmallVector<const Tensor*, 5>;

// One use of an op.
struct Request {
  const Op& op;
  Operands inputs;  // Null for an optional input that is absent.
  const Attrs& attrs = kNoAttrs;
  // Where to write the result. Ops that are told what to make, such as fill and cast, require it.
  const Tensor* out = nullptr;
};

// A rule reads the request from here, and writes its findings here.
class Inference {
 public:
  // An input that must be cast or broadcast before the kernel sees it.
  struct Conversion {
    size_t input;
    DType dtype;
    Dims shape;
  };

  // Runs the op's rule. Its errors gain the op's name.
  explicit Inference(const Request& request);

  const Request& request() const { return request_; }
  size_t input_count() const { return request_.inputs.size(); }
  const Tensor* optional_input(size_t index) const { return request_.inputs[index]; }
  const Tensor& input(size_t index) const;
  const Tensor& out() const;

  template <class Struct>
  const Struct& attrs() const {
    return request_.attrs.as<Struct>();
  }

  // The dtype of the floats that Python and integers turn into on this device.
  DType default_float() const;

  void convert(size_t index, DType to, const Dims& shape);
  void returns(const Dims& shape, DType of) { outputs.emplace_back(shape, of); }

  DTypeSet dtypes() const { return set_of(dtype) | other_dtypes; }

  DType dtype = DType::kBool;  // The T of the kernel's header.
  DTypeSet other_dtypes = 0;   // Any more that the kernel must declare.
  SmallVector<Conversion, 2> conversions;
  Tensors outputs;  // Without storage.

  // The first so many inputs may be the output itself, for a kernel that declares FR_IN_PLACE.
  size_t in_place_inputs = 0;

  // Kernels never see an empty tensor. If an input is empty and the output is not, the output is
  // filled with this or, failing that, copied from the first input.
  std::optional<int64_t> value_if_empty;

 private:
  const Request& request_;
};

// Visits the inputs that are present, and then the outputs that have storage.
template <class OnInput, class OnOutput>
void for_each_tensor(const Request& request, const Tensors& outputs, OnInput on_input,
                     OnOutput on_output) {
  for (const Tensor* input : request.inputs) {
    if (input != nullptr) on_input(*input);
  }
  for (const Tensor& output : outputs) {
    if (output.storage) on_output(output);
  }
}

// The device of the request's tensors, which must all be on one.
Device& device_of(const Request& request);

}  // namespace ferrule
