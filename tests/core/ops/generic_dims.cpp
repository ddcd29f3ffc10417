// Runs every inference function and every view on seeded random arguments, once with int64_t and
// once with a dimension type that never converts to an integer. Both must give the same results
// and the same errors. It also checks each row of the op table against its inference function.
#include <cstring>
#include <iostream>
#include <map>
#include <memory>
#include <optional>
#include <random>
#include <set>
#include <string>
#include <vector>

#include "ops/all_rows.h"
#include "runtime/tensor/views.h"

namespace ferrule {
namespace {

// It has what shape.h asks of a dimension type, and nothing else.
class Opaque {
 public:
  Opaque() = default;
  Opaque(int64_t value) : value_(value) {}

  friend Opaque operator+(Opaque a, Opaque b) { return a.value_ + b.value_; }
  friend Opaque operator-(Opaque a, Opaque b) { return a.value_ - b.value_; }
  friend Opaque operator*(Opaque a, Opaque b) { return a.value_ * b.value_; }
  friend Opaque operator/(Opaque a, Opaque b) { return a.value_ / b.value_; }
  friend Opaque operator%(Opaque a, Opaque b) { return a.value_ % b.value_; }
  Opaque operator-() const { return -value_; }
  void operator+=(Opaque other) { value_ += other.value_; }
  void operator*=(Opaque other) { value_ *= other.value_; }
  void operator/=(Opaque other) { value_ /= other.value_; }
  friend int64_t example_of(Opaque a) { return a.value_; }
  friend auto operator<=>(const Opaque&, const Opaque&) = default;
  friend std::ostream& operator<<(std::ostream& stream, Opaque a) { return stream << a.value_; }

 private:
  int64_t value_ = 0;
};
static_assert(!std::is_constructible_v<int64_t, Opaque> && !std::is_constructible_v<bool, Opaque>);

template <class Dim>
struct TestTensor : BasicLayout<Dim> {
  using BasicLayout<Dim>::BasicLayout;

