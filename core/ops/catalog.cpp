#include "ops/catalog.h"

#include "ops/infer.h"

namespace ferrule::ops {

std::vector<Op> catalog() {
  std::vector<Op> all;
  for (const auto family : {creation_ops, elementwise_ops, reduction_ops, indexing_ops, matrix_ops,
                            fourier_ops, normalization_ops, window_ops}) {
    for (const Op& op : family()) all.push_back(op);
  }
  return all;
}

}  // namespace ferrule::ops
