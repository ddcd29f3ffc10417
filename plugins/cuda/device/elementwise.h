// The kernel template of every elementwise op, and of every group of them that the engine fuses.
#pragma once

#include "offset_calculator.h"
#include "ops.h"

namespace gpu {

// What a Body reads and writes: kWidth adjacent elements of each tensor.
template <class IndexSpace, int kTensors, int kWidth>
struct Accessor {
  const OffsetCalculator<IndexSpace, kTensors>& calculator;
  const Scalars& scalars;
  typename IndexSpace::Index position;
  Offsets<typename IndexSpace::Index, kTensors> offsets;

  template <class T>
  static Vec<T, kWidth> repeat(T value) {
    Vec<T, kWidth> vec;
#pragma unroll
    for (int k = 0; k < kWidth; ++k) vec.at[k] = value;
    return vec;
  }

  template <class T>
  Vec<T, kWidth> read(int tensor) const {
    const T* first = calculator.template element<T>(tensor, offsets);
    if (kWidth > 1 && calculator.tensors[tensor].strides[0] == 0) return repeat(*first);
    return load<kWidth>(first);
  }

  template <class T>
  void write(int tensor, const Vec<T, kWidth>& vec) const {
    store(calculator.template element<T>(tensor, offsets), vec);
  }
};

template <class Op, class Out, int kWidth, class... In>
Vec<Out, kWidth> map(const Vec<In, kWidth>&... in) {
  Vec<Out, kWidth> out;
#pragma unroll
  for (int k = 0; k < kWidth; ++k) {
    if constexpr (keeps_bits<Op>) {
      out.at[k] = Op{}(in.at[k]...);
    } else {
      out.at[k] = convert<Out>(Op{}(upcast(in.at[k])...));
    }
  }
  return out;
}

// Each thread processes one vector or one tail element.
template <class IndexSpace, int kTensors, int kWidth, class Body>
struct Elementwise {
  struct Arguments {
    OffsetCalculator<IndexSpace, kTensors> calculator;
    VectorSplit split;
    Scalars scalars;
  };

  template <int kCount>
  static void take(const Arguments& a, typename IndexSpace::Index position) {
    Body::run(Accessor<IndexSpace, kTensors, kCount>{a.calculator, a.scalars, position,
                                                     a.calculator.offsets_of(position)});
  }

  static void run(const Arguments& a) {
    const i64 thread = global_thread_id();
    if (thread < a.split.vectors) {
      take<kWidth>(a, thread * kWidth);
    } else if (thread < a.split.vectors + a.split.tail) {
      take<1>(a, thread + a.split.vectors * (kWidth - 1));
    }
  }
};

// Tensor 0 is the output.
template <class Op, class Out, class A, class B = void, class C = void>
struct Apply {
  template <class Accessor>
  static void run(const Accessor& at) {
    const auto a = at.template read<A>(1);
    if constexpr (is_same<B, void>) {
      at.write(0, map<Op, Out>(a));
    } else if constexpr (is_same<C, void>) {
      at.write(0, map<Op, Out>(a, at.template read<B>(2)));
    } else {
      at.write(0, map<Op, Out>(a, at.template read<B>(2), at.template read<C>(3)));
    }
  }
};

template <class T>
struct Fill {
  template <class Accessor>
  static void run(const Accessor& at) {
    if constexpr (is_complex<T>) {
      at.write(0, at.repeat(convert<T>(c128{at.scalars.real, at.scalars.imag})));
    } else if constexpr (is_real<OpMath<T>>) {
      at.write(0, at.repeat(convert<T>(at.scalars.real)));
    } else {
      at.write(0, at.repeat(convert<T>(at.scalars.integer)));
    }
  }
};

template <class T>
struct Arange {
  template <class Accessor>
  static void run(const Accessor& at) {
    auto vec = at.repeat(T{});
#pragma unroll
    for (int k = 0; k < vec.kSize; ++k) {
      vec.at[k] =
          convert<T>(plus(at.scalars.integer, times(i64(at.position + k), at.scalars.step)));
    }
    at.write(0, vec);
  }
};

}  // namespace gpu