  struct Storage {
    Dim size;
  };
  std::shared_ptr<Storage> storage;
};
using Concrete = TestTensor<int64_t>;
using Symbolic = TestTensor<Opaque>;

template <class Dim>
DType default_float_for(const BasicOpCall<TestTensor<Dim>>&) {
  return DType::kFloat32;
}

// ---- Comparing ---------------------------------------------------------------------------------

int failures = 0;

void expect(bool holds, const auto&... message) {
  if (!holds && ++failures <= 20) std::cout << str_cat(message...) << '\n';
}

template <class T>
typename T::Dims dims_for(const Dims& dims) {
  return typename T::Dims(dims.begin(), dims.end());
}

template <class T>
std::string describe(const T& x) {
  const auto range = x.byte_range();
  return str_cat(x.dtype, x.shape, x.strides, '+', x.offset, " in ", range.begin, "..", range.end,
                 x.is_contiguous() ? " contiguous; " : "; ");
}

// Calls `run` with a tensor of each type, to name the type. Returns whether it did not throw.
bool compare(const char* name, const auto& run) {
  const auto outcome = [&](auto tensor) {
    try {
      return std::pair(true, run(tensor));
    } catch (const Error& error) {
      return std::pair(false, str_cat(static_cast<int>(error.kind()), ' ', error.what()));
    }
  };
  const auto concrete = outcome(Concrete());
  const auto symbolic = outcome(Symbolic());
  expect(concrete == symbolic, name, ": int64_t gives ", concrete.second, ", but Opaque gives ",
         symbolic.second);
  return concrete.first;
}

// ---- Random arguments --------------------------------------------------------------------------

std::mt19937_64 generator(0);  // NOLINT(bugprone-random-generator-seed): the cases are fixed.

size_t below(size_t limit) { return generator() % limit; }

template <class Item>
Item one_of(std::initializer_list<Item> items) {
  return items.begin()[below(items.size())];
}

int64_t any_length() { return one_of<int64_t>({0, 1, 1, 2, 2, 3, 4, 6, 7, int64_t{1} << 31}); }

DType any_dtype() {
  return one_of({DType::kFloat32, DType::kFloat32, DType::kFloat16, DType::kComplex64,
                 DType::kInt64, DType::kBool});
}

Dims any_dims(size_t rank, int64_t (*draw)()) {
  Dims dims;
  while (dims.size() < rank) dims.push_back(draw());
  return dims;
}

struct Argument {
  bool is_present;
  Dims shape;
  DType dtype;
};

struct Arguments {
  std::vector<Argument> tensors;  // The inputs, and then `out`.
  Attrs attrs;
};

void set_field(Attrs& attrs, const AttrField& field, size_t index, int64_t value) {
  const auto real = static_cast<double>(value);
  const bool is_real = field.type == AttrField::Type::kDouble;
  std::memcpy(&attrs.bytes[field.offset + 8 * index],
              is_real ? static_cast<const void*>(&real) : &value, 8);
}

// All lengths are equal, so that every op accepts some of these.
Arguments uniform_arguments(const Op& op) {
  const int64_t length = one_of({1, 2, 3});
  const size_t rank = below(6);
  const DType dtype = any_dtype();
  Arguments arguments;
  while (arguments.tensors.size() <= op.input_count) {
    arguments.tensors.push_back(
        {below(4) > 0, Dims(below(3) > 0 ? rank : 1, length), below(4) > 0 ? dtype : any_dtype()});
  }
  for (const AttrField& field : op.fields) {
    const int64_t value = one_of<int64_t>({0, 1, 1, 1, length});
    for (size_t index = 0; index < std::max<size_t>(field.length, 1); ++index) {
      set_field(arguments.attrs, field, index, value);
    }
  }
  return arguments;
}

// The quantized ops ask so much of their dtypes that no random call suits them. Nothing for others.
std::optional<Arguments> quantized_arguments(const Op& op) {
  const auto bytes = [](Dims shape) { return Argument{true, std::move(shape), DType::kUInt8}; };
  const auto floats = [](Dims shape) { return Argument{true, std::move(shape), DType::kFloat32}; };
  const auto layer = [&](const Dims& x, const Dims& w) {
    return std::vector{bytes(x),    bytes(w), bytes({}), bytes({3}), {true, {3}, DType::kInt32},
                       floats({3}), bytes({})};
  };
  const std::map<std::string_view, std::vector<Argument>> inputs{
      {"quantize", {floats({2, 3}), floats({3}), bytes({})}},
      {"dequantize", {bytes({2, 3}), floats({3}), bytes({})}},
      {"quantized_matmul",
       {floats({7, 4}), bytes({3, 2}), floats({3, 1}), bytes({3, 1}), floats({3})}},
      {"quantized_gather",
       {{true, {7}, DType::kInt64}, bytes({3, 2}), floats({3, 1}), bytes({3, 1})}},
      {"qlinear_matmul", layer({6, 4, 2}, {2, 3})},
      {"qlinear_conv", layer({1, 2, 7, 6}, {3, 2, 4, 4})},
      {"qlinear_max_pool", {bytes({1, 2, 7, 6})}}};
  if (!inputs.contains(op.name)) return std::nullopt;
  Arguments arguments{inputs.at(op.name), {}};
  arguments.tensors.push_back(bytes({}));
  for (size_t index = 1 + below(arguments.tensors.size()); index < arguments.tensors.size();
       ++index)
    arguments.tensors[index].is_present = false;
  const int64_t value = std::string_view(op.name).starts_with("quantized_") ? 4 : 1;
  for (const AttrField& field : op.fields) {
    for (size_t index = 0; index < std::max<size_t>(field.length, 1); ++index)
      set_field(arguments.attrs, field, index,
                std::string_view(field.name) == "int8_activations" ? 1 : value);
  }
  return arguments;
}

// Few uniform calls suit an op with many inputs, or with first ones that are wider than the rest.
Arguments starting_arguments(const Op& op) {
  if (const auto quantized = quantized_arguments(op)) return *quantized;
  Arguments arguments = uniform_arguments(op);
  if (below(2) == 0) return arguments;
  std::vector<Argument>& tensors = arguments.tensors;
  const size_t given = 1 + below(tensors.size());
  for (size_t index = 0; index < tensors.size(); ++index) {
    if (index < given) tensors[index] = tensors[0];
    tensors[index].is_present = index < given;
  }
  if (!tensors[0].shape.empty() && below(4) == 0) {
    const size_t wider = 1 + below(std::min<size_t>(given, 2));
    const int64_t factor = one_of({2, 3, 4});
    for (size_t index = 0; index < wider; ++index) tensors[index].shape.back() *= factor;
  }
  return arguments;
}

Arguments with_one_change(const Op& op, Arguments arguments) {
  Argument& chosen = arguments.tensors[below(arguments.tensors.size())];
  const size_t change = below(6);
  if (change == 0) {
    chosen.is_present = !chosen.is_present;
  } else if (change == 1) {
    chosen.dtype = any_dtype();
  } else if (change == 2 && !op.fields.empty()) {
    const AttrField& field = op.fields[below(op.fields.size())];
    set_field(arguments.attrs, field, below(std::max<size_t>(field.length, 1)),
              one_of({-1, 0, 1, 2, 3}));
  } else if (change == 3 || chosen.shape.empty()) {
    chosen.shape = any_dims(below(5), any_length);
  } else if (change == 4) {
    chosen.shape[below(chosen.shape.size())] = any_length();
  } else {  // A length that several tensors share changes in all of them.
    const int64_t from = chosen.shape[below(chosen.shape.size())];
    const int64_t to = any_length();
    for (Argument& each : arguments.tensors) std::ranges::replace(each.shape, from, to);
  }
  return arguments;
}

// ---- Inference ---------------------------------------------------------------------------------

// What the calls that an op accepted have shown.
struct Observed {
  std::set<size_t> output_counts;
  std::set<size_t> absent;  // Positions in Arguments::tensors.
  bool data_dependent = false;
};

template <class T>
std::string infer(const Op& op, const Arguments& arguments, Observed& observed) {
  static const std::vector<ops::Row<T>> rows = ops::all_rows<T>();
  std::vector<T> tensors;
  tensors.reserve(arguments.tensors.size());
  BasicOpCall<T> call{op, {}, arguments.attrs};
  for (const auto& [is_present, shape, dtype] : arguments.tensors) {
    const T* tensor = is_present ? &tensors.emplace_back(dims_for<T>(shape), dtype) : nullptr;
    if (call.inputs.size() < op.input_count) {
      call.inputs.push_back(tensor);
    } else {
      call.out = tensor;
    }
  }

  const BasicInferContext<T> ctx(call, rows[op.id].infer);
  std::string result = str_cat(ctx.dtypes(), ' ', ctx.value_if_empty.value_or(-1), ' ');
  for (const auto& [input, dtype, shape] : ctx.conversions) result += str_cat(input, dtype, shape);
  for (const T& output : ctx.outputs) {
    result += str_cat(" -> ", output.dtype, output.shape, output.strides);
    observed.data_dependent |= output.rank() > 0 && output.shape[0] == kDataDependent;
  }
  observed.output_counts.insert(ctx.outputs.size());
  for (size_t index = 0; index < arguments.tensors.size(); ++index) {
    if (!arguments.tensors[index].is_present) observed.absent.insert(index);
  }
  expect(
      op.traits.returns_info == (ctx.outputs.size() > 1 && ctx.outputs[0].dtype == DType::kInt32),
      op.name, ": returns_info is wrong");
  return result;
}

// The positions in Arguments::tensors that the row lets a call leave out.
std::set<size_t> optional_arguments(const Op& op) {
  std::set<size_t> positions;
  size_t position = 0;
  for (const char* mark = op.signature; *mark != '-'; ++mark) {
    if (*mark == '?') positions.insert(position);
    if (*mark == ',') ++position;
  }
  if (!op.traits.needs_out) positions.insert(op.input_count);
  return positions;
}

// Each walk starts from arguments that the op accepts, and keeps each change that it accepts too.
void test_inference(const Op& op) {
  Observed observed;
  const auto accepts = [&](const Arguments& arguments) {
    return compare(op.name, [&]<class T>(const T&) { return infer<T>(op, arguments, observed); });
  };
  int walks = 0;
  const std::set<size_t> optional = optional_arguments(op);
  const auto has_seen_enough = [&] {
    return walks >= 6 && std::ranges::includes(observed.absent, optional);
  };
  for (int attempt = 0; !has_seen_enough() && attempt < 50000; ++attempt) {
    Arguments current = starting_arguments(op);
    if (!accepts(current)) continue;
    ++walks;
    for (int step = 0; step < 40; ++step) {
      Arguments next = with_one_change(op, current);
      if (accepts(next)) current = std::move(next);
    }
  }
  expect(walks >= 6, op.name, ": too few of the random calls are valid");
  expect(observed.output_counts == std::set{op.min_output_count, op.output_count}, op.name,
         ": its signature has the wrong outputs");
  expect(observed.absent == optional, op.name,
         ": needs_out or its signature's optional inputs are wrong");
  expect(observed.data_dependent == op.traits.has_data_dependent_shape, op.name,
         ": has_data_dependent_shape is wrong");
}

// ---- Views -------------------------------------------------------------------------------------

int64_t small_length() { return one_of({0, 1, 1, 2, 2, 3, 4, 6}); }
int64_t any_stride() { return one_of({-6, -1, 0, 1, 1, 2, 3, 4, 6, 12}); }

// Another shape with as many elements.
Dims refactored(const Dims& shape) {
  Dims result{1};
  for (const int64_t length : shape) {
    const int64_t factor = length % 2 == 0 && below(2) == 0 ? 2 : 1;
    result.back() *= factor;
    if (below(2) == 0) result.push_back(1);
    result.back() *= length / factor;
  }
  return result;
}

// Returns how many views it compared.
size_t test_views() {
  std::set<std::string_view> succeeded;
  for (int round = 0; round < 500; ++round) {
    const DType dtype = any_dtype();
    const Dims shape = any_dims(below(4), small_length);
    const Dims strides = any_dims(shape.size(), any_stride);
    const auto shift = static_cast<int64_t>(below(60));
    const Dims target = any_dims(below(5), any_length);
    const Dims reshaped = refactored(shape);
    const uint64_t axes = below(16);

    const auto test = [&](const char* name, const auto& view_of) {
      const auto run = [&]<class T>(const T&) {
        T whole({100}, dtype);
        whole.storage = std::make_shared<typename T::Storage>(typename T::Storage{whole.bytes()});
        const std::optional<T> view =
            view_of(as_strided(whole, dims_for<T>(shape), dims_for<T>(strides), shift));
        expect(!view || view->storage == whole.storage, name, ": the view has other storage");
        return view ? describe(*view) : "no view";
      };
      if (compare(name, run)) succeeded.insert(name);
    };
    test("as_strided", [](const auto& x) { return x; });
    test("broadcast_to", [&]<class T>(const T& x) { return broadcast_to(x, dims_for<T>(target)); });
    test("reshape_view",
         [&]<class T>(const T& x) { return reshape_view(x, dims_for<T>(reshaped)); });
    test("drop_axes", [&](const auto& x) { return drop_axes(x, axes); });
    test("matrix_transpose", [](const auto& x) { return matrix_transpose(x); });
    test("storage_span", [](const auto& x) { return storage_span(x, 16); });
    test("complex_part", [&](const auto& x) { return complex_part(x, axes % 2 == 0); });
  }
  return succeeded.size();
}

}  // namespace
}  // namespace ferrule

int main() {  // NOLINT(bugprone-exception-escape): an exception fails the test, as it should.
  using namespace ferrule;
  const auto rows = ops::all_rows<Concrete>();
  for (size_t id = 0; id < rows.size(); ++id) test_inference(rows[id].schema(id));
  std::cout << rows.size() << " ops, " << test_views() << " views\n";
  return failures == 0 ? 0 : 1;
}
