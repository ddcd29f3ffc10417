// Puts a program together, and knows where each value lies, and in which order.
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
  // The inputs, the outputs, then the rest. Only those of held memory last beyond a run.
  std::vector<std::byte*> slots;
  std::vector<ferrule::cpu::engine::Temporary> temporaries;
  int64_t scratch_size = 0;
};

namespace ferrule::cpu::engine {

// Whether a node's input is the whole of its value, with the same shape.
bool is_whole(const FrGraph& graph, const FrTensor& input);

inline bool is_constant(const FrGraph& graph, const FrTensor& input) {
  return graph.values[input.buffer]->is_constant != 0;
}

// A program is built a unit at a time. A unit asks for views, which stay valid until it ends, and
// adds the steps that use them. Asking may itself add a step, such as a copy.
class Builder {
 public:
  // Fills packed memory from the tensor that it stands for.
  using Pack = std::function<void(std::byte* packed, const FrTensor& source)>;

  explicit Builder(const FrGraph& graph);

  [[nodiscard]] const FrGraph& graph() const { return graph_; }

  // Whether an input was computed channels-last, and can be read so without a copy.
  [[nodiscard]] bool is_channels_last(const FrTensor& input) const;

  // An input, with any strides, or without gaps in the given order. Null gives an absent view.
  View read(const FrTensor* input);
  View read(const FrTensor* input, MemoryFormat format);

  // An input in a form of `size` bytes. A constant is packed now, unless another program has it in
  // this format already. Anything else is packed in each run.
  View read_packed(const FrTensor& input, const std::string& packing, int64_t size,
                   const Pack& pack);

  // Where to put a node's output, without gaps in the given order.
  View write(const FrTensor& output, MemoryFormat format);

  View temporary(int64_t size);

  void add(Step step) { program_.steps.push_back(std::move(step)); }
  void end_group();
  FrProgram finish() &&;

 private:
  // The slots that hold a value in each order, or -1.
  struct Forms {
    int row_major = -1;
    int channels_last = -1;
    bool was_computed_channels_last = false;
  };

  int add_slot(std::byte* address);
  int use(int slot);
  void add_copy(const View& to, const View& from);
  void copy_to_row_major(FrBuffer value, int slot);
  View contiguous_temporary(const FrTensor& like, MemoryFormat format);
  [[nodiscard]] bool is_output(FrBuffer value) const;

  const FrGraph& graph_;
  FrProgram program_;
  std::vector<Forms> forms_;
  std::vector<int> temporary_of_slot_;
  std::vector<FrBuffer> outputs_to_copy_;
  int unit_ = 0;
};

}  // namespace ferrule::cpu::engine
