#include "funcs/onednn.h"

#include <omp.h>

#include <algorithm>
#include <map>
#include <memory>
#include <mutex>
#include <numeric>
#include <oneapi/dnnl/dnnl.hpp>
#include <string_view>
#include <tuple>
#include <unordered_map>
#include <vector>

#include "funcs/error.h"
#include "funcs/gemm.h"
#include "funcs/library_call.h"
#include "funcs/memory.h"
#include "funcs/parallel.h"
#include "funcs/tensor.h"

namespace ferrule::cpu::onednn {
namespace {

using Layout = dnnl::memory::desc;
using Dims = dnnl::memory::dims;
using Tag = dnnl::memory::format_tag;

// oneDNN takes its thread count from the calling thread's OpenMP setting. That is put back
// afterwards, since other libraries in the process read it too.
class ThreadScope {
 public:
  explicit ThreadScope(int threads) { omp_set_num_threads(threads); }
  ~ThreadScope() { omp_set_num_threads(previous_); }
  ThreadScope(const ThreadScope&) = delete;
  ThreadScope& operator=(const ThreadScope&) = delete;

 private:
  int previous_ = omp_get_max_threads();
};

void check(dnnl_status_t status, const char* what) {
  if (status == dnnl_success) return;
  throw Error(status == dnnl_out_of_memory ? FR_OUT_OF_MEMORY : FR_FAILED,
              std::string("oneDNN: ") + what);
}

// Never destroyed, because other threads may still be computing at exit.
const dnnl::engine& engine() {
  static const auto* const kEngine = new dnnl::engine(dnnl::engine::kind::cpu, 0);
  return *kEngine;
}

Layout layout(const Dims& dims, Tag tag) { return {dims, dnnl::memory::data_type::f32, tag}; }

Layout row_major(const Dims& dims) {
  Dims strides(dims.size(), 1);
  for (size_t i = dims.size() - 1; i > 0; --i) strides[i - 1] = strides[i] * dims[i];
  return {dims, dnnl::memory::data_type::f32, strides};
}

// One field of each spatial axis, after `leading`. Flat images have two, which is the faster form.
Dims spatial(const Window& window, int64_t WindowAxis::* field, Dims leading = {}) {
  const bool flat = window.axes[0] == WindowAxis{};
  for (size_t i = flat ? 1 : 0; i < window.axes.size(); ++i)
    leading.push_back(window.axes[i].*field);
  return leading;
}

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

void describe_tensors(const Convolution& conv, Plan& plan) {
  const auto x_length = conv.transposed ? &WindowAxis::positions : &WindowAxis::pixels;
  const auto out_length = conv.transposed ? &WindowAxis::pixels : &WindowAxis::positions;
  plan.x.ours =
      row_major(spatial(conv.window, x_length, {conv.batch, conv.groups * conv.in_channels}));
  plan.out.ours =
      row_major(spatial(conv.window, out_length, {conv.batch, conv.groups * conv.out_channels}));

  // oneDNN always lists the output channels first, where transposed weights store them second.
  Dims channels = {conv.out_channels, conv.in_channels};
  if (conv.transposed) std::swap(channels[0], channels[1]);
  if (conv.groups > 1) channels.insert(channels.begin(), conv.groups);
  plan.w.ours = row_major(spatial(conv.window, &WindowAxis::taps, channels));
  if (conv.transposed) {
    std::vector<int> order(plan.w.ours.get_ndims());
    std::iota(order.begin(), order.end(), 0);
    std::swap(order[channels.size() - 2], order[channels.size() - 1]);
    plan.w.ours = plan.w.ours.permute_axes(order);
  }
}

template <class Primitive>
Plan make_plan(const Convolution& conv, bool has_bias, dnnl::algorithm algorithm) {
  Plan plan;
  describe_tensors(conv, plan);
  if (has_bias) plan.bias = row_major({conv.groups * conv.out_channels});

  Dims gaps = spatial(conv.window, &WindowAxis::dilation);
  for (int64_t& gap : gaps) --gap;
  dnnl::primitive_attr attributes;
  // With scratch space of its own, a primitive could not run on two threads at once.
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  const auto any = [](const Operand& operand) { return layout(operand.ours.get_dims(), Tag::any); };
  const typename Primitive::primitive_desc choice(
      engine(), dnnl::prop_kind::forward_inference, algorithm, any(plan.x), any(plan.w), plan.bias,
      any(plan.out), spatial(conv.window, &WindowAxis::stride), gaps,
      spatial(conv.window, &WindowAxis::pad_before), spatial(conv.window, &WindowAxis::pad_after),
      attributes, /*allow_empty=*/true);
  if (!choice || std::string_view(choice.impl_info_str()).find("ref") != std::string_view::npos) {
    return {};
  }

  const auto reorder = [](const Layout& from, const Layout& to) {
    if (from == to) return dnnl::reorder();
    return dnnl::reorder(dnnl::reorder::primitive_desc(engine(), from, engine(), to));
  };
  plan.primitive = Primitive(choice);
  plan.scratchpad = choice.scratchpad_desc();
  plan.x.chosen = choice.src_desc();
  plan.w.chosen = choice.weights_desc();
  plan.out.chosen = choice.dst_desc();
  plan.x.reorder = reorder(plan.x.ours, plan.x.chosen);
  plan.w.reorder = reorder(plan.w.ours, plan.w.chosen);
  plan.out.reorder = reorder(plan.out.chosen, plan.out.ours);
  return plan;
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
  auto plan = std::make_shared<const Plan>(
      conv.transposed ? make_plan<dnnl::deconvolution_forward>(
                            conv, has_bias, dnnl::algorithm::deconvolution_direct)
                      : make_plan<dnnl::convolution_forward>(conv, has_bias,
                                                             dnnl::algorithm::convolution_direct));
  cache->plans.emplace(key, plan);
  return plan;
}

// oneDNN's generated code addresses with 32 bits, and expects each window to touch the image.
bool is_ordinary(const FrCall& call, const Convolution& conv) {
  constexpr int64_t kMaxElements = int64_t{1} << 28;
  constexpr int64_t kMaxStep = 1024;
  const auto is_small = [](const FrTensor* tensor) {
    return fr_tensor_count(tensor) < kMaxElements;
  };
  return is_small(call.inputs[0]) && is_small(call.inputs[1]) && is_small(call.outputs[0]) &&
         std::ranges::all_of(conv.window.axes, [](const WindowAxis& axis) {
           if (std::max(axis.stride, axis.dilation) > kMaxStep) return false;
           const int64_t reach = (axis.taps - 1) * axis.dilation;
           return axis.pad_after >= 0 && std::max(axis.pad_before, axis.pad_after) <= reach &&
                  reach < axis.pixels;
         });
}

// An operand's memory in both layouts, which is the same memory if they are equal.
struct Bound {
  dnnl::memory ours;
  dnnl::memory chosen;
};

// Runs `body` as a call into oneDNN on this many threads.
template <class Body>
auto in_library(int threads, const Body& body) {
  const LibraryCall call;
  const ThreadScope scope(threads);
  try {
    return body();
  } catch (const dnnl::error& failure) {
    check(failure.status, failure.what());
    throw;
  }
}

}  // namespace

void gemm(const Product<float>& product) {
  const BlasOperand<float> a(product.a);
  const BlasOperand<float> b(product.b);
  const Matrix<float>& c = product.c;
  const int64_t depth = product.a.columns;
  const bool small = product_work(c.rows, c.columns, depth) < 2 * kWorkPerThread;
  in_library(small ? 1 : available_threads(), [&] {
    check(dnnl_sgemm(a.transposed ? 'T' : 'N', b.transposed ? 'T' : 'N', c.rows, c.columns, depth,
                     1.0F, a.start, a.leading_dimension, b.start, b.leading_dimension,
                     product.accumulate ? 1.0F : 0.0F, c.start, c.leading_dimension()),
          "the matrix product failed");
  });
}

bool convolve(const FrCall& call, const Convolution& convolution) {
  if (!is_ordinary(call, convolution)) return false;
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
