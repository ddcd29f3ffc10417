#include "engine/builder.h"

#include <algorithm>
#include <span>
#include <utility>

#include "funcs/error.h"
#include "funcs/strided_copy.h"
#include "funcs/tensor.h"

namespace ferrule::cpu::engine {

bool is_whole(const FrGraph& graph, const FrTensor& input) {
  const FrTensor& value = *graph.values[input.buffer]->layout;
  return input.dtype == value.dtype && input.offset == 0 &&
         std::ranges::equal(std::span(input.shape, input.rank),
                            std::span(value.shape, value.rank)) &&
         View::of(input, 0).is_dense(Order::kRowMajor);
}

Builder::Builder(const FrGraph& graph) : graph_(graph), forms_(graph.value_count) {
  for (int i = 0; i < graph.input_count; ++i) forms_[i].row_major = add_slot(nullptr);
  for (int i = 0; i < graph.output_count; ++i) add_slot(nullptr);
}

bool Builder::lies_channels_last(const FrTensor& input) const {
  return forms_[input.buffer].was_computed_channels_last && is_whole(graph_, input);
}

View Builder::read(const FrTensor* input) {
  if (input == nullptr) return {};
  const Forms& forms = forms_[input->buffer];
  if (lies_channels_last(*input)) {
    return View::dense(*input, Order::kChannelsLast, use(forms.channels_last));
  }
  if (forms.row_major < 0) {
    const FrTensor& value = *graph_.values[input->buffer]->layout;
    copy_to_row_major(input->buffer, dense_temporary(value, Order::kRowMajor).slot);
  }
  return View::of(*input, use(forms.row_major));
}

View Builder::read(const FrTensor* input, Order order) {
  if (input == nullptr) return {};
  Forms& forms = forms_[input->buffer];
  int unshared = -1;
  int& ordered = order == Order::kRowMajor ? forms.row_major : forms.channels_last;
  int& slot = is_whole(graph_, *input) ? ordered : unshared;
  if (slot >= 0) return View::dense(*input, order, use(slot));

  View found = read(input);
  if (found.is_dense(order)) return found;
  View copy = dense_temporary(*input, order);
  add_copy(copy, found);
  slot = copy.slot;
  return copy;
}

View Builder::read_packed(const FrTensor& input, const std::string& format, int64_t size,
                          const Pack& pack) {
  if (!is_constant(graph_, input)) {
    const View source = read(&input);
    View packed = temporary(size);
    add([=](const Frame& frame) { pack(frame.data(packed), frame.tensor(source)); });
    return packed;
  }

  FrBuffer buffer = 0;
  int32_t is_new = 0;
  call_checked([&](FrError* error) {
    return graph_.hold_packed(&graph_, &input, format.c_str(), size, &buffer, &is_new, error);
  });
  if (is_new != 0) {
    const void* contents = nullptr;
    call_checked([&](FrError* error) {
      return graph_.read_constant(&graph_, static_cast<int32_t>(input.buffer), &contents, error);
    });
    FrTensor source = input;
    source.buffer = reinterpret_cast<uintptr_t>(contents);
    pack(address(buffer), source);
  }
  return {.slot = add_slot(address(buffer))};
}

View Builder::write(const FrTensor& output, Order order) {
  Forms& forms = forms_[output.buffer];
  if (!View::dense(output, order, 0).is_dense(Order::kRowMajor)) {
    View view = dense_temporary(output, order);
    forms.channels_last = view.slot;
    forms.was_computed_channels_last = true;
    if (is_output(output.buffer)) outputs_to_copy_.push_back(output.buffer);
    return view;
  }
  forms.row_major = is_output(output.buffer) ? static_cast<int>(output.buffer)
                                             : dense_temporary(output, order).slot;
  return View::dense(output, order, forms.row_major);
}

View Builder::temporary(int64_t size) {
  const int slot = add_slot(nullptr);
  temporary_of_slot_[slot] = static_cast<int>(program_.temporaries.size());
  program_.temporaries.push_back(
      {.slot = slot, .size = size, .first_use = unit_, .last_use = unit_});
  return {.slot = slot};
}

void Builder::end_unit() {
  for (const FrBuffer value : std::exchange(outputs_to_copy_, {})) {
    copy_to_row_major(value, static_cast<int>(value));
  }
  ++unit_;
}

FrProgram Builder::finish() && {
  program_.scratch_size = plan_arena(program_.temporaries);
  return std::move(program_);
}

int Builder::add_slot(std::byte* address) {
  program_.slots.push_back(address);
  temporary_of_slot_.push_back(-1);
  return static_cast<int>(program_.slots.size()) - 1;
}

int Builder::use(int slot) {
  if (const int index = temporary_of_slot_[slot]; index >= 0)
    program_.temporaries[index].last_use = unit_;
  return slot;
}

void Builder::add_copy(const View& to, const View& from) {
  add([=](const Frame& frame) { copy_tensor(frame.tensor(to), frame.tensor(from)); });
}

void Builder::copy_to_row_major(FrBuffer value, int slot) {
  const FrTensor& layout = *graph_.values[value]->layout;
  add_copy(View::dense(layout, Order::kRowMajor, slot),
           View::dense(layout, Order::kChannelsLast, use(forms_[value].channels_last)));
  forms_[value].row_major = slot;
}

View Builder::dense_temporary(const FrTensor& like, Order order) {
  return View::dense(like, order, temporary(fr_tensor_count(&like) * element_size(like)).slot);
}

bool Builder::is_output(FrBuffer value) const {
  return std::cmp_less(value, graph_.input_count + graph_.output_count);
}

}  // namespace ferrule::cpu::engine
