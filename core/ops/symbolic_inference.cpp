#include "ops/all_rows.h"
#include "ops/op_table.h"
#include "runtime/symbolic/sym_tensor.h"

namespace ferrule::ops {

std::vector<BasicInferFn<SymTensor>> symbolic_inference() {
  std::vector<BasicInferFn<SymTensor>> functions;
  for (const Row<SymTensor>& row : all_rows<SymTensor>()) functions.push_back(row.infer);
  return functions;
}

}  // namespace ferrule::ops
