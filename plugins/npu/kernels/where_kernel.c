#include <ferrule/kernels/where_kernel.h>
#include <string.h>

#include "funcs/dtypes.h"
#include "funcs/launch.h"

enum { OUT, CONDITION, IF_TRUE, IF_FALSE };

static void where_row(const Row* row, void* job) {
  const size_t size = (size_t)fr_dtype_size(((Job*)job)->views[OUT].dtype);
  for (int64_t i = 0; i < row->length; ++i) {
    const int chosen = AT(b8, row, CONDITION, i) ? IF_TRUE : IF_FALSE;
    memmove(ADDRESS(row, OUT, i), ADDRESS(row, chosen, i), size);
  }
}

FrCode fr_where_kernel(const FrCall* call, FrError* error) {
  return npu_launch_rows(call, where_row, error);
}

FR_REGISTER_KERNELS(where, registry) { FR_ADD_KERNEL(registry, where, ALL_DTYPES, FR_ANY_LAYOUT); }
