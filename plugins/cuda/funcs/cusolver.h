// cuSOLVER, and the batches of column-major matrices that it works on.
#pragma once

#include <cusolverDn.h>

#include "funcs/loop_nest.h"
#include "funcs/nvrtc.h"

namespace ferrule::cuda {

// One precision's routines. `P` is its letter, and the last two are names that differ for complex.
#define CUDA_ROUTINES(Name, Element, RealElement, P, form_q, eigen) \
  struct Name : Library {                                           \
    using T = Element;                                              \
    using Real = RealElement;                                       \
    explicit Name(const Library& library) : Library(library) {}     \
    CUDA_FUNCTION(getrf_size, cusolverDn##P##getrf_bufferSize);     \
    CUDA_FUNCTION(getrf, cusolverDn##P##getrf);                     \
    CUDA_FUNCTION(getrs, cusolverDn##P##getrs);                     \
    CUDA_FUNCTION(potrf_size, cusolverDn##P##potrf_bufferSize);     \
    CUDA_FUNCTION(potrf, cusolverDn##P##potrf);                     \
    CUDA_FUNCTION(geqrf_size, cusolverDn##P##geqrf_bufferSize);     \
    CUDA_FUNCTION(geqrf, cusolverDn##P##geqrf);                     \
    CUDA_FUNCTION(orgqr_size, cusolverDn##P##form_q##_bufferSize);  \
    CUDA_FUNCTION(orgqr, cusolverDn##P##form_q);                    \
    CUDA_FUNCTION(gesvd_size, cusolverDn##P##gesvd_bufferSize);     \
    CUDA_FUNCTION(gesvd, cusolverDn##P##gesvd);                     \
    CUDA_FUNCTION(syevd_size, cusolverDn##P##eigen##_bufferSize);   \
    CUDA_FUNCTION(syevd, cusolverDn##P##eigen);                     \
  }

CUDA_ROUTINES(Float32Routines, float, float, S, orgqr, syevd);
CUDA_ROUTINES(Float64Routines, double, double, D, orgqr, syevd);
CUDA_ROUTINES(Complex64Routines, cuComplex, float, C, ungqr, heevd);
CUDA_ROUTINES(Complex128Routines, cuDoubleComplex, double, Z, ungqr, heevd);

struct Cusolver : Library {
  static constexpr const char* kName = "cuSOLVER";
  Cusolver()
      : Library(runnable({"libnvJitLink.so.13", "libcusparse.so.12", "libcublasLt.so.13",
                          "libcublas.so.13", "libcusolver.so.12"},
                         {"libnvJitLink.so.12", "libcusparse.so.12", "libcublasLt.so.12",
                          "libcublas.so.12", "libcusolver.so.11"})) {}

  CUDA_FUNCTION(create, cusolverDnCreate);
  CUDA_FUNCTION(destroy, cusolverDnDestroy);
  CUDA_FUNCTION(set_stream, cusolverDnSetStream);
  Float32Routines float32{*this};
  Float64Routines float64{*this};
  Complex64Routines complex64{*this};
  Complex128Routines complex128{*this};
};

inline constexpr FrDType kSolvable[] = {FR_FLOAT32, FR_FLOAT64, FR_COMPLEX64, FR_COMPLEX128, 0};

// An FrSupportsFn: the libraries are available, and each matrix's size fits in 32 bits.
int32_t cusolver_supports(const FrCall* call);

void check(cusolverStatus_t status);

// The device's handle, bound to the call's stream. Some cuSOLVER routines synchronize, which is
// illegal during capture, so this throws on a capturing stream.
cusolverDnHandle_t cusolver_handle(const FrCall& call);

// Calls `body(routines, handle)` with the routines for the dtype of the first input.
template <class Body>
void with_routines(const FrCall& call, const Body& body) {
  const auto& library = loaded<Cusolver>();
  cusolverDnHandle_t handle = cusolver_handle(call);
  switch (call.inputs[0]->dtype) {
    case FR_FLOAT32: return body(library.float32, handle);
    case FR_FLOAT64: return body(library.float64, handle);
    case FR_COMPLEX64: return body(library.complex64, handle);
    default: return body(library.complex128, handle);
  }
}

// Converts to a pointer of any type, as each routine wants.
struct Address {
  template <class T>
  operator T*() const {
    return reinterpret_cast<T*>(value);
  }

  CUdeviceptr value;
};

// Scratch memory for `count` elements of the dtype of the first input.
Address scratch_elements(const FrCall& call, int64_t count);

// The address of one matrix's results in a contiguous output, which has `each` elements per matrix.
Address output_slice(const FrTensor& output, int64_t matrix, int64_t each = 1);

// Column-major matrices in scratch memory, one for each of the call's first input. The leading
// dimension is `rows`.
class MatrixBatch {
 public:
  MatrixBatch(const FrCall& call, int64_t row_count, int64_t column_count);

  // A copy of the tensor.
  MatrixBatch(const FrCall& call, const FrTensor& x);

  Address operator[](int64_t matrix) const;
  FrTensor tensor() const { return view_.tensor(); }

  // Each copies the top left corner of each matrix, as far as the tensor reaches.
  void read(const FrTensor& source) const;
  void write(const FrTensor& target) const;

  enum class Triangle { kLower, kUpper };
  void keep_triangle(Triangle triangle) const;

  // Replaces each matrix that has Inf or NaN with the identity. `mark_not_finite` later sets the
  // info of those.
  void replace_non_finite(bool is_hermitian);
  void mark_not_finite(const FrTensor& info) const;

  const int rows, columns;
  const int64_t count;

 private:
  View corner(const FrTensor& like) const;
  gpu::BatchArguments arguments() const;

  const FrCall& call_;
  View view_;
  CUdeviceptr non_finite_ = 0;
};

}  // namespace ferrule::cuda
