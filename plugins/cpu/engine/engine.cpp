#include "engine/engine.h"

#include <ferrule/kernels/conv_kernel.h>
#include <ferrule/kernels/conv_transpose_kernel.h>
#include <ferrule/kernels/fused_kernel.h>
#include <ferrule/kernels/matmul_kernel.h>
#include <ferrule/kernels/pool_kernel.h>

#include <algorithm>
#include <array>
#include <string_view>
#include <utility>

#include "engine/lowering.h"
#include "funcs/base/error.h"
#include "funcs/base/memory.h"
#include "funcs/base/tensor.h"
#include "funcs/loops/elementwise.h"

namespace ferrule::cpu::engine {
namespace {

// An op on real floats that is a unit by itself.
struct HeavyOp {
  const char* name;
  uint32_t attrs_size;
  bool (*claims)(const FrGraph&, const FrNode&);  // Null takes every node.
  void (*lower)(Builder&, const FrNode&);
};

#define DECLARED(op) #op, FR_ATTRS_SIZE_OF_##op

constexpr std::array<HeavyOp, 8> kHeavyOps = {{
    {DECLARED(matmul), claims_matmul, lower_matmul},
    {DECLARED(fused_matmul), claims_matmul, lower_matmul},
    {DECLARED(conv), claims_convolution, lower_convolution},
    {DECLARED(conv_transpose), claims_convolution, lower_convolution},
    {DECLARED(fused_conv), claims_convolution, lower_convolution},
    {DECLARED(fused_conv_transpose), claims_convolution, lower_convolution},
    {DECLARED(max_pool), nullptr, lower_pooling},
    {DECLARED(avg_pool), nullptr, lower_pooling},
}};

const HeavyOp& heavy_op(const FrNode& node) {
  return *std::ranges::find(kHeavyOps, std::string_view(node.op), &HeavyOp::name);
}

void register_ops(FrRegistry* registry) {
  for (const auto& [name, op] : elementwise_ops()) {
    fr_registry_add(registry, op.name, FR_NO_ATTRS, op.dtypes(), 0, nullptr, nullptr);
  }
  for (const HeavyOp& op : kHeavyOps) {
    fr_registry_add(registry, op.name, op.attrs_size, Reals::dtypes(), 0, nullptr, nullptr);
  }
}

int32_t claims(const FrGraph* graph) {
  const FrNode& node = *graph->nodes[0];
  if (is_elementwise(node) || heavy_op(node).claims == nullptr) return 1;
  // If asking fails, the node is left to its kernel, which reports the cause.
  bool answer = false;
  FrError ignored{FR_ERROR_SIZE, {}};
  catch_errors(&ignored, [&] { answer = heavy_op(node).claims(*graph, node); });
  return answer ? 1 : 0;
}

FrCode compile(const FrGraph* graph, FrProgram** program, FrError* error) {
  return catch_errors(error, [&] {
    Builder builder(*graph);
    for (const FusionGroup& unit : schedule(*graph)) {
      const FrNode& first = *unit.nodes[0];
      if (is_elementwise(first)) {
        lower_elementwise(builder, unit);
      } else {
        heavy_op(first).lower(builder, first);
      }
      builder.end_group();
    }
    *program = new FrProgram(std::move(builder).finish());
  });
}

FrCode run(FrProgram* program, const FrCall* call, FrError* error) {
  return catch_errors(error, [&] {
    auto slot = program->slots.begin();
    for (int i = 0; i < call->input_count; ++i) *slot++ = data(*call->inputs[i]);
    for (int i = 0; i < call->output_count; ++i) *slot++ = data(*call->outputs[i]);
    if (program->scratch_size > 0) {
      std::byte* scratch = allocate_scratch(*call, program->scratch_size);
      for (const Temporary& temporary : program->temporaries) {
        program->slots[temporary.slot] = scratch + temporary.offset;
      }
    }
    const Frame frame(program->slots);
    for (const Step& step : program->steps) {
      check_interrupt(*call);
      step(frame);
    }
  });
}

void destroy(FrDevice* /*device*/, FrProgram* program) { delete program; }

}  // namespace

const FrEngine kTable = {
    .struct_size = FR_ENGINE_SIZE,
    .name = "cpu",
    .register_ops = register_ops,
    .claims = claims,
    .compile = compile,
    .run = run,
    .destroy = destroy,
};

}  // namespace ferrule::cpu::engine
