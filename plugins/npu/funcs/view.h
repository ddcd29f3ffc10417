/* Tensors as the device sees them, and the strided loop that the kernels share. */
#ifndef NPU_VIEW_H
#define NPU_VIEW_H

#include <ferrule/extension.h>

#define MAX_VIEWS 4

typedef struct View {
  char* data;
  FrDType dtype;
  int32_t rank;
  int64_t shape[FR_MAX_RANK];
  int64_t strides[FR_MAX_RANK]; /* In bytes. */
} View;

/* A run of elements along one axis, in several views at once. */
typedef struct Row {
  int64_t length;
  char* data[MAX_VIEWS];
  int64_t stride[MAX_VIEWS];
} Row;

/* The address of element i of the row in one of the views, and the element itself. */
#define ADDRESS(row, view, i) ((row)->data[view] + (i) * (row)->stride[view])
#define AT(type, row, view, i) (*(type*)ADDRESS(row, view, i))

typedef void (*RowFunction)(const Row* row, void* state);

/* Visits every position of the first view's shape, in row-major order and in all the views. */
void for_each_row(const View* views, int count, RowFunction visit, void* state);

#endif
