/* Finds the groups. */
#include <string.h>

#include "qdq.h"

int64_t offset_of(const FrTensor* view, int64_t position) {
  int64_t elements = 0;
  for (int32_t axis = view->rank - 1; axis >= 0; position /= view->shape[axis--]) {
    elements += position % view->shape[axis] * view->strides[axis];
  }
  return view->offset + elements * fr_dtype_size(view->dtype);
}

/* The index of the node that writes the tensor's value, if it has this op. Otherwise -1. */
static int32_t writer_of(const FrGraph* graph, const FrTensor* tensor, const char* op) {
  for (int32_t index = 0; index < graph->node_count; ++index) {
    const FrNode* node = graph->nodes[index];
    if (node->outputs[0]->buffer == tensor->buffer) return strcmp(node->op, op) == 0 ? index : -1;
  }
  return -1;
}

/* Whether the view is all of its value, in order. */
static int is_whole(const FrGraph* graph, const FrTensor* view) {
  int64_t step = 1;
  for (int32_t axis = view->rank - 1; axis >= 0; step *= view->shape[axis--]) {
    if (view->shape[axis] > 1 && view->strides[axis] != step) return 0;
  }
  return step == fr_tensor_count(graph->values[view->buffer]->layout);
}

/* Whether the view is a constant input that varies along one axis at most: the one that has this
 * stride and length in the node's `result`. */
static int is_parameter(const FrGraph* graph, const FrTensor* view, const FrTensor* result,
                        int64_t stride, int64_t length) {
  for (int32_t axis = 0; axis < view->rank; ++axis) {
    if (view->shape[axis] == 1 || view->strides[axis] == 0) continue;
    if (result->strides[axis] != stride || view->shape[axis] != length) return 0;
  }
  return (int32_t)view->buffer < graph->input_count && graph->values[view->buffer]->is_constant;
}

static int has_parameters(const FrGraph* graph, const FrNode* node, int64_t stride,
                          int64_t length) {
  return is_parameter(graph, node->inputs[SCALE], node->outputs[0], stride, length) &&
         is_parameter(graph, node->inputs[ZERO_POINT], node->outputs[0], stride, length);
}

static int is_8_bit(const FrTensor* tensor) { return fr_dtype_size(tensor->dtype) == 1; }

static int is_activation(const FrGraph* graph, const FrNode* node) {
  return is_8_bit(node->inputs[ZERO_POINT]) && is_whole(graph, node->inputs[CODES]) &&
         has_parameters(graph, node, 0, 0);
}

/* Whether the node dequantizes constants with a scale for each index along an axis of the view. */
static int is_weight(const FrGraph* graph, const FrNode* node, const FrTensor* view, int32_t axis) {
  return graph->values[view->buffer]->is_constant &&
         fr_tensor_count(view) == fr_tensor_count(node->outputs[0]) &&
         has_parameters(graph, node, view->strides[axis], view->shape[axis]);
}

/* Fills `group` with the nodes that end in this quantize. Returns their number, or 0. */
static int32_t match(const FrGraph* graph, int32_t last, int32_t* group) {
  const FrNode* quantize = graph->nodes[last];
  if (strcmp(quantize->op, "quantize") != 0 || !is_activation(graph, quantize)) return 0;
  const int32_t conv = writer_of(graph, quantize->inputs[CODES], "conv");
  const int32_t at = conv >= 0 ? conv : writer_of(graph, quantize->inputs[CODES], "matmul");
  if (at < 0) return 0;
  const FrTensor* const* inputs = graph->nodes[at]->inputs;
  if (conv < 0 && (inputs[X]->rank != 2 || inputs[X]->shape[0] > MOST_ROWS)) return 0;

  int32_t count = conv >= 0 && inputs[BIAS] != NULL ? 3 : 2;
  for (int32_t input = 0; input < count; ++input) {
    group[input] = writer_of(graph, inputs[input], "dequantize");
    if (group[input] < 0) return 0;
  }
  const FrNode* w = graph->nodes[group[W]];
  if (group[X] == group[W] || !is_whole(graph, inputs[X]) ||
      !is_activation(graph, graph->nodes[group[X]]) || !is_8_bit(w->inputs[CODES]) ||
      !is_weight(graph, w, inputs[W], conv >= 0 ? 0 : 1) ||
      (count > BIAS && !is_weight(graph, graph->nodes[group[BIAS]], inputs[BIAS], 0))) {
    return 0;
  }
  group[count++] = at;
  group[count++] = last;
  return count;
}

FrCode select_groups(const FrGraph* graph, FrError* error) {
  for (int32_t last = 0; last < graph->node_count; ++last) {
    int32_t group[5];
    const int32_t count = match(graph, last, group);
    if (count == 0) continue;

    /* The unit's multiplier has no sign. */
    const FrTensor* scale = graph->nodes[last]->inputs[SCALE];
    const void* data = NULL;
    FrCode code = graph->read_constant(graph, (int32_t)scale->buffer, &data, error);
    if (code == FR_OK && *(const float*)((const char*)data + scale->offset) > 0) {
      code = graph->add_group(graph, group, count, error);
    }
    if (code != FR_OK) return code;
  }
  return FR_OK;
}
