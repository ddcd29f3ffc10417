// Builds an executable, tracking each value's slot, memory format and live range.
#pragma once

#include <ferrule/engine.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "engine/arena.h"
#include "engine/view.h"

struct FrProgram {
  std::vector<ferrule::cpu::engine::Step> steps;
  // Base addresses: the inputs, the outputs, then temporaries and packed constants. Only those of
  // packed constants stay valid between runs.
  std::vector<std::byte*> slots;
  std::vector<ferrule::cpu::engine::Temporary> temporaries;
  int64_t scratch_size = 0;
};

namespace ferrule::cpu::engine {

// Whether a node's input is its entire value, and not a slice, reshape or other view of it.
bool is_whole_value(const FrGraph& graph, const FrTensor& input);

inline bool is_constant(const FrGraph& graph, const FrTensor& input) {
  return graph.values[input.buffer]->is_constant != 0;
}

// An executable is built one fusion group at a time. A group's lowering asks for views, which stay
// valid until end_group(), and adds the steps that use them. Asking for a view may itself add a
// step, such as a reorder.
class Builder {
 public:
  // Writes the packed form of `source`.
  using PackFn = std::function<void(std::byte* packed, const FrTensor& source)>;

  explicit Builder(const FrGraph& graph);

  [[nodiscard]] const FrGraph& graph() const { return graph_; }

  // Whether an input was computed channels-last, so that reading it that way needs no reorder.
  [[nodiscard]] bool is_channels_last(const FrTensor& input) const;

  // A view of an input, with any strides, or contiguous in `format`. Null gives an absent view.
  View read(const FrTensor* input);
  View read(const FrTensor* input, MemoryFormat format);

  // A packed copy of an input, of `size` bytes. A constant is packed now, unless another executable
  // has it under the same `packing` name already. Anything else is packed in each run.
  View read_packed(const FrTensor& input, const std::string& packing, int64_t size,
                   const PackFn& pack);

  // Where to write a node's output, contiguous in `format`.
  View write(const FrTensor& output, MemoryFormat format);

  View temporary(int64_t size);

  void add(Step step) { executable_.steps.push_back(std::move(step)); }
  void end_group();
  FrProgram finish() &&;

 private:
  // The slots that hold a value in each memory format, or -1.
  struct ValueSlots {
    int contiguous = -1;
    int channels_last = -1;
    bool was_computed_channels_last = false;
  };

  int add_slot(std::byte* address);
  int use(int slot);
  void add_copy(const View& to, const View& from);
  void reorder_to_contiguous(FrBuffer value, int slot);
  int temporary_for(const FrTensor& like);
  [[nodiscard]] bool is_output(FrBuffer value) const;

  const FrGraph& graph_;
  FrProgram executable_;
  std::vector<ValueSlots> value_slots_;
  std::vector<int> temporary_of_slot_;
  std::vector<FrBuffer> outputs_to_copy_;
  int group_ = 0;
};

}  // namespace ferrule::cpu::engine
