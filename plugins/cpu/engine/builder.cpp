#include "engine/builder.h"

#include <algorithm>
#include <span>
#include <utility>

#include "funcs/base/error.h"
#include "funcs/base/tensor.h"
#include "funcs/loops/strided_copy.h"

namespace ferrule::cpu::engine {

bool is_whole_value(const FrGraph& graph, const FrTensor& input) {
  const FrTensor& value = *graph.values[input.buffer]->layout;
  return input.dtype == value.dtype && input.offset == 0 &&
         std::ranges::equal(std::span(input.shape, input.rank),
                            std::span(value.shape, value.rank)) &&
         is_contiguous(input, MemoryFormat::kContiguous);
}

Builder::Builder(const FrGraph& graph) : graph_(graph), value_slots_(graph.value_count) {
  executable_.slots.reserve(graph.value_count);
  temporary_of_slot_.reserve(graph.value_count);
  for (int i = 0; i < graph.input_count; ++i) value_slots_[i].contiguous = add_slot(nullptr);
  for (int i = 0; i < graph.output_count; ++i) add_slot(nullptr);
}

bool Builder::is_channels_last(const FrTensor& input) const {
  return value_slots_[input.buffer].was_computed_channels_last && is_whole_value(graph_, input);
}

View Builder::read(const FrTensor* input) {
  if (input == nullptr) return {};
  const ValueSlots& slots = value_slots_[input->buffer];
  if (is_channels_last(*input)) {
    return View::contiguous(*input, MemoryFormat::kChannelsLast, use(slots.channels_last));
  }
  if (slots.contiguous < 0) {
    const FrTensor& value = *graph_.values[input->buffer]->layout;
    reorder_to_contiguous(input->buffer, temporary_for(value));
  }
  return View::of(*input, use(slots.contiguous));
}

View Builder::read(const FrTensor* input, MemoryFormat format) {
  if (input == nullptr) return {};
  ValueSlots& slots = value_slots_[input->buffer];
  int unshared = -1;
  int& ordered = format == MemoryFormat::kContiguous ? slots.contiguous : slots.channels_last;
  int& slot = is_whole_value(graph_, *input) ? ordered : unshared;
  if (slot >= 0) return View::contiguous(*input, format, use(slot));

  View found = read(input);
  if (found.is_contiguous(format)) return found;
  View copy = View::contiguous(*input, format, temporary_for(*input));
  add_copy(copy, found);
  slot = copy.slot;
  return copy;
}

View Builder::read_packed(const FrTensor& input, const std::string& packing, int64_t size,
                          const PackFn& pack) {
  if (!is_constant(graph_, input)) {
    const View source = read(&input);
    View packed = temporary(size);
    add([=](const SlotTable& table) { pack(table.data(packed), table.tensor(source)); });
    return packed;
  }

  FrBuffer buffer = 0;
  int32_t is_new = 0;
  throw_on_error([&](FrError* error) {
    return graph_.hold_packed(&graph_, &input, packing.c_str(), size, &buffer, &is_new, error);
  });
  if (is_new != 0) {
    const void* contents = nullptr;
    throw_on_error([&](FrError* error) {
      return graph_.read_constant(&graph_, static_cast<int32_t>(input.buffer), &contents, error);
    });
    FrTensor source = input;
    source.buffer = reinterpret_cast<uintptr_t>(contents);
    pack(address(buffer), source);
  }
  return {.slot = add_slot(address(buffer))};
}

View Builder::write(const FrTensor& output, MemoryFormat format) {
  ValueSlots& slots = value_slots_[output.buffer];
  View view = View::contiguous(output, format, -1);
  if (view.is_contiguous(MemoryFormat::kContiguous)) {
    view.slot = is_output(output.buffer) ? static_cast<int>(output.buffer) : temporary_for(output);
    slots.contiguous = view.slot;
    return view;
  }
  view.slot = slots.channels_last = temporary_for(output);
  slots.was_computed_channels_last = true;
  if (is_output(output.buffer)) outputs_to_copy_.push_back(output.buffer);
  return view;
}

View Builder::temporary(int64_t size) {
  const int slot = add_slot(nullptr);
  temporary_of_slot_[slot] = static_cast<int>(executable_.temporaries.size());
  executable_.temporaries.push_back(
      {.slot = slot, .size = size, .first_use = group_, .last_use = group_});
  return {.slot = slot};
}

void Builder::end_group() {
  for (const FrBuffer value : std::exchange(outputs_to_copy_, {})) {
    reorder_to_contiguous(value, static_cast<int>(value));
  }
  ++group_;
}

FrProgram Builder::finish() && {
  executable_.scratch_size = assign_arena_offsets(executable_.temporaries);
  return std::move(executable_);
}

int Builder::add_slot(std::byte* address) {
  executable_.slots.push_back(address);
  temporary_of_slot_.push_back(-1);
  return static_cast<int>(executable_.slots.size()) - 1;
}

int Builder::use(int slot) {
  if (const int index = temporary_of_slot_[slot]; index >= 0)
    executable_.temporaries[index].last_use = group_;
  return slot;
}

void Builder::add_copy(const View& to, const View& from) {
  add([=](const SlotTable& table) { copy_tensor(table.tensor(to), table.tensor(from)); });
}

void Builder::reorder_to_contiguous(FrBuffer value, int slot) {
  const FrTensor& layout = *graph_.values[value]->layout;
  add_copy(View::contiguous(layout, MemoryFormat::kContiguous, slot),
           View::contiguous(layout, MemoryFormat::kChannelsLast,
                            use(value_slots_[value].channels_last)));
  value_slots_[value].contiguous = slot;
}

int Builder::temporary_for(const FrTensor& like) {
  return temporary(fr_tensor_count(&like) * element_size(like)).slot;
}

bool Builder::is_output(FrBuffer value) const {
  return std::cmp_less(value, graph_.input_count + graph_.output_count);
}

}  // namespace ferrule::cpu::engine
