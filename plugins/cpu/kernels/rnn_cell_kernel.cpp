#include <ferrule/kernels/rnn_cell_kernel.h>

#include <cstdint>

#include "funcs/base/parallel.h"
#include "funcs/base/simd.h"
#include "funcs/base/tensor.h"
#include "funcs/math/activation.h"
#include "funcs/math/vector_math.h"

namespace ferrule::cpu {
namespace {

using math::sigmoid;

// Calls `body(state, gates, size)` for each element of the state, with its index there and in the
// first of a row's `blocks` gates.
template <class T, class Body>
void for_each_unit(const FrTensor& state, int64_t blocks, Body body) {
  constexpr int64_t kUnitWork = 32;
  const int64_t size = state.shape[1];
  parallel_for_2d(state.shape[0], size, kUnitWork, [=](int64_t row, int64_t begin, int64_t end) {
    with_simd<T>([=] {
      CPU_IVDEP
      for (int64_t i = begin; i < end; ++i) body((row * size) + i, (row * blocks * size) + i, size);
    });
  });
}

template <class T>
void lstm_cell(const FrCall& call) {
  const T* gates = data<T>(*call.inputs[0]);
  const T* cell = data<T>(*call.inputs[1]);
  T* new_hidden = data<T>(*call.outputs[0]);
  T* new_cell = data<T>(*call.outputs[1]);
  for_each_unit<T>(*call.inputs[1], 4, [=](int64_t unit, int64_t gate, int64_t size) {
    const T state = (sigmoid(gates[gate + size]) * cell[unit]) +
                    (sigmoid(gates[gate]) * math::tanh(gates[gate + (2 * size)]));
    new_cell[unit] = state;
    new_hidden[unit] = sigmoid(gates[gate + (3 * size)]) * math::tanh(state);
  });
}

template <class T>
void gru_cell(const FrCall& call) {
  const T* given = data<T>(*call.inputs[0]);
  const T* recurrent = data<T>(*call.inputs[1]);
  const T* hidden = data<T>(*call.inputs[2]);
  T* out = data<T>(*call.outputs[0]);
  for_each_unit<T>(*call.inputs[2], 3, [=](int64_t unit, int64_t gate, int64_t size) {
    const T reset = sigmoid(given[gate] + recurrent[gate]);
    const T update = sigmoid(given[gate + size] + recurrent[gate + size]);
    const T candidate =
        math::tanh(given[gate + (2 * size)] + (reset * recurrent[gate + (2 * size)]));
    out[unit] = ((1 - update) * candidate) + (update * hidden[unit]);
  });
}

}  // namespace

extern "C" FrCode fr_lstm_cell_kernel(const FrCall* call, FrError* error) {
  return dispatch_kernel<Reals>(call, error, [&]<class T>() { lstm_cell<T>(*call); });
}

extern "C" FrCode fr_gru_cell_kernel(const FrCall* call, FrError* error) {
  return dispatch_kernel<Reals>(call, error, [&]<class T>() { gru_cell<T>(*call); });
}

FR_REGISTER_KERNELS(rnn_cell, registry) {
  FR_ADD_KERNEL(registry, lstm_cell, Reals::dtypes(), 0);
  FR_ADD_KERNEL(registry, gru_cell, Reals::dtypes(), 0);
}

}  // namespace ferrule::cpu
