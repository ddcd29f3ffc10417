#include "funcs/view.h"

static void walk(const View* views, int count, int32_t axis, int32_t row_axis, Row row,
                 RowFunction visit, void* state) {
  if (axis >= row_axis) {
    visit(&row, state);
    return;
  }
  for (int64_t position = 0; position < views[0].shape[axis]; ++position) {
    Row inner = row;
    for (int view = 0; view < count; ++view)
      inner.data[view] += position * views[view].strides[axis];
    walk(views, count, axis + 1, row_axis, inner, visit, state);
  }
}

void for_each_row(const View* views, int count, RowFunction visit, void* state) {
  /* Rows run along the last axis that has more than one element, if there is any. */
  int32_t row_axis = views[0].rank - 1;
  while (row_axis >= 0 && views[0].shape[row_axis] == 1) --row_axis;

  Row row = {.length = row_axis >= 0 ? views[0].shape[row_axis] : 1};
  for (int view = 0; view < count; ++view) {
    row.data[view] = views[view].data;
    row.stride[view] = row_axis >= 0 ? views[view].strides[row_axis] : 0;
  }
  walk(views, count, 0, row_axis, row, visit, state);
}
