// cuSOLVER: its rules on sizes, leading dimensions and workspaces, with LAPACK's arithmetic.
#include <cusolverDn.h>
#include <dlfcn.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <string>

#include "machine.h"

using namespace stand_in;

struct cusolverDnContext : Handle {};

namespace {

using Memory = std::vector<std::pair<const void*, size_t>>;

template <class T>
constexpr bool kIsComplex = !std::is_floating_point_v<T>;

// Fortran takes each argument by address, and then the lengths of up to two strings.
template <class... Arguments>
void lapack(const std::string& routine, Arguments... arguments) {
  static void* const library = dlopen(std::getenv("STAND_IN_LAPACK"), RTLD_NOW | RTLD_LOCAL);
  void* function = dlsym(library, ("scipy_" + routine + '_').c_str());
  if (function == nullptr) violation(dlerror());
  const auto address = []<class T>(T& argument) -> const void* {
    if constexpr (std::is_pointer_v<T>) {
      return argument;
    } else {
      return &argument;
    }
  };
  using Routine = void (*)(decltype(address(arguments))..., size_t, size_t);
  reinterpret_cast<Routine>(function)(address(arguments)..., 1, 1);
}

// Each routine needs a different workspace size, so that using another routine's answer fails.
int workspace_for(int m, int n, int more) { return m * n + more; }

template <class T>
std::pair<const void*, size_t> matrix(const T* first, int rows, int columns, int leading) {
  return {first, rows * columns == 0 ? 0 : ((columns - 1) * leading + rows) * sizeof(T)};
}

template <class T>
std::pair<const void*, size_t> vector(const T* first, int length = 1) {
  return {first, length * sizeof(T)};
}

// The reference is silent on such matrices, and the iterations may never end.
template <class Real, class T>
void require_finite(const T* a, int rows, int columns, int leading) {
  const auto* first = reinterpret_cast<const Real*>(a);
  const auto* last = first + matrix(a, rows, columns, leading).second / sizeof(Real);
  if (!std::all_of(first, last, [](Real x) { return std::isfinite(x); }))
    violation("cuSOLVER got Inf or NaN");
}

// `routine` gets a workspace for LAPACK, and its size. The caller's is filled with garbage.
template <class T, class Routine>
cusolverStatus_t queue(const char* name, cusolverDnHandle_t handle, bool is_valid, T* work,
                       int size, Memory memory, Routine routine) {
  const Entry entry(name);
  REQUIRE(entry.injected == 0, static_cast<cusolverStatus_t>(entry.injected));
  REQUIRE(handle->is_usable(), CUSOLVER_STATUS_EXECUTION_FAILED);
  REQUIRE(is_valid, CUSOLVER_STATUS_INVALID_VALUE);
  if (handle->stream->capture) violation("cuSOLVER may wait for a stream that is capturing");
  memory.push_back(vector(work, size));
  handle->queue(memory, [=] {
    if (size > 0) std::memset(static_cast<void*>(work), 0xFD, size * sizeof(T));
    std::vector<T> own(8 * size + 64);
    routine(own.data(), static_cast<int>(own.size()));
  });
  return CUSOLVER_STATUS_SUCCESS;
}

template <class T, class Real, char kLetter>
struct Routines {
  using H = cusolverDnHandle_t;
  static std::string named(const char* name) { return kLetter + std::string(name); }

  static auto getrf(H h, int m, int n, T* a, int lda, T* work, int* pivots, int* info) {
    return queue("getrf", h, lda >= m, work, workspace_for(m, n, 1),
                 {matrix(a, m, n, lda), vector(pivots, std::min(m, n)), vector(info)},
                 [=](T*, int) { lapack(named("getrf"), m, n, a, lda, pivots, info); });
  }

  static auto getrs(H h, cublasOperation_t op, int n, int sides, const T* a, int lda,
                    const int* pivots, T* b, int ldb, int* info) {
    return queue("getrs", h, lda >= n && ldb >= n, b, 0,
                 {matrix(a, n, n, lda), vector(pivots, n), matrix(b, n, sides, ldb), vector(info)},
                 [=](T*, int) {
                   lapack(named("getrs"), "NTC"[op], n, sides, a, lda, pivots, b, ldb, info);
                 });
  }

