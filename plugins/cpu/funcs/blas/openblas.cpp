#include "funcs/blas/openblas.h"

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <filesystem>
#include <string_view>
#include <type_traits>

#include "funcs/base/dtypes.h"
#include "funcs/base/error.h"
#include "funcs/base/headroom.h"
#include "funcs/base/library_call.h"
#include "funcs/base/parallel.h"
#include "funcs/base/platform.h"

namespace ferrule::cpu::openblas {
namespace {

// No mutex guards these, since a fork could leave it locked. Loading the library twice is harmless,
// and a path that is replaced is never freed, as another thread may be reading it.
std::atomic<const std::filesystem::path*> library_path = nullptr;
std::atomic<void*> library = nullptr;

void* required_symbol(void* handle, const std::string& name) {
  const std::string symbol = "scipy_" + name;
  if (void* found = find_symbol(handle, symbol)) return found;
  throw Error(FR_FAILED, "the openblas option names a library without " + symbol +
                             "; it must be the one from scipy-openblas32");
}

// The address space that OpenBLAS's own pool takes: a stack and a buffer for each thread.
int64_t pool_size(int threads) { return threads * (default_stack_size() + kLibraryBufferSize); }

// The pool that OpenBLAS starts when it is loaded.
int initial_threads() {
  const int most = std::min(usable_cores(), kMaxCallers);
  for (const char* name : {"OPENBLAS_NUM_THREADS", "GOTO_NUM_THREADS", "OMP_NUM_THREADS"}) {
    const char* text = std::getenv(name);
    const int64_t count = text != nullptr ? std::strtoll(text, nullptr, 10) : 0;
    if (count > 0) return static_cast<int>(std::min<int64_t>(count, most));
  }
  return most;
}

using SetThreads = void (*)(int);

void* loaded_library() {
  if (void* handle = library) return handle;
  const std::filesystem::path* path = library_path;
  if (path == nullptr) {
    throw Error(FR_UNSUPPORTED, "this needs OpenBLAS: pip install scipy-openblas32");
  }
  const LibraryCall call;
  if (void* handle = library) return handle;
  constexpr int64_t kCodeSize = 48 * kMiB;
  require_headroom(kCodeSize + pool_size(initial_threads()), "loading OpenBLAS");
  void* handle = open_library(*path, "OpenBLAS");
  reinterpret_cast<SetThreads>(required_symbol(handle, "openblas_set_num_threads"))(1);
  library = handle;
  return handle;
}

// A function of the library, named without the prefix "scipy_" and found on first use.
template <class Signature>
class Routine {
 public:
  constexpr explicit Routine(std::string_view name) noexcept : name_(name) {}

  template <class... Arguments>
  auto operator()(Arguments... arguments) {
    if (address_ == nullptr) address_ = find_routine(std::string(name_));
    const LibraryCall call(kMaxCallers);
    return reinterpret_cast<Signature*>(address_.load())(arguments...);
  }

 private:
  std::string_view name_;
  std::atomic<void*> address_ = nullptr;
};

template <class T>
constexpr std::string_view name_for(std::string_view s, std::string_view d, std::string_view c,
                                    std::string_view z) {
  if (Real<T>) return std::same_as<T, float> ? s : d;
  return std::same_as<T, Complex64> ? c : z;
}

constinit Routine<void(int)> set_threads("openblas_set_num_threads");

// CBLAS takes real scalars by value and complex ones by address.
template <class T>
auto scalar(const T& value) {
  if constexpr (Complex<T>) {
    return &value;
  } else {
    return value;
  }
}

constexpr int kRowMajor = 101;
constexpr int kNoTranspose = 111;
constexpr int kTransposed = 112;

int narrow(int64_t size) { return static_cast<int>(size); }

}  // namespace

void set_path(const std::string& path) {
  const std::filesystem::path file(std::u8string(path.begin(), path.end()));
  std::error_code ignored;
  if (!std::filesystem::is_regular_file(file, ignored)) {
    throw Error(FR_INVALID_ARGUMENT, "openblas must name a library, but '" + path + "' is no file");
  }
  if (library == nullptr) {
    library_path = new std::filesystem::path(std::filesystem::absolute(file));
  } else if (!std::filesystem::equivalent(file, *library_path, ignored)) {
    throw Error(FR_INVALID_ARGUMENT, "openblas cannot change once the library is in use");
  }
}

void* find_routine(const std::string& name) { return required_symbol(loaded_library(), name); }

void with_all_threads(const std::function<void()>& body) {
  // The thread count is global to the library, so no other thread may call it meanwhile.
  const ExclusiveLibraryCall sole;
  // Its threads spin-wait for each other, so more of them than cores is very slow.
  static constinit Routine<int()> count_cores("openblas_get_num_procs");
  const int threads = std::min(available_threads(), count_cores());
  if (!has_headroom(pool_size(threads + 1))) {
    require_headroom(kLibraryBufferSize, "OpenBLAS");
    body();
    return;
  }
  set_threads(threads);
  try {
    body();
  } catch (...) {
    set_threads(1);
    throw;
  }
  set_threads(1);
}

template <class T>
void gemm(const GemmArgs<T>& args) {
  using Scalar = decltype(scalar(T{}));
  static constinit Routine<void(int, int, int, int, int, int, Scalar, const T*, int, const T*, int,
                                Scalar, T*, int)>
      routine(name_for<T>("cblas_sgemm", "cblas_dgemm", "cblas_cgemm", "cblas_zgemm"));
  const BlasOperand<T> a(args.a);
  const BlasOperand<T> b(args.b);
  const Matrix<T>& c = args.c;
  const T alpha = 1;
  const T beta = args.accumulate ? 1 : 0;
  routine(kRowMajor, a.transposed ? kTransposed : kNoTranspose,
          b.transposed ? kTransposed : kNoTranspose, narrow(c.rows), narrow(c.columns),
          narrow(args.a.columns), scalar(alpha), a.start, narrow(a.leading_dimension), b.start,
          narrow(b.leading_dimension), scalar(beta), c.start, narrow(c.leading_dimension()));
}

template void gemm(const GemmArgs<float>&);
template void gemm(const GemmArgs<double>&);
template void gemm(const GemmArgs<Complex64>&);
template void gemm(const GemmArgs<Complex128>&);

}  // namespace ferrule::cpu::openblas
