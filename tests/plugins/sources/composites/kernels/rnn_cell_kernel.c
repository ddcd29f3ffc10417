#include <ferrule/kernels/rnn_cell_kernel.h>
#include <math.h>

#include "../composites.h"

static double sigmoid(double x) { return 1 / (1 + exp(-x)); }

/* The element of one block of gates that goes with position `at` of the state. */
static double gate(const FrTensor* gates, const FrTensor* state, int64_t at, int64_t block) {
  const float* elements = data_of(gates);
  const int64_t size = state->shape[1];
  return elements[at / size * gates->shape[1] + block * size + at % size];
}

FrCode fr_lstm_cell_kernel(const FrCall* call, FrError* error) {
  (void)error;
  const FrTensor *gates = call->inputs[0], *state = call->inputs[1];
  const float* cell = data_of(state);
  float* new_hidden = data_of(call->outputs[0]);
  float* new_cell = data_of(call->outputs[1]);
  for (int64_t at = 0; at < fr_tensor_count(state); ++at) {
    const double kept = sigmoid(gate(gates, state, at, 1)) * cell[at];
    const double added = sigmoid(gate(gates, state, at, 0)) * tanh(gate(gates, state, at, 2));
    new_cell[at] = (float)(kept + added);
    new_hidden[at] = (float)(sigmoid(gate(gates, state, at, 3)) * tanh(kept + added));
  }
  return FR_OK;
}

FrCode fr_gru_cell_kernel(const FrCall* call, FrError* error) {
  (void)error;
  const FrTensor *given = call->inputs[0], *recurrent = call->inputs[1], *state = call->inputs[2];
  const float* hidden = data_of(state);
  float* out = data_of(call->outputs[0]);
  for (int64_t at = 0; at < fr_tensor_count(state); ++at) {
    const double reset = sigmoid(gate(given, state, at, 0) + gate(recurrent, state, at, 0));
    const double update = sigmoid(gate(given, state, at, 1) + gate(recurrent, state, at, 1));
    const double candidate =
        tanh(gate(given, state, at, 2) + reset * gate(recurrent, state, at, 2));
    out[at] = (float)((1 - update) * candidate + update * hidden[at]);
  }
  return FR_OK;
}

FR_REGISTER_KERNELS(rnn_cell, registry) {
  ADD_FLOAT32_KERNEL(registry, lstm_cell);
  ADD_FLOAT32_KERNEL(registry, gru_cell);
}
