// Element types, and type promotion.
#pragma once

#include <ferrule/extension.h>

#include <array>
#include <cstdint>
#include <iosfwd>
#include <optional>

namespace ferrule {

// In promotion order: each kind converts to every later one.
enum class Kind : uint8_t { kBool, kUnsigned, kSigned, kReal, kComplex };

enum class DType : uint8_t {
  // clang-format off
  kBool,
  kUInt8, kUInt16, kUInt32, kUInt64,
  kInt8, kInt16, kInt32, kInt64,
  kFloat16, kBFloat16, kFloat32, kFloat64,
  kComplex64, kComplex128,
  // clang-format on
};

struct DTypeInfo {
  const char* name;
  FrDType abi;
  Kind kind;
};

// In the order of DType.
inline constexpr std::array kDTypes = std::to_array<DTypeInfo>({
    {"bool", FR_BOOL, Kind::kBool},
    {"uint8", FR_UINT8, Kind::kUnsigned},
    {"uint16", FR_UINT16, Kind::kUnsigned},
    {"uint32", FR_UINT32, Kind::kUnsigned},
    {"uint64", FR_UINT64, Kind::kUnsigned},
    {"int8", FR_INT8, Kind::kSigned},
    {"int16", FR_INT16, Kind::kSigned},
    {"int32", FR_INT32, Kind::kSigned},
    {"int64", FR_INT64, Kind::kSigned},
    {"float16", FR_FLOAT16, Kind::kReal},
    {"bfloat16", FR_BFLOAT16, Kind::kReal},
    {"float32", FR_FLOAT32, Kind::kReal},
    {"float64", FR_FLOAT64, Kind::kReal},
    {"complex64", FR_COMPLEX64, Kind::kComplex},
    {"complex128", FR_COMPLEX128, Kind::kComplex},
});

constexpr const DTypeInfo& info(DType dtype) { return kDTypes[static_cast<size_t>(dtype)]; }
constexpr Kind kind_of(DType dtype) { return info(dtype).kind; }
constexpr bool is_floating(DType dtype) { return kind_of(dtype) >= Kind::kReal; }
inline int64_t item_size(DType dtype) { return fr_dtype_size(info(dtype).abi); }

// A bit for each dtype.
using DTypeSet = uint32_t;

constexpr DTypeSet set_of(DType dtype) { return DTypeSet{1} << static_cast<unsigned>(dtype); }

std::optional<DType> dtype_from_abi(FrDType abi);

// The dtype of the real and imaginary parts of a complex dtype. Any other dtype is returned as is.
DType real_dtype(DType dtype);

// The smallest complex dtype that holds a real float.
DType complex_dtype(DType real);

// The Array API's promotion table. Where that is silent: bool promotes to every other dtype, an
// integer to every float, and float16 with bfloat16 to float32. uint64 with a signed integer
// throws.
DType promote(DType a, DType b);

std::ostream& operator<<(std::ostream& stream, DType dtype);

}  // namespace ferrule
