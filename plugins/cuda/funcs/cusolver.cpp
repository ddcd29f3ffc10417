#include "funcs/cusolver.h"

#include "funcs/elementwise.h"

namespace ferrule::cuda {
namespace {

struct State {
  static constexpr auto kSlot = FrDevice::kCusolver;

  explicit State(const FrDevice&) { check(loaded<Cusolver>().create(&handle)); }
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  ~State() { loaded<Cusolver>().destroy(handle); }

  cusolverDnHandle_t handle = nullptr;
};

View column_major(const FrCall& call, int64_t count, int64_t rows, int64_t columns) {
  const FrTensor& like = *call.inputs[0];
  std::vector<int64_t> shape(like.shape, like.shape + like.rank - 2);
  shape.insert(shape.end(), {columns, rows});
  return View(scratch_elements(call, count * rows * columns).value, like.dtype, shape).transposed();
}

}  // namespace

int32_t cusolver_supports(const FrCall* call) {
  bool fits = true;
  const auto measure = [&](const FrTensor& x) {
    if (x.rank != call->inputs[0]->rank) return;
    // Workspaces are a few times the size of a matrix, and are counted in 32 bits too.
    fits &= x.shape[x.rank - 2] * x.shape[x.rank - 1] <= INT32_MAX / 4;
  };
  for (const FrTensor* x : std::span(call->inputs, call->input_count)) measure(*x);
  for (const FrTensor* x : std::span(call->outputs, call->output_count)) measure(*x);
  return fits ? needs<Nvrtc, Cusolver>(call) : 0;
}

void check(cusolverStatus_t status) {
  if (status == CUSOLVER_STATUS_SUCCESS) return;
  fail_in_library(status == CUSOLVER_STATUS_ALLOC_FAILED ? FR_OUT_OF_MEMORY : FR_FAILED,
                  str_cat("cuSOLVER failed with status ", static_cast<int>(status)));
}

cusolverDnHandle_t cusolver_handle(const FrCall& call) {
  if (call.stream->recording) throw Error(FR_UNSUPPORTED, "cuSOLVER cannot be captured");
  cusolverDnHandle_t handle = call.device->state<State>().handle;
  check(loaded<Cusolver>().set_stream(handle, call.stream->handle));
  return handle;
}

Address scratch_elements(const FrCall& call, int64_t count) {
  return {scratch(call, count * fr_dtype_size(call.inputs[0]->dtype))};
}

Address output_slice(const FrTensor& output, int64_t matrix, int64_t each) {
  return {address_of(output) + matrix * each * fr_dtype_size(output.dtype)};
}

// The first output is info, which has an element for each matrix.
MatrixBatch::MatrixBatch(const FrCall& call, int64_t row_count, int64_t column_count)
    : rows(static_cast<int>(row_count)),
      columns(static_cast<int>(column_count)),
      count(fr_tensor_count(call.outputs[0])),
      call_(call),
      view_(column_major(call, count, rows, columns)) {}

MatrixBatch::MatrixBatch(const FrCall& call, const FrTensor& x)
    : MatrixBatch(call, x.shape[x.rank - 2], x.shape[x.rank - 1]) {
  read(x);
}

Address MatrixBatch::operator[](int64_t matrix) const {
  return output_slice(view_.tensor(), matrix, int64_t{rows} * columns);
}

View MatrixBatch::corner(const FrTensor& like) const {
  View view = view_;
  view.shape.assign(like.shape, like.shape + like.rank);
  return view;
}

void MatrixBatch::read(const FrTensor& source) const {
  copy(call_, source, corner(source).tensor());
}

void MatrixBatch::write(const FrTensor& target) const {
  copy(call_, corner(target).tensor(), target);
}

gpu::BatchArguments MatrixBatch::arguments() const {
  return {view_.buffer, non_finite_, count, rows, columns};
}

void MatrixBatch::keep_triangle(Triangle triangle) const {
  const Kernel kernel{"linalg.h", str_cat("KeepTriangle<", type_name(as_bits(view_.dtype)), ", ",
                                          triangle == Triangle::kLower, ">")};
  launch(call_, kernel, Arguments().add(arguments()),
         ceil_div(count * rows * columns, gpu::kBlockSize));
}

void MatrixBatch::replace_non_finite(bool is_hermitian) {
  non_finite_ = scratch(call_, count * fr_dtype_size(FR_INT32));
  const Kernel kernel{
      "linalg.h", str_cat("ReplaceNonFinite<", type_name(view_.dtype), ", ", is_hermitian, ">")};
  launch(call_, kernel, Arguments().add(arguments()), count);
}

// Each flag is 0 or -1, which has every bit set.
void MatrixBatch::mark_not_finite(const FrTensor& info) const {
  FrTensor non_finite = info;
  non_finite.buffer = non_finite_;
  non_finite.offset = 0;
  apply(call_, "bitwise_or", info, std::array<const FrTensor*, 2>{&info, &non_finite});
}

}  // namespace ferrule::cuda
