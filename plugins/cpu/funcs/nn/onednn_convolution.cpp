#include "funcs/nn/onednn_convolution.h"

#include <map>
#include <memory>
#include <mutex>
#include <tuple>
#include <unordered_map>

#include "funcs/base/memory.h"
#include "funcs/base/parallel.h"
#include "funcs/base/tensor.h"
#include "funcs/nn/onednn_primitives.h"

namespace ferrule::cpu::onednn {
namespace {

// One of a call's tensors, and the copy between our layout and the one that the primitive chose.
struct Operand {
  Layout ours;
  Layout chosen;
  dnnl::reorder reorder;  // Empty if they are the same.
};

struct Plan {
  dnnl::primitive primitive;  // Empty if oneDNN has no fast one.
  Operand x;
  Operand w;
  Operand out;
  Layout bias;
  Layout scratchpad;
};

Plan make_plan(const Convolution& conv, bool has_bias) {
  const Layouts ours = row_major_layouts(conv, has_bias);
  const dnnl::primitive_desc choice =
      choose_primitive(conv, {any(ours.x), any(ours.w), ours.bias, any(ours.out)});
  if (!choice) return {};
  const Layout x = choice.src_desc(0);
  const Layout w = choice.weights_desc(0);
  const Layout out = choice.dst_desc(0);
  return {.primitive = dnnl::primitive(choice),
          .x = {ours.x, x, reorder_between(ours.x, x)},
          .w = {ours.w, w, reorder_between(ours.w, w)},
          .out = {ours.out, out, reorder_between(out, ours.out)},
          .bias = ours.bias,
          .scratchpad = choice.scratchpad_desc()};
}

// Call it inside a LibraryCall. A full cache starts afresh, which is cheap, since oneDNN keeps the
// generated code in a bounded cache of its own.
std::shared_ptr<const Plan> plan_for(const Convolution& conv, bool has_bias, int threads) {
  constexpr size_t kCapacity = 256;
  struct Cache {
    std::mutex mutex;
    std::map<std::tuple<Convolution, bool, int>, std::shared_ptr<const Plan>> plans;
  };
  static auto* const cache = new Cache;

  const std::scoped_lock lock(cache->mutex);
  const std::tuple key(conv, has_bias, threads);
  if (const auto found = cache->plans.find(key); found != cache->plans.end()) return found->second;
  if (cache->plans.size() == kCapacity) cache->plans.clear();
  auto plan = std::make_shared<const Plan>(make_plan(conv, has_bias));
  cache->plans.emplace(key, plan);
  return plan;
}

// An operand's memory in both layouts, which is the same memory if they are equal.
struct Bound {
  dnnl::memory ours;
  dnnl::memory chosen;
};

}  // namespace

bool convolve(const FrCall& call, const Convolution& convolution) {
  if (!is_supported(convolution)) return false;
  const int threads = available_threads();
  const auto* bias = optional_input<float>(call, 2);
  const auto plan =
      in_library(threads, [&] { return plan_for(convolution, bias != nullptr, threads); });
  if (!plan->primitive) return false;

  // The runtime has locks of its own, so it is asked for memory outside a LibraryCall.
  const auto scratch = [&](const Layout& needed) {
    const auto size = static_cast<int64_t>(needed.get_size());
    return dnnl::memory(needed, engine(), size > 0 ? allocate_scratch(call, size) : nullptr);
  };
  const auto bind = [&](const Operand& operand, const FrTensor* tensor) {
    const dnnl::memory ours(operand.ours, engine(), data(*tensor));
    return Bound{ours, operand.reorder ? scratch(operand.chosen) : ours};
  };
  Bound x = bind(plan->x, call.inputs[0]);
  Bound w = bind(plan->w, call.inputs[1]);
  Bound out = bind(plan->out, call.outputs[0]);
  std::unordered_map<int, dnnl::memory> arguments = {
      {DNNL_ARG_SRC, x.chosen},
      {DNNL_ARG_WEIGHTS, w.chosen},
      {DNNL_ARG_DST, out.chosen},
      {DNNL_ARG_SCRATCHPAD, scratch(plan->scratchpad)},
  };
  if (bias != nullptr) arguments[DNNL_ARG_BIAS] = {plan->bias, engine(), data(*call.inputs[2])};

  in_library(threads, [&] {
    dnnl::stream stream(engine());
    if (plan->x.reorder) plan->x.reorder.execute(stream, x.ours, x.chosen);
    if (plan->w.reorder) plan->w.reorder.execute(stream, w.ours, w.chosen);
    plan->primitive.execute(stream, arguments);
    if (plan->out.reorder) plan->out.reorder.execute(stream, out.chosen, out.ours);
    stream.wait();
  });
  return true;
}

}  // namespace ferrule::cpu::onednn
