// Elementwise ops. Each op supplies an inner loop over contiguous elements, as a NumPy ufunc does,
// and one driver handles strides, broadcasting and threads.
#pragma once

#include <ferrule/extension.h>

#include <cstdint>
#include <initializer_list>
#include <map>
#include <string_view>
#include <type_traits>

#include "funcs/base/dtypes.h"
#include "funcs/base/simd.h"
#include "funcs/base/tensor.h"

namespace ferrule::cpu {

// Computes `count` contiguous elements. `out` may alias an input, but only exactly.
using InnerLoop = void (*)(void* out, const void* const* inputs, int64_t count);

// The rough cost of one element, in additions. It decides when an op runs on several threads.
enum Cost : uint8_t { kCheap = 1, kMedium = 4, kCostly = 16 };

// C++ promotes small integers and bool to int, so an integer result goes back to T.
template <class T, class Result>
using StoredType = std::conditional_t<Integer<Result> && std::integral<T>, T, Result>;

// On cached data, loop overhead dominates cheap float ops unless the loop is unrolled.
template <class T, Cost Work, class Body>
void for_each_element(int64_t count, Body body) {
  with_simd<T>([=] {
    if constexpr (Real<T> && Work == kCheap) {
      CPU_IVDEP
      CPU_UNROLL
      for (int64_t i = 0; i < count; ++i) body(i);
    } else {
      CPU_IVDEP
      for (int64_t i = 0; i < count; ++i) body(i);
    }
  });
}

// Which input of a binary op is a broadcast scalar.
enum class ScalarInput : uint8_t { kNeither, kFirst, kSecond };

template <class Functor, class T, Cost Work>
void unary_loop(void* out, const void* const* inputs, int64_t count) {
  using Out = StoredType<T, std::invoke_result_t<Functor, T>>;
  const auto* x = static_cast<const T*>(inputs[0]);
  for_each_element<T, Work>(
      count, [=](int64_t i) { static_cast<Out*>(out)[i] = static_cast<Out>(Functor{}(x[i])); });
}

template <class Functor, class T, Cost Work, ScalarInput Which = ScalarInput::kNeither>
void binary_loop(void* out, const void* const* inputs, int64_t count) {
  using Out = StoredType<T, std::invoke_result_t<Functor, T, T>>;
  const auto* a = static_cast<const T*>(inputs[0]);
  const auto* b = static_cast<const T*>(inputs[1]);
  const T scalar = Which == ScalarInput::kFirst ? *a : *b;
  for_each_element<T, Work>(count, [=](int64_t i) {
    static_cast<Out*>(out)[i] =
        static_cast<Out>(Functor{}(Which == ScalarInput::kFirst ? scalar : a[i],
                                   Which == ScalarInput::kSecond ? scalar : b[i]));
  });
}

// An op's inner loops for one dtype. Ops so cheap that materialising a broadcast scalar would
// double their cost also have loops that read the scalar once.
struct InnerLoops {
  InnerLoop contiguous = nullptr;
  InnerLoop scalar_first = nullptr;
  InnerLoop scalar_second = nullptr;
  InnerLoop scalar_second_and_third = nullptr;  // Only the engine uses this one.
};

template <class Functor, class T, Cost Work>
InnerLoops loops_of() {
  if constexpr (std::invocable<Functor, T>) {
    return {unary_loop<Functor, T, Work>};
  } else if constexpr (Real<T> && Work == kCheap) {
    return {binary_loop<Functor, T, Work>, binary_loop<Functor, T, Work, ScalarInput::kFirst>,
            binary_loop<Functor, T, Work, ScalarInput::kSecond>};
  } else {
    return {binary_loop<Functor, T, Work>};
  }
}

struct ElementwiseOp {
  const char* name;
  const FrDType* (*dtypes)();
  FrKernelFn kernel;
  // Takes the dtypes of the first input and of the output. Throws if there is no loop for them.
  InnerLoops (*loops_for)(FrDType input, FrDType output);
  Cost cost;
  uint32_t flags = FR_ANY_LAYOUT;
};

// The body of an elementwise kernel, which has up to three inputs, in any layouts.
FrCode launch_elementwise(const FrCall* call, FrError* error,
                          decltype(ElementwiseOp::loops_for) loops_for, Cost cost);

void register_elementwise(FrRegistry* registry, std::initializer_list<ElementwiseOp> ops);

// The ops that have been registered, by name.
const std::map<std::string_view, ElementwiseOp>& elementwise_ops();

}  // namespace ferrule::cpu

// Defines an op from an expression in `x`, or in `a` and `b`: the kernel fr_<op>_kernel, and the
// descriptor <op>_op for register_elementwise().
#define CPU_UNARY(op, Types, cost, ...) CPU_EXPRESSION(op, Types, cost, (T x), __VA_ARGS__)
#define CPU_BINARY(op, Types, cost, ...) CPU_EXPRESSION(op, Types, cost, (T a, T b), __VA_ARGS__)

#define CPU_EXPRESSION(op, Types, cost, parameters, ...) \
  struct op##_functor {                                  \
    template <class T>                                   \
    auto operator() parameters const {                   \
      return __VA_ARGS__;                                \
    }                                                    \
  };                                                     \
  CPU_ELEMENTWISE(op, Types, cost, loops_of<op##_functor, T, cost>())

// The same for an op that is given as its InnerLoops for the type T.
#define CPU_ELEMENTWISE(op, Types, cost, ...)                              \
  static InnerLoops op##_loops(FrDType input, FrDType /*output*/) {        \
    InnerLoops chosen;                                                     \
    Types::dispatch(input, [&]<class T>() { chosen = __VA_ARGS__; });      \
    return chosen;                                                         \
  }                                                                        \
  extern "C" FrCode fr_##op##_kernel(const FrCall* call, FrError* error) { \
    return launch_elementwise(call, error, op##_loops, cost);              \
  }                                                                        \
  constexpr ElementwiseOp op##_op = {#op, Types::dtypes, fr_##op##_kernel, op##_loops, cost}
