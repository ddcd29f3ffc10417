#include <ferrule/kernels/gather_kernel.h>
#include <string.h>

#include "funcs/dtypes.h"
#include "funcs/indexing.h"

enum { OUT, X, INDEX };

static void load(char* indexed, char* value, size_t size) { memcpy(value, indexed, size); }

static void gather(Job* job) {
  FrGatherAttrs attrs;
  memcpy(&attrs, job->attrs, sizeof attrs);
  for_each_index(job, attrs.axis, &job->views[X], &job->views[INDEX], &job->views[OUT], load);
}

FrCode fr_gather_kernel(const FrCall* call, FrError* error) {
  return npu_launch(call, gather, NULL, error);
}

FR_REGISTER_KERNELS(gather, registry) {
  FR_ADD_KERNEL(registry, gather, ALL_DTYPES, FR_STRIDED_INPUTS | FR_STRIDED_OUTPUTS);
}
