#include "funcs/engine.h"

#include <map>
#include <utility>

#include "funcs/elementwise.h"
#include "funcs/elementwise_ops.h"
#include "funcs/fusion.h"

using namespace ferrule::cuda;

struct FrProgram {
  struct Step {
    LoopNest nest;  // Each address is still an offset into a value.
    std::vector<FrBuffer> values;
    ModulePtr module;
  };

  std::vector<Step> steps;
  std::map<FrBuffer, int64_t> scratch_offsets;  // Of the values that pass between steps.
  int64_t scratch_size = 0;
};

namespace ferrule::cuda {
namespace {

void register_ops(FrRegistry* registry) {
#define DECLARE(op, dtypes) FR_ADD_ENGINE_OP(registry, op, dtypes);
  CUDA_ELEMENTWISE_OPS(DECLARE)
#undef DECLARE
}

int32_t claims(const FrGraph*) { return needs<Nvrtc>(nullptr); }

FrProgram::Step compile_step(FrDevice& device, const FusedKernel& kernel) {
  std::vector<FrBuffer> values;
  std::vector<FrTensor> tensors;
  std::vector<const FrTensor*> pointers;
  tensors.reserve(kernel.tensors.size());
  for (const View& view : kernel.tensors) {
    values.push_back(view.buffer);
    tensors.emplace_back(view.tensor()).buffer = 0;
    pointers.push_back(&tensors.back());
  }
  const LoopNest nest(pointers);
  return {nest, values, Elementwise(nest).module(device, "Fused", kernel.source)};
}

// Memory planning by liveness: an intermediate value keeps its block from the step that writes it
// to the last that reads it. The next value of the same size then reuses the block.
void assign_scratch_offsets(const FrGraph& graph, FrProgram& program) {
  constexpr int64_t kAlignment = 256;
  std::map<FrBuffer, size_t> last_step;
  for (size_t step = 0; step < program.steps.size(); ++step) {
    for (const FrBuffer value : program.steps[step].values) {
      if (std::cmp_greater_equal(value, graph.input_count + graph.output_count))
        last_step[value] = step;
    }
  }
  const auto size_of = [&](FrBuffer value) {
    const FrTensor* layout = graph.values[value]->layout;
    return ceil_div(fr_tensor_count(layout) * fr_dtype_size(layout->dtype), kAlignment) *
           kAlignment;
  };
  std::multimap<int64_t, int64_t> free_blocks;  // Offsets by size.
  for (size_t step = 0; step < program.steps.size(); ++step) {
    for (const FrBuffer value : program.steps[step].values) {
      if (!last_step.contains(value) || program.scratch_offsets.contains(value)) continue;
      const auto block = free_blocks.extract(size_of(value));
      program.scratch_offsets[value] = block ? block.mapped() : program.scratch_size;
      if (!block) program.scratch_size += size_of(value);
    }
    for (const FrBuffer value : program.steps[step].values) {
      const auto last = last_step.find(value);
      if (last == last_step.end() || last->second != step) continue;
      free_blocks.emplace(size_of(value), program.scratch_offsets[value]);
      last_step.erase(last);
    }
  }
}

FrCode compile(const FrGraph* graph, FrProgram** program, FrError* error) {
  return on_device(graph->device, error, [&] {
    auto made = std::make_unique<FrProgram>();
    for (const FusedKernel& kernel : fuse(*graph))
      made->steps.push_back(compile_step(*graph->device, kernel));
    assign_scratch_offsets(*graph, *made);
    *program = made.release();
  });
}

FrCode run(FrProgram* program, const FrCall* call, FrError* error) {
  return on_device(call->device, error, [&] {
    const CUdeviceptr scratch_start =
        program->scratch_size > 0 ? scratch(*call, program->scratch_size) : 0;
    const auto address = [&](FrBuffer value) {
      const int64_t output = static_cast<int64_t>(value) - call->input_count;
      if (output >= call->output_count) return scratch_start + program->scratch_offsets.at(value);
      return address_of(output < 0 ? *call->inputs[value] : *call->outputs[output]);
    };
    for (const FrProgram::Step& step : program->steps) {
      LoopNest nest = step.nest;
      for (size_t t = 0; t < step.values.size(); ++t)
        nest.operands[t].address += address(step.values[t]);
      Elementwise(nest).launch(*call, step.module);
    }
  });
}

void destroy(FrDevice*, FrProgram* program) { delete program; }

}  // namespace

const FrEngine kEngine{
    FR_ENGINE_SIZE, "fused_elementwise", register_ops, claims, compile, run, destroy, nullptr, 0};

}  // namespace ferrule::cuda
