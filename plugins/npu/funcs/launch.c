#include "funcs/launch.h"

#include <stdlib.h>
#include <string.h>

#include "funcs/memory.h"

const FrRuntime* npu_runtime;

/* Returns 0 if the tensor is not wholly inside its buffer. */
static int make_view(const FrDevice* device, const FrTensor* tensor, View* view) {
  const int64_t size = fr_dtype_size(tensor->dtype);
  int64_t begin = tensor->offset;
  int64_t end = tensor->offset + size;
  view->dtype = tensor->dtype;
  view->rank = tensor->rank;
  for (int32_t axis = 0; axis < tensor->rank; ++axis) {
    view->shape[axis] = tensor->shape[axis];
    view->strides[axis] = tensor->strides[axis] * size;
    const int64_t extent = (view->shape[axis] - 1) * view->strides[axis];
    *(extent < 0 ? &begin : &end) += extent;
  }
  char* memory = npu_resolve(device, tensor->buffer, begin, end);
  if (memory != NULL) view->data = memory + tensor->offset;
  return memory != NULL;
}

static void run_job(Command* self) { ((Job*)self)->function((Job*)self); }

FrCode npu_launch(const FrCall* call, DeviceFunction function, RowFunction row, FrError* error) {
  const int view_count = 1 + call->input_count;
  Job* job = malloc(sizeof *job + (size_t)view_count * sizeof(View));
  if (job == NULL) return npu_no_host_memory(error);
  job->command.run = run_job;
  job->function = function;
  job->row = row;
  job->call_id = call->id;
  job->view_count = view_count;
  memcpy(job->attrs, call->attrs, sizeof job->attrs);
  for (int view = 0; view < view_count; ++view) {
    const FrTensor* tensor = view == 0 ? call->outputs[0] : call->inputs[view - 1];
    if (tensor == NULL) {
      job->views[view].data = NULL;
    } else if (!make_view(call->device, tensor, &job->views[view])) {
      free(job);
      return fr_fail(error, FR_INVALID_ARGUMENT, "a tensor leaves its buffer");
    }
  }
  npu_enqueue(call->stream, &job->command);
  return FR_OK;
}

static void run_rows(Job* job) { for_each_row(job->views, job->view_count, job->row, job); }

FrCode npu_launch_rows(const FrCall* call, RowFunction row, FrError* error) {
  return npu_launch(call, run_rows, row, error);
}
