// The running count of true elements gives the output's length, and each one's place in it.
#include <ferrule/kernels/nonzero_kernel.h>

#include "funcs/elementwise.h"
#include "funcs/scan.h"

using namespace ferrule::cuda;

namespace {

// Waits for the stream.
int64_t last_of(const FrCall& call, const FrTensor& counts) {
  int64_t last = 0;
  const CUdeviceptr address = address_of(counts) + (counts.shape[0] - 1) * sizeof last;
  check(cu().copy_to_host(&last, address, sizeof last, call.stream->handle));
  check(cu().stream_synchronize(call.stream->handle));
  return last;
}

const FrTensor& allocate_positions(const FrCall& call, int64_t count) {
  const FrTensor* out = nullptr;
  FrError error;
  error.struct_size = FR_ERROR_SIZE;
  const FrCode code = runtime->allocate_output(&call, 0, &count, &out, &error);
  if (code != FR_OK) throw Error(code, error.message);
  return *out;
}

}  // namespace

CUDA_KERNEL(nonzero) {
  const int64_t length = call.inputs[0]->shape[0];
  if (length == 0) {
    allocate_positions(call, 0);
    return;
  }
  const View memory(scratch(call, length * fr_dtype_size(FR_INT64)), FR_INT64, {length});
  const FrTensor counts = memory.tensor();
  apply(call, "cast", counts, std::span(call.inputs, 1));
  scan(call, "running_sum", counts, counts, 0);
  gpu::Compaction compaction{length, address_of(counts), 0};
  // Loaded while the scan runs.
  const ModulePtr module =
      module_for(*call.device, {"nonzero.h", "WritePositions"}, Arguments().add(compaction));
  const FrTensor& out = allocate_positions(call, last_of(call, counts));
  if (out.shape[0] == 0) return;
  compaction.out = address_of(out);
  launch(call, module, Arguments().add(compaction), ceil_div(length, gpu::kBlockSize));
}

FR_REGISTER_KERNELS(nonzero, registry) {
  static constexpr FrDType kBool[] = {FR_BOOL, 0};
  FR_ADD_KERNEL_IF(registry, nonzero, kBool, FR_STRIDED_INPUTS, needs<Nvrtc>);
}
