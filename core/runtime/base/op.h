// The op schema: an op's name, inputs, outputs, attributes, traits and shape inference function.
// core/ops has the table of built-in ops.
#pragma once

#include <ferrule/extension.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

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
struct AttrField {
  enum class Type : uint8_t { kInt64, kUInt64, kDouble };

  const char* name;
  size_t offset;
  Type type;
  size_t length;  // Of an array; 0 for a single value.
};

// What generic code may assume of an op. Python reads each as a property of the op.
struct Traits {
  // Each output element depends only on the input elements at the same position.
  bool is_elementwise = false;
  // Swapping the two inputs gives an equal result, up to the sign of a zero or the bits of a NaN.
  bool is_commutative = false;
  // It stands for several simpler ops. Where neither a kernel nor the engine takes it, the compiler
  // replaces it by its decomposition before it fuses anything else.
  bool is_composite = false;
  // Its work is mostly matrix products, as a convolution's or attention's is.
  bool is_contraction = false;
  // The output is the first input with some elements changed, so it can reuse that input's storage.
  bool updates_input = false;
  // The call must pass `out`, which gives the shape or dtype to make.
  bool needs_out = false;
  // Only running the kernel tells the output's shape, so the op cannot be traced.
  bool has_data_dependent_shape = false;
  // A float16 or bfloat16 call is never computed in float32 instead: the op creates, copies or
  // steps through the values of its own dtype.
  bool is_never_widened = false;
  // The first output is a LAPACK-style `info`. Where that is not 0, the others are unspecified.
  bool returns_info = false;
  // Each output element is a sum, whose rounding error goes with the size of its terms.
  bool sums_terms = false;
  // Each output element is only as accurate as the largest one.
  bool has_normwise_error = false;
  // How many of the last outputs have more than one right answer, as eigenvectors do.
  size_t non_unique_outputs = 0;
  // The FR_ACTIVATION_* value that names this op in a fused op's epilogue, or 0. Those values are
  // frozen with the ABI, so a new op never sets it.
  int64_t activation = 0;
};

template <class TensorType>
class BasicInferContext;
struct Tensor;
struct CustomOp;

// Shape and dtype inference: checks a call's arguments, and reports the inputs' conversions and the
// outputs. It reads no data and no strides.
template <class TensorType>
using BasicInferFn = void (*)(BasicInferContext<TensorType>&);
using InferFn = BasicInferFn<Tensor>;

struct Op {
  // How many of the first inputs may be the output itself, for a kernel that declares FR_IN_PLACE.
  size_t in_place_inputs() const {
    return traits.is_elementwise ? input_count : (traits.updates_input ? 1 : 0);
  }

  const char* name;
  uint32_t attrs_size;
  size_t input_count;  // An optional input counts: a call passes null for it.
  InferFn infer;
  size_t output_count = 1;
  size_t min_output_count = output_count;  // Less if an attribute can leave out the last ones.
  const char* signature = "";              // Such as "x, w, bias? -> out". Built-in ops only.
  std::span<const AttrField> fields = {};
  Traits traits = {};
  bool is_primitive = false;         // Its header declares it with FR_PRIMITIVE.
  size_t id = 0;                     // Its position in all_ops().
  const CustomOp* custom = nullptr;  // If a plugin defines it.
};

// Sets the op table, once, before any plugin is loaded.
void install_ops(std::vector<Op> ops);
std::span<const Op> all_ops();
const Op* find_op(std::string_view name);

}  // namespace ferrule