  static auto potrf(H h, cublasFillMode_t fill, int n, T* a, int lda, T* work, int size,
                    int* info) {
    return queue("potrf", h, lda >= n && size >= workspace_for(n, n, 2), work, size,
                 {matrix(a, n, n, lda), vector(info)}, [=](T*, int) {
                   require_finite<Real>(a, n, n, lda);
                   lapack(named("potrf"), "LU"[fill], n, a, lda, info);
                   // The other triangle is workspace too.
                   if (n > 1)
                     std::memset(static_cast<void*>(a + (fill == CUBLAS_FILL_MODE_LOWER ? lda : 1)),
                                 0xFD, sizeof(T));
                 });
  }

  static auto geqrf(H h, int m, int n, T* a, int lda, T* tau, T* work, int size, int* info) {
    return queue("geqrf", h, lda >= m && size >= workspace_for(m, n, 3), work, size,
                 {matrix(a, m, n, lda), vector(tau, std::min(m, n)), vector(info)},
                 [=](T* own, int own_size) {
                   lapack(named("geqrf"), m, n, a, lda, tau, own, own_size, info);
                 });
  }

  static auto orgqr(H h, int m, int n, int k, T* a, int lda, const T* tau, T* work, int size,
                    int* info) {
    return queue("orgqr", h, m >= n && n >= k && lda >= m && size >= workspace_for(m, n, 4), work,
                 size, {matrix(a, m, n, lda), vector(tau, k), vector(info)},
                 [=](T* own, int own_size) {
                   lapack(named(kIsComplex<T> ? "ungqr" : "orgqr"), m, n, k, a, lda, tau, own,
                          own_size, info);
                 });
  }

  static auto gesvd(H h, signed char u_job, signed char vh_job, int m, int n, T* a, int lda,
                    Real* s, T* u, int ldu, T* vh, int ldvh, T* work, int size, Real* rest,
                    int* info) {
    const bool is_valid =
        m >= n && lda >= m && ldu >= m && ldvh >= n && size >= workspace_for(m, n, 5);
    const int u_columns = u_job == 'A' ? m : u_job == 'S' ? n : 0;
    return queue("gesvd", h, is_valid, work, size,
                 {matrix(a, m, n, lda), vector(s, n), matrix(u, m, u_columns, ldu),
                  matrix(vh, n, vh_job == 'N' ? 0 : n, ldvh), vector(rest, n - 1), vector(info)},
                 [=](T* own, int own_size) {
                   require_finite<Real>(a, m, n, lda);
                   std::vector<Real> reals(own_size);
                   if constexpr (kIsComplex<T>) {
                     lapack(named("gesvd"), u_job, vh_job, m, n, a, lda, s, u, ldu, vh, ldvh, own,
                            own_size, reals.data(), info);
                   } else {
                     lapack(named("gesvd"), u_job, vh_job, m, n, a, lda, s, u, ldu, vh, ldvh, own,
                            own_size, info);
                   }
                 });
  }

  static auto syevd(H h, cusolverEigMode_t job, cublasFillMode_t fill, int n, T* a, int lda,
                    Real* values, T* work, int size, int* info) {
    return queue(
        "syevd", h, lda >= n && size >= workspace_for(n, n, 6), work, size,
        {matrix(a, n, n, lda), vector(values, n), vector(info)}, [=](T* own, int own_size) {
          require_finite<Real>(a, n, n, lda);
          std::vector<Real> reals(own_size);
          if constexpr (kIsComplex<T>) {
            lapack(named("heev"), "NV"[job], "LU"[fill], n, a, lda, values, own, own_size,
                   reals.data(), info);
          } else {
            lapack(named("syev"), "NV"[job], "LU"[fill], n, a, lda, values, own, own_size, info);
          }
        });
  }
};

cusolverStatus_t answer(int* size, int value) {
  *size = value;
  return CUSOLVER_STATUS_SUCCESS;
}

}  // namespace

