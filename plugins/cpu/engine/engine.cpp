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

// An op on real floats that the engine lowers by itself, never fused with other nodes.
struct StandaloneOp {
  const char* name;
  uint32_t attrs_size;
  bool (*claims)(const FrGraph&, const FrNode&);  // Null claims every node.
  void (*lower)(Builder&, const FrNode&);
};

#define DECLARED(op) #op, FR_ATTRS_SIZE_OF_##op

constexpr std::array<StandaloneOp, 8> kStandaloneOps = {{
    {DECLARED(matmul), claims_matmul, lower_matmul},
    {DECLARED(fused_matmul), claims_matmul, lower_matmul},
    {DECLARED(conv), claims_convolution, lower_convolution},
    {DECLARED(conv_transpose), claims_convolution, lower_convolution},
    {DECLARED(fused_conv), claims_convolution, lower_convolution},
    {DECLARED(fused_conv_transpose), claims_convolution, lower_convolution},
    {DECLARED(max_pool), nullptr, lower_pooling},
    {DECLARED(avg_pool), nullptr, lower_pooling},
}};

const StandaloneOp& standalone_op(const FrNode& node) {
  return *std::ranges::find(kStandaloneOps, std::string_view(node.op), &StandaloneOp::name);
}

void register_ops(FrRegistry* registry) {
  for (const auto& [name, op] : elementwise_ops()) {
    fr_registry_add(registry, op.name, FR_NO_ATTRS, op.dtypes(), 0, nullptr, nullptr);
  }
  for (const StandaloneOp& op : kStandaloneOps) {
    fr_registry_add(registry, op.name, op.attrs_size, Reals::dtypes(), 0, nullptr, nullptr);
  }
}

int32_t claims(const FrGraph* graph) {
  const FrNode& node = *graph->nodes[0];
  if (is_elementwise(node) || standalone_op(node).claims == nullptr) return 1;
  // If the query throws, the node is left to its kernel, which reports the cause.
  bool answer = false;
  FrError ignored{FR_ERROR_SIZE, {}};
  catch_errors(&ignored, [&] { answer = standalone_op(node).claims(*graph, node); });
  return answer ? 1 : 0;
}

FrCode compile(const FrGraph* graph, FrProgram** executable, FrError* error) {
  return catch_errors(error, [&] {
    Builder builder(*graph);
    for (const FusionGroup& group : schedule(*graph)) {
      const FrNode& first = *group.nodes[0];
      if (is_elementwise(first)) {
        lower_elementwise(builder, group);
      } else {
        standalone_op(first).lower(builder, first);
      }
      builder.end_group();
    }
    *executable = new FrProgram(std::move(builder).finish());
  });
}

FrCode run(FrProgram* executable, const FrCall* call, FrError* error) {
  return catch_errors(error, [&] {
    auto slot = executable->slots.begin();
    for (int i = 0; i < call->input_count; ++i) *slot++ = data(*call->inputs[i]);
    for (int i = 0; i < call->output_count; ++i) *slot++ = data(*call->outputs[i]);
    if (executable->scratch_size > 0) {
      std::byte* scratch = allocate_scratch(*call, executable->scratch_size);
      for (const Temporary& temporary : executable->temporaries) {
        executable->slots[temporary.slot] = scratch + temporary.offset;
      }
    }
    const SlotTable table(executable->slots);
    for (const Step& step : executable->steps) {
      check_interrupt(*call);
      step(table);
    }
  });
}

void destroy(FrDevice* /*device*/, FrProgram* executable) { delete executable; }

}  // namespace

const FrEngine kTable = {
    .struct_size = FR_ENGINE_SIZE,
    .name = "cpu",
    .register_ops = register_ops,
    .claims = claims,
    .compile = compile,
    .run = run,
    .destroy = destroy,
    .select = nullptr,
    .flags = FR_ENGINE_HALF_WEIGHTS,
};

}  // namespace ferrule::cpu::engine
