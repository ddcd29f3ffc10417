#include "runtime/plan/decomposition.h"

#include <list>
#include <string>
#include <unordered_map>
#include <utility>

#include "runtime/device/device.h"
#include "runtime/dispatch/builtins.h"
#include "runtime/plan/recorder.h"
#include "runtime/tensor/embedder.h"

namespace ferrule {
namespace {

class PlanDecomposition final : public Decomposition {
 public:
  explicit PlanDecomposition(std::shared_ptr<const Plan> plan) : plan_(std::move(plan)) {}

  Tensors run(const Operands& inputs) const override { return plan_->run(inputs); }

 private:
  std::shared_ptr<const Plan> plan_;
};

// An LRU cache for all devices. It also remembers the lookups that found no decomposition.
class DecompositionCache {
 public:
  struct Entry {
    std::string key;
    const Device* device;
    DecompositionLookup lookup;
    int64_t bytes;
  };

  static DecompositionCache& instance() {
    static auto& cache = *new DecompositionCache;
    return cache;
  }

  std::optional<DecompositionLookup> find(const std::string& key) {
    const std::scoped_lock lock(mutex_);
    const auto found = index_.find(key);
    if (found == index_.end()) return std::nullopt;
    entries_.splice(entries_.begin(), entries_, found->second);
    return found->second->lookup;
  }

  void add(Entry entry) {
    Entries added;  // Spliced in last, so that a failed allocation changes nothing.
    added.push_back(std::move(entry));
    const std::scoped_lock lock(mutex_);
    if (!index_.try_emplace(added.front().key, added.begin()).second) return;
    bytes_ += added.front().bytes;
    entries_.splice(entries_.begin(), added);
    // The newest entry stays, however large it is.
    while (entries_.size() > kMaxEntries || (bytes_ > kMaxCacheBytes && entries_.size() > 1)) {
      erase(std::prev(entries_.end()));
    }
  }

 private:
  using Entries = std::list<Entry>;

  static constexpr size_t kMaxEntries = 512;
  static constexpr int64_t kMaxCacheBytes = int64_t{32} << 20;

  DecompositionCache() {
    Device::on_empty_cache([](const Device& device) { instance().evict(device); });
  }

  void evict(const Device& device) {
    const std::scoped_lock lock(mutex_);
    for (auto entry = entries_.begin(); entry != entries_.end();) {
      entry = entry->device == &device ? erase(entry) : std::next(entry);
    }
  }

  Entries::iterator erase(Entries::iterator entry) {
    bytes_ -= entry->bytes;
    index_.erase(entry->key);
    return entries_.erase(entry);
  }

  ForkSafeMutex mutex_;
  Entries entries_;  // The most recently used first.
  std::unordered_map<std::string_view, Entries::iterator> index_;
  int64_t bytes_ = 0;
};

// All that the choice of kernels, or the decomposition itself, can depend on.
std::string signature(Device& device, const OpCall& call, const Tensors& outputs) {
  std::string key(reinterpret_cast<const char*>(call.attrs.bytes.data()), call.op.attrs_size);
  const auto add = [&](auto value) {
    const auto word = static_cast<uint64_t>(value);
    key.append(reinterpret_cast<const char*>(&word), sizeof word);
  };
  const auto add_shape = [&](const Tensor& tensor) {
    add(tensor.dtype);
    add(tensor.rank());
    std::ranges::for_each(tensor.shape, add);
  };
  for (const Tensor* input : call.inputs) {
    add(input != nullptr);
    if (input == nullptr) continue;
    add_shape(*input);
    std::ranges::for_each(input->strides, add);
    add(input->offset % device.plugin().alignment());
  }
  std::ranges::for_each(outputs, add_shape);
  add(call.op.id);
  add(reinterpret_cast<uintptr_t>(&device));
  add(device.plugin().kernels().generation());
  return key;
}

std::shared_ptr<const Plan> record(PlanRecorder& recorder, const OpCall& call,
                                   const Tensors& outputs) {
  std::optional<Tensors> results =
      embedder().decompose({call.op, recorder.inputs(), call.attrs}, outputs);
  if (!results) return nullptr;
  const auto alike = [](const Tensor& a, const Tensor& b) {
    return a.shape == b.shape && a.dtype == b.dtype;
  };
  FR_CHECK(std::ranges::equal(*results, outputs, alike), kUnsupported, call.op.name,
           ": its decomposition gives other shapes or dtypes than its shape inference");
  for (Tensor& result : *results) {
    if (!recorder.is_whole_allocation(result)) result = contiguous_copy(result);
  }
  return recorder.finish(*results);
}

}  // namespace

DecompositionLookup find_decomposition(Device& device, const OpCall& call, const Tensors& outputs) {
  if (std::ranges::any_of(outputs, is_data_dependent)) return {};
  std::string key = signature(device, call, outputs);
  if (auto cached = DecompositionCache::instance().find(key)) return *std::move(cached);

  PlanRecorder recorder(call.inputs, PlanRecorder::Kind::kDecomposition);
  const std::shared_ptr<const Plan> plan = record(recorder, call, outputs);
  DecompositionLookup lookup{plan ? std::make_shared<PlanDecomposition>(plan) : nullptr,
                             recorder.first_miss()};
  const int64_t bytes = std::ssize(key) + (plan ? plan->held_bytes() : 0);
  DecompositionCache::instance().add({std::move(key), &device, lookup, bytes});
  return lookup;
}

}  // namespace ferrule
