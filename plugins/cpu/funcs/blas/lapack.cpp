#include "funcs/blas/lapack.h"

#include <atomic>
#include <cmath>
#include <limits>
#include <numeric>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "funcs/base/error.h"
#include "funcs/base/library_call.h"
#include "funcs/blas/lapack_library.h"
#include "funcs/blas/openblas.h"
#include "funcs/loops/strided_copy.h"

namespace ferrule::cpu::lapack {
namespace {

constexpr double kLargestInt = std::numeric_limits<Int>::max();

// Fortran takes every argument by address.
template <class Argument>
auto* address_of(Argument& argument) {
  if constexpr (std::is_pointer_v<Argument>) {
    return argument;
  } else {
    static_assert(!Integer<Argument> || sizeof(Argument) <= sizeof(Int));
    return &argument;
  }
}

// A routine, named without its precision prefix (s, d, c or z) and looked up on first use.
template <class T>
class Routine {
 public:
  constexpr explicit Routine(const char* name) noexcept : name_(name) {}

  void* find() {
    constexpr char kLetter = "sdcz"[(Complex<T> ? 2 : 0) + (sizeof(RealOf<T>) == 8 ? 1 : 0)];
    if (address_ == nullptr) address_ = find_routine(kLetter + std::string(name_));
    return address_;
  }

  // Fortran also expects the length of each character argument, after all the others.
  template <class... Arguments>
  void call(Arguments... arguments) {
    constexpr size_t kCharacters = (size_t{std::same_as<Arguments, char>} + ...);
    [&]<size_t... Index>(std::index_sequence<Index...>) {
      using Function = void (*)(decltype(address_of(arguments))..., decltype(Index)...);
      const auto function = reinterpret_cast<Function>(find());
      const LibraryCall held(openblas::kMaxCallers);
      function(address_of(arguments)..., (static_cast<void>(Index), size_t{1})...);
    }(std::make_index_sequence<kCharacters>());
  }

  // For a routine whose last argument is info, which is left out here and returned.
  template <class... Arguments>
  Int operator()(Arguments... arguments) {
    Int info = 0;
    call(arguments..., &info);
    if (info >= 0) return info;
    throw Error(FR_FAILED,
                "LAPACK's " + std::string(name_) + " refused argument " + std::to_string(-info));
  }