cusolverStatus_t cusolverDnCreate(cusolverDnHandle_t* handle) {
  REQUIRE(current_context() != nullptr, CUSOLVER_STATUS_NOT_INITIALIZED);
  *handle = new cusolverDnContext;
  return CUSOLVER_STATUS_SUCCESS;
}

cusolverStatus_t cusolverDnDestroy(cusolverDnHandle_t handle) {
  delete handle;
  return CUSOLVER_STATUS_SUCCESS;
}

cusolverStatus_t cusolverDnSetStream(cusolverDnHandle_t handle, cudaStream_t stream) {
  handle->stream = stream;
  return CUSOLVER_STATUS_SUCCESS;
}

// NOLINTBEGIN(bugprone-macro-parentheses)
// clang-format off
#define API(P, name) cusolverStatus_t cusolverDn##P##name
#define ROUTINES(P, letter, T, Real, form_q, eigen) \
  using P = Routines<T, Real, letter>; \
  API(P, getrf_bufferSize)(P::H, int m, int n, T*, int, int* size) { return answer(size, workspace_for(m, n, 1)); } \
  API(P, potrf_bufferSize)(P::H, cublasFillMode_t, int n, T*, int, int* size) { return answer(size, workspace_for(n, n, 2)); } \
  API(P, geqrf_bufferSize)(P::H, int m, int n, T*, int, int* size) { return answer(size, workspace_for(m, n, 3)); } \
  API(P, form_q##_bufferSize)(P::H, int m, int n, int, const T*, int, const T*, int* size) { return answer(size, workspace_for(m, n, 4)); } \
  API(P, gesvd_bufferSize)(P::H, int m, int n, int* size) { return answer(size, workspace_for(m, n, 5)); } \
  API(P, eigen##_bufferSize)(P::H, cusolverEigMode_t, cublasFillMode_t, int n, const T*, int, const Real*, int* size) { return answer(size, workspace_for(n, n, 6)); } \
  API(P, getrf)(P::H h, int m, int n, T* a, int lda, T* work, int* pivots, int* info) { \
    return P::getrf(h, m, n, a, lda, work, pivots, info); } \
  API(P, getrs)(P::H h, cublasOperation_t op, int n, int sides, const T* a, int lda, const int* pivots, T* b, int ldb, int* info) { \
    return P::getrs(h, op, n, sides, a, lda, pivots, b, ldb, info); } \
  API(P, potrf)(P::H h, cublasFillMode_t fill, int n, T* a, int lda, T* work, int size, int* info) { \
    return P::potrf(h, fill, n, a, lda, work, size, info); } \
  API(P, geqrf)(P::H h, int m, int n, T* a, int lda, T* tau, T* work, int size, int* info) { \
    return P::geqrf(h, m, n, a, lda, tau, work, size, info); } \
  API(P, form_q)(P::H h, int m, int n, int k, T* a, int lda, const T* tau, T* work, int size, int* info) { \
    return P::orgqr(h, m, n, k, a, lda, tau, work, size, info); } \
  API(P, gesvd)(P::H h, signed char u_job, signed char vh_job, int m, int n, T* a, int lda, Real* s, T* u, int ldu, T* vh, int ldvh, T* work, int size, Real* rest, int* info) { \
    return P::gesvd(h, u_job, vh_job, m, n, a, lda, s, u, ldu, vh, ldvh, work, size, rest, info); } \
  API(P, eigen)(P::H h, cusolverEigMode_t job, cublasFillMode_t fill, int n, T* a, int lda, Real* values, T* work, int size, int* info) { \
    return P::syevd(h, job, fill, n, a, lda, values, work, size, info); }
// clang-format on
// NOLINTEND(bugprone-macro-parentheses)

ROUTINES(S, 's', float, float, orgqr, syevd)
ROUTINES(D, 'd', double, double, orgqr, syevd)
ROUTINES(C, 'c', cuComplex, float, ungqr, heevd)
ROUTINES(Z, 'z', cuDoubleComplex, double, ungqr, heevd)
