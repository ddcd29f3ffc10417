#include "ops/op_table.h"

#include "ops/all_rows.h"
#include "runtime/tensor/op_call.h"

namespace ferrule::ops {

std::vector<Op> op_table() {
  std::vector<Op> table;
  for (const Row<Tensor>& row : all_rows<Tensor>()) {
    table.push_back(row.schema(table.size()));
    table.back().infer = row.infer;
  }
  return table;
}

}  // namespace ferrule::ops
