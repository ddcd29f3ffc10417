#include "funcs/scan.h"

#include "funcs/dtypes.h"
#include "funcs/launch.h"

namespace ferrule::cuda {

void scan(const FrCall& call, std::string_view reducer, const FrTensor& x, const FrTensor& out,
          int64_t axis) {
  const LoopNest starts({&out, &x}, ~(uint64_t{1} << axis));
  const int64_t length = x.shape[axis], rows = starts.count();
  const bool adjacent = std::abs(x.strides[axis]) <= std::abs(starts.operands[1].strides[0]);
  const gpu::GroupLayout groups = group_layout(rows, ceil_div(length, 2), adjacent);
  const int64_t tile = int64_t{gpu::kScanItems} << groups.lane_bits;
  const int64_t part_length =
      tile * ceil_div(ceil_div(length, tile), parts_to_fill(*call.device, groups));
  const int64_t parts = ceil_div(length, part_length);
  gpu::ScanShape shape{groups, length, x.strides[axis], out.strides[axis], part_length, parts,
                       0,      0};

  const IndexSpace space{&starts};
  const Kernel kernel{"scan.h", str_cat("Scan<", space.name(), ", reducer::", reducer, "<",
                                        type_name(x.dtype), ">>")};
  const auto run_pass = [&](bool writes_totals) {
    shape.writes_totals = writes_totals;
    launch(call, kernel, Arguments().add(space, starts).add(shape), block_count(groups), parts);
  };
  if (parts > 1) {
    shape.totals = scratch(call, rows * parts * gpu::kMaxTotalSize);
    run_pass(true);
  }
  run_pass(false);
}

}  // namespace ferrule::cuda
