#include "runtime/base/dtype.h"

#include <utility>

#include "runtime/base/error.h"

namespace ferrule {

std::optional<DType> dtype_from_abi(FrDType abi) {
  for (size_t index = 0; index < kDTypes.size(); ++index) {
    if (kDTypes[index].abi == abi) return static_cast<DType>(index);
  }
  return std::nullopt;
}

DType real_dtype(DType dtype) {
  if (dtype == DType::kComplex64) return DType::kFloat32;
  return dtype == DType::kComplex128 ? DType::kFloat64 : dtype;
}

DType complex_dtype(DType real) {
  return real == DType::kFloat64 ? DType::kComplex128 : DType::kComplex64;
}

DType promote(DType a, DType b) {
  if (a > b) std::swap(a, b);
  if (a == DType::kFloat16 && b == DType::kBFloat16) return DType::kFloat32;
  if (a == DType::kFloat64 && b == DType::kComplex64) return DType::kComplex128;
  if (kind_of(a) != Kind::kUnsigned || kind_of(b) != Kind::kSigned) return b;
  if (item_size(a) < item_size(b)) return b;
  switch (a) {
    case DType::kUInt8: return DType::kInt16;
    case DType::kUInt16: return DType::kInt32;
    case DType::kUInt32: return DType::kInt64;
    default: fail(ErrorKind::kDType, "no dtype holds both ", a, " and ", b, "; use astype on one");
  }
}

std::ostream& operator<<(std::ostream& stream, DType dtype) { return stream << info(dtype).name; }

}  // namespace ferrule
