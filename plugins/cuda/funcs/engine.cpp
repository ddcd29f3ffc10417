#include "funcs/engine.h"

#include <map>
#include <utility>

#include "funcs/elementwise.h"
#include "funcs/elementwise_ops.h"
#include "funcs/fusion.h"

using namespace ferrule::cuda;

struct FrProgram {
  struct Step {
    Nest nest;  // Each address is still an offset into a value.
    std::vector<FrBuffer> values;
    CUfunction function;
  };

  std::vector<Step> steps;
  std::map<FrBuffer, int64_t> scratch_offsets;  // Of the inner values that pass between steps.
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

FrProgram::Step compile_step(FrDevice& device, const Chain& chain) {
  std::vector<FrBuffer> values;
  std::vector<FrTensor> tensors;
  std::vector<const FrTensor*> pointers;
  tensors.reserve(chain.tensors.size());
  for (const View& view : chain.tensors) {
    values.push_back(view.buffer);
    tensors.emplace_back(view.tensor()).buffer = 0;
    pointers.push_back(&tensors.back());
  }
  const Nest nest(pointers);
  return {nest, values, Elementwise(nest).function(device, "Fused", chain.source)};
}

// An inner value has its place from the step that writes it to the last that reads it, and then
// leaves it to the next one of its size.
void place_inner_values(const FrGraph& graph, FrProgram& program) {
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
    return divide_up(fr_tensor_count(layout) * fr_dtype_size(layout->dtype), kAlignment) *
           kAlignment;
  };
  std::multimap<int64_t, int64_t> vacant;  // Offsets by size.
  for (size_t step = 0; step < program.steps.size(); ++step) {
    for (const FrBuffer value : program.steps[step].values) {
      if (!last_step.contains(value) || program.scratch_offsets.contains(value)) continue;
      const auto place = vacant.extract(size_of(value));
      program.scratch_offsets[value] = place ? place.mapped() : program.scratch_size;
      if (!place) program.scratch_size += size_of(value);
    }
    for (const FrBuffer value : program.steps[step].values) {
      const auto last = last_step.find(value);
      if (last == last_step.end() || last->second != step) continue;
      vacant.emplace(size_of(value), program.scratch_offsets[value]);
      last_step.erase(last);
    }
  }
}

FrCode compile(const FrGraph* graph, FrProgram** program, FrError* error) {
  return on_device(graph->device, error, [&] {
    auto made = std::make_unique<FrProgram>();
    for (const Chain& chain : fuse(*graph))
      made->steps.push_back(compile_step(*graph->device, chain));
    place_inner_values(*graph, *made);
    *program = made.release();
  });
}

FrCode run(FrProgram* program, const FrCall* call, FrError* error) {
  return on_device(call->device, error, [&] {
    const CUdeviceptr inner = program->scratch_size > 0 ? scratch(*call, program->scratch_size) : 0;
    const auto address = [&](FrBuffer value) {
      const int64_t output = static_cast<int64_t>(value) - call->input_count;
      if (output >= call->output_count) return inner + program->scratch_offsets.at(value);
      return address_of(output < 0 ? *call->inputs[value] : *call->outputs[output]);
    };
    for (const FrProgram::Step& step : program->steps) {
      Nest nest = step.nest;
      for (size_t t = 0; t < step.values.size(); ++t)
        nest.operands[t].address += address(step.values[t]);
      Elementwise(nest).launch(*call, step.function);
    }
  });
}

void destroy(FrDevice*, FrProgram* program) { delete program; }

}  // namespace

const FrEngine kEngine{FR_ENGINE_SIZE, "fused_elementwise", register_ops, claims, compile, run,
                       destroy};

}  // namespace ferrule::cuda
