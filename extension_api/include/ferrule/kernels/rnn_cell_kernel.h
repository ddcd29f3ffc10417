/* One step of an LSTM or a GRU after its matrix products, for a real float T.
 *
 * The state is (N, H). The gates are blocks of H columns, in cuDNN's and PyTorch's order. They
 * include their biases, and have had no activation. */
#ifndef FERRULE_KERNELS_RNN_CELL_KERNEL_H
#define FERRULE_KERNELS_RNN_CELL_KERNEL_H

#include <ferrule/extension.h>

/* (gates: T, cell: T) -> (new_hidden: T, new_cell: T). gates is (N, 4 H), with blocks i, f, g, o.
 *   new_cell = sigmoid(f) cell + sigmoid(i) tanh(g)
 *   new_hidden = sigmoid(o) tanh(new_cell) */
FR_OP(lstm_cell, FR_NO_ATTRS);

/* (input_gates: T, hidden_gates: T, hidden: T) -> (out: T). The gates are (N, 3 H), with blocks
 * r, z, n in the first and r', z', n' in the second.
 *   update = sigmoid(z + z')
 *   out = (1 - update) tanh(n + sigmoid(r + r') n') + update hidden */
FR_OP(gru_cell, FR_NO_ATTRS);

#endif /* FERRULE_KERNELS_RNN_CELL_KERNEL_H */