 private:
  const char* name_;
  std::atomic<void*> address_ = nullptr;
};

// clang-format off
template <class T> constinit Routine<T> getrf("getrf");
template <class T> constinit Routine<T> getrs("getrs");
template <class T> constinit Routine<T> potrf("potrf");
template <class T> constinit Routine<T> trsm("trsm");
template <class T> constinit Routine<T> geqrf("geqrf");
template <class T> constinit Routine<T> orgqr(Real<T> ? "orgqr" : "ungqr");
template <class T> constinit Routine<T> gesdd("gesdd");
template <class T> constinit Routine<T> syevd(Real<T> ? "syevd" : "heevd");
template <class T> constinit Routine<T> geev("geev");
// clang-format on

// The minimum sizes are computed here, in doubles, because LAPACK's own sums overflow silently.
WorkSizes checked_sizes(double main, double reals = 1, double integers = 1) {
  const char* what = "the workspace";
  return {checked_size(main, what), checked_size(reals, what), checked_size(integers, what)};
}

template <class T>
WorkSizes svd_sizes(double rows, double columns, SvdVectors vectors) {
  const double k = std::min(rows, columns);
  const double longer = std::max(rows, columns);
  if (vectors == SvdVectors::kNone) return checked_sizes((10 * k) + longer, 7 * k, 8 * k);
  const double extra = vectors == SvdVectors::kComplete ? longer : 0;
  if (Real<T>) return checked_sizes((4 * k * k) + (7 * k) + extra, 1, 8 * k);
  // A matrix twice as long as it is wide is first reduced to a square one.
  const double reals = longer >= 2 * k ? 5 * k : std::max(5 * k, 2 * (longer + k));
  return checked_sizes((k * k) + (3 * k) + extra, k * (reals + 5), 8 * k);
}

template <class T>
WorkSizes eigh_sizes(double n, bool with_vectors) {
  if (!with_vectors) return checked_sizes((2 * n) + 1, n);
  const double squares = (2 * n * n) + (6 * n) + 1;
  return Real<T> ? checked_sizes(squares, 1, (5 * n) + 3)
                 : checked_sizes(n * (n + 2), squares, (5 * n) + 3);
}

// The number of singular vectors: the columns of u, or the rows of vh.
int64_t vector_count(SvdVectors vectors, int64_t side, int64_t other_side) {
  if (vectors == SvdVectors::kNone) return 1;
  return vectors == SvdVectors::kComplete ? side : std::min(side, other_side);
}

template <class T>
Int call_gesdd(Svd<T>& svd, RealOf<T>* values, T* work, Int size) {
  const auto call = [&](auto... reals) {
    return gesdd<T>(static_cast<char>(svd.vectors), svd.a.rows, svd.a.columns, svd.a.elements.get(),
                    svd.a.rows, values, svd.u.elements.get(), svd.u.rows, svd.vh.elements.get(),
                    svd.vh.rows, work, size, reals..., svd.work.integers.get());
  };
  return Real<T> ? call() : call(svd.work.reals.get());
}

template <class T>
Int call_syevd(Eigh<T>& eigh, RealOf<T>* values, T* work, Int size) {
  const auto call = [&](auto... reals) {
    return syevd<T>(eigh.job, 'L', eigh.a.rows, eigh.a.elements.get(), eigh.a.rows, values, work,
                    size, reals..., eigh.work.integers.get(), eigh.work.sizes.integers);
  };
  return Real<T> ? call() : call(eigh.work.reals.get(), eigh.work.sizes.reals);
}

// For a real T, the values go to work.reals instead: all real parts, then all imaginary parts.
template <class T>
Int call_geev(Eig<T>& eig, ComplexOf<T>* values, T* work, Int size) {
  const Int n = eig.a.rows;
  T* a = eig.a.elements.get();
  T* vectors = eig.vectors.elements.get();
  RealOf<T>* reals = eig.work.reals.get();
  if constexpr (Real<T>) {
    return geev<T>('N', eig.job, n, a, n, reals, reals + n, vectors, 1, vectors, n, work, size);
  } else {
    return geev<T>('N', eig.job, n, a, n, values, vectors, 1, vectors, n, work, size, reals);
  }
}

template <class T>
void call_geqrf(Qr<T>& qr, T* work, Int size) {
  geqrf<T>(qr.a.rows, qr.columns, qr.a.elements.get(), qr.a.rows, qr.reflectors.get(), work, size);
}

template <class T>
void call_orgqr(Qr<T>& qr, T* work, Int size) {
  orgqr<T>(qr.a.rows, qr.q_columns, std::min(qr.a.rows, qr.columns), qr.a.elements.get(), qr.a.rows,
           qr.reflectors.get(), work, size);
}

}  // namespace

Int checked_size(double count, const char* what) {
  if (count <= kLargestInt) return static_cast<Int>(count);
  const std::string digits = std::to_string(count);
  throw Error(FR_UNSUPPORTED, std::string(what) + " would have " +
                                  digits.substr(0, digits.find_first_of(".,")) +
                                  " elements, more than LAPACK's 32-bit integers can count");
}

template <class T>
template <class Query>
void WorkArrays<T>::grow_to_optimal(const Query& query) {
  T answer = 0;
  query(&answer, -1);
  // The answer is a float, which may have been rounded down. One that has overflowed is ignored.
  const double best = std::ceil(std::real(answer) * (1.0 + std::numeric_limits<float>::epsilon()));
  if (best <= sizes.main || best > kLargestInt) return;
  sizes.main = static_cast<Int>(best);
  main = Buffer<T>(sizes.main);
}

template <class T>
void Lu<T>::require() {
  getrf<T>.find();
}

template <class T>
Int Lu<T>::factor() {
  return getrf<T>(a.rows, a.columns, a.elements.get(), a.rows, pivots.get());
}

template <class T>
void Lu<T>::solve(ColumnMajorMatrix<T>& b) const {
  getrs<T>('N', a.rows, b.columns, a.elements.get(), a.rows, pivots.get(), b.elements.get(),
           b.rows);
}

// LAPACK sees the row-major x as its transpose, so the factors act transposed, from the right.
template <class T>
void Lu<T>::solve_rows(const Matrix<const T>& b, const Matrix<T>& x) const {
  const Int sides = checked_size(x.columns, "a side of the matrix");
  std::vector<Int> order(a.rows);
  std::iota(order.begin(), order.end(), 0);
  for (Int row = 0; row < a.rows; ++row) {
    std::swap(order[row], order[pivots.get()[row] - 1]);
    copy_matrix(x.row_range(row, 1), b.row_range(order[row], 1));
  }
  trsm<T>.call('R', 'L', 'T', 'U', sides, a.rows, T{1}, a.elements.get(), a.rows, x.start, sides);
  trsm<T>.call('R', 'U', 'T', 'N', sides, a.rows, T{1}, a.elements.get(), a.rows, x.start, sides);
}

template <class T>
Int cholesky(ColumnMajorMatrix<T>& a) {
  return potrf<T>('L', a.rows, a.elements.get(), a.rows);
}

template <class T>
void solve_triangular(const ColumnMajorMatrix<T>& a, ColumnMajorMatrix<T>& b, bool upper,
                      bool unit_diagonal) {
  trsm<T>.call('L', upper ? 'U' : 'L', 'N', unit_diagonal ? 'U' : 'N', b.rows, b.columns, T{1},
               a.elements.get(), a.rows, b.elements.get(), b.rows);
}

template <class T>
Qr<T>::Qr(int64_t rows, int64_t column_count, int64_t q_column_count)
    : columns(checked_size(column_count, "a side of the matrix")),
      q_columns(checked_size(q_column_count, "a side of the matrix")),
      work(checked_sizes(std::max(columns, q_columns))),
      a(rows, std::max(columns, q_columns)),
      reflectors(std::min(rows, column_count)) {
  work.grow_to_optimal([&](T* answer, Int size) { call_geqrf(*this, answer, size); });
  work.grow_to_optimal([&](T* answer, Int size) { call_orgqr(*this, answer, size); });
}

template <class T>
void Qr<T>::factor() {
  call_geqrf(*this, work.main.get(), work.sizes.main);
}

template <class T>
void Qr<T>::form_q() {
  call_orgqr(*this, work.main.get(), work.sizes.main);
}

template <class T>
Svd<T>::Svd(int64_t rows, int64_t columns, SvdVectors wanted)
    : vectors(wanted),
      work(svd_sizes<T>(rows, columns, wanted)),
      a(rows, columns),
      u(rows, vector_count(wanted, rows, columns)),
      vh(vector_count(wanted, columns, rows), columns) {
  work.grow_to_optimal(
      [&](T* answer, Int size) { call_gesdd(*this, work.reals.get(), answer, size); });
}

template <class T>
Int Svd<T>::factor(RealOf<T>* values) {
  return call_gesdd(*this, values, work.main.get(), work.sizes.main);
}

template <class T>
Eigh<T>::Eigh(int64_t side, bool with_vectors)
    : job(with_vectors ? 'V' : 'N'), work(eigh_sizes<T>(side, with_vectors)), a(side, side) {
  work.grow_to_optimal(
      [&](T* answer, Int size) { call_syevd(*this, work.reals.get(), answer, size); });
}

template <class T>
Int Eigh<T>::factor(RealOf<T>* values) {
  return call_syevd(*this, values, work.main.get(), work.sizes.main);
}

template <class T>
Eig<T>::Eig(int64_t side, bool with_vectors)
    : job(with_vectors ? 'V' : 'N'),
      work(checked_sizes(4.0 * side, 2.0 * side)),
      a(side, side),
      vectors(side, with_vectors ? side : 1) {
  ComplexOf<T> unused;
  work.grow_to_optimal([&](T* answer, Int size) { call_geev(*this, &unused, answer, size); });
}

template <class T>
Int Eig<T>::factor(ComplexOf<T>* values) {
  const Int info = call_geev(*this, values, work.main.get(), work.sizes.main);
  if (Real<T> && info == 0) {
    const RealOf<T>* parts = work.reals.get();
    for (Int i = 0; i < a.rows; ++i) values[i] = {parts[i], parts[a.rows + i]};
  }
  return info;
}

// NOLINTBEGIN(bugprone-macro-parentheses): T is a type.
#define INSTANTIATE(T)                          \
  template struct Lu<T>;                        \
  template struct Qr<T>;                        \
  template struct Svd<T>;                       \
  template struct Eigh<T>;                      \
  template struct Eig<T>;                       \
  template Int cholesky(ColumnMajorMatrix<T>&); \
  template void solve_triangular(const ColumnMajorMatrix<T>&, ColumnMajorMatrix<T>&, bool, bool)
// NOLINTEND(bugprone-macro-parentheses)

INSTANTIATE(float);
INSTANTIATE(double);
INSTANTIATE(Complex64);
INSTANTIATE(Complex128);

}  // namespace ferrule::cpu::lapack
