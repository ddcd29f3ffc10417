// The cells of recurrent networks.
#pragma once

#include <ferrule/kernels/rnn_cell_kernel.h>

#include "ops/infer.h"
#include "ops/row.h"

namespace ferrule::ops {

// The last input is a state, and each other one has `gates` blocks of its shape.
void add_cell_outputs(auto& ctx, int64_t gates, size_t outputs) {
  const size_t last = ctx.input_count() - 1;
  const auto& state = ctx.input(last).shape;
  FR_CHECK(state.size() == 2, kArgument, "the state must be (batch, size), not ", state);
  for (size_t index = 0; index < last; ++index) {
    check_shape_of(&ctx.input(index), "the gates", {state[0], state[1] * gates});
  }
  promote_inputs(ctx, kAsRealFloat);
  for (size_t index = 0; index < outputs; ++index) ctx.add_output(state, ctx.dtype);
}

void infer_lstm_cell(auto& ctx) { add_cell_outputs(ctx, 4, 2); }

void infer_gru_cell(auto& ctx) { add_cell_outputs(ctx, 3, 1); }

template <class T>
constexpr auto kRecurrentOps = std::to_array<Row<T>>({
    {OP(lstm_cell), "gates, cell -> new_hidden, new_cell", infer_lstm_cell, kNormwiseComposite},
    {OP(gru_cell), "input_gates, hidden_gates, hidden -> out", infer_gru_cell, kNormwiseComposite},
});

}  // namespace ferrule::ops
