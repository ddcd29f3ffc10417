/* The engine extension: run whole subgraphs instead of single ops.
 *
 * A plugin offers it by returning an FrEngine table from FrPlugin.get_extension. When a function or
 * a model is compiled, the runtime asks which nodes the engine claims, merges adjacent ones
 * greedily into subgraphs that make no cycle, and has the engine compile each into a program. All
 * other nodes go to kernels, as do those of a subgraph that fails to compile, with a warning.
 * An engine that takes a node only among certain others, such as a convolution between `dequantize`
 * and `quantize`, chooses such groups first, in `select`.
 *
 * Shapes are fixed: other shapes make another program. Inside a program the engine may keep values
 * in any layout, or not store them at all. Its inputs and outputs are always laid out as described.
 */
#ifndef FERRULE_ENGINE_H
#define FERRULE_ENGINE_H

#include <ferrule/extension.h>

#define FR_ENGINE_EXTENSION "ferrule.engine"
#define FR_ENGINE_VERSION 1

#ifdef __cplusplus
extern "C" {
#endif

/* A row-major array without gaps, which is written once: by one node, or before the graph runs. */
typedef struct FrValue {
  uint32_t struct_size;
  const FrTensor* layout; /* Its dtype, shape and strides. */
  /* Nonzero for an input that holds the same data in every run. In `select`, also for the result
   * of a node that reads only such values. */
  int32_t is_constant;
} FrValue;
#define FR_VALUE_SIZE FR_SIZE_THROUGH(FrValue, is_constant)

/* One op, with the meaning that its header in kernels/ gives it. No tensor is empty.
 *
 * In the tensors of a graph, `buffer` is an index into FrGraph.values, and `offset` counts from the
 * start of that value. An output is the whole of its value. An input is any strided view of one, so
 * reshapes, transposes, slices and broadcasts are not nodes. Its dtype is that of its value, except
 * where complex numbers are viewed as their parts, or parts as complex numbers. */
typedef struct FrNode {
  uint32_t struct_size;
  int32_t input_count;
  int32_t output_count;
  const char* op;
  const FrTensor* const* inputs; /* Null for an optional input that is absent. */
  const FrTensor* const* outputs;
  const void* attrs; /* As in FrCall. */

  /* Since ABI 1.1. In `compile`, the first node of a group from `select` has the number of nodes in
   * that group, which follow each other in the order that was given. All others have 0. */
  int32_t group_size;
} FrNode;
#define FR_NODE_SIZE FR_SIZE_THROUGH(FrNode, group_size)

/* Valid until the call that it is passed to returns. */
typedef struct FrGraph {
  uint32_t struct_size;
  int32_t node_count;
  int32_t value_count;
  int32_t input_count;  /* The first values are the inputs, constants included. */
  int32_t output_count; /* Next come the outputs, which nodes may read too, then inner values. */
  FrDevice* device;
  const FrNode* const* nodes; /* Each comes after those that write its inputs. */
  const FrValue* const* values;
  void* context; /* The runtime's. */

  /* -- For FrEngine.compile, on its thread. If one fails, return its code. -- */

  /* Points `*data` at the first byte of a constant value, in host memory, until compile returns.
   * `select` may call it too, for a constant input of at most 65,536 elements, such as a scale. */
  FrCode (*read_constant)(const struct FrGraph* graph, int32_t value, const void** data,
                          FrError* error);

  /* Device memory for a view of a constant in a form of the engine's own, such as packed weights,
   * which the program holds until it is destroyed. All programs that ask for the same view, size
   * and `format`, which is any name, share one buffer. If `*is_new` is nonzero, no queued work uses
   * it: fill it, and finish before compile returns. Never write to it again. */
  FrCode (*hold_packed)(const struct FrGraph* graph, const FrTensor* constant, const char* format,
                        int64_t size, FrBuffer* buffer, int32_t* is_new, FrError* error);

  /* -- Since ABI 1.1. -- */

  /* In `compile`, the bytes of all the constants of the traced graph that this one is cut from, by
   * which an engine can judge whether packed copies are affordable. That is a whole function or
   * model, or one segment of a model that splits at control flow or at a size that depends on data.
   * Elsewhere it is 0. */
  int64_t constant_bytes;

  /* For FrEngine.select alone, on its thread. Takes `count` nodes, by their indices in `nodes`, as
   * one group. Each must come after those of the group that write its inputs, and each but the last
   * must be read by a later one. Groups may share nodes, but no two may end with the same one.
   *
   * Only the last node's outputs leave the group. The group gets its own copy of each other node,
   * whose original stays for any other reader. So the engine need never compute an inner value. */
  FrCode (*add_group)(const struct FrGraph* graph, const int32_t* nodes, int32_t count,
                      FrError* error);
} FrGraph;
#define FR_GRAPH_SIZE FR_SIZE_THROUGH(FrGraph, add_group)

/* A compiled subgraph. The plugin defines it. */
typedef struct FrProgram FrProgram;

/* Every field but `claims` and `select` is required. The table lives as long as the process. */
typedef struct FrEngine {
  uint32_t struct_size;
  const char* name; /* One word, shown in plans and profiles. */

  /* Called once, after FrPlugin.register_kernels. Declare with FR_ADD_ENGINE_OP each op that the
   * engine may take. It is offered no other op or dtype, and no node that sets an attribute newer
   * than its header. */
  void (*register_ops)(FrRegistry* registry);

  /* Nonzero if the engine takes the one node of this graph, always the same for the same graph. The
   * runtime also asks about fused nodes that it could make. Null takes all that was declared, or
   * nothing if there is a `select`. */
  int32_t (*claims)(const FrGraph* graph);

  /* Every node is one that the engine has claimed or selected. For one plugin, these calls never
   * overlap each other, though they may overlap any other call. The program is the runtime's until
   * destroy. */
  FrCode (*compile)(const FrGraph* graph, FrProgram** program, FrError* error);

  /* Runs the program, or queues it on call->stream, under all the rules for a kernel. The call's
   * inputs and outputs are the graph's, in order, laid out as their values are; no output overlaps
   * anything. FrRuntime.allocate_scratch gives room for inner values. The calls for one program
   * never overlap, but its earlier runs may still be queued. */
  FrCode (*run)(FrProgram* program, const FrCall* call, FrError* error);

  /* Called once all its runs are done, unless the device is lost or closed first. */
  void (*destroy)(FrDevice* device, FrProgram* program);

  /* Since ABI 1.1. Chooses groups with graph->add_group, always the same for the same graph.
   *
   * The graph has every node of a traced graph that the engine has declared, and need not be
   * connected. Nothing in it is fused, decomposed or folded yet, and nothing in a group ever will
   * be: weights that pass through `dequantize` reach `compile` as integers. A group that reads only
   * constants is ignored. The other nodes are then optimized, and offered to `claims`. Adjacent
   * groups and claimed nodes merge into subgraphs, and no group is ever cut.
   *
   * If this or add_group fails, the user gets a warning and no group is taken. */
  FrCode (*select)(const FrGraph* graph, FrError* error);

  uint32_t flags; /* Since ABI 1.1. */
} FrEngine;
#define FR_ENGINE_SIZE FR_SIZE_THROUGH(FrEngine, flags)

/* `claims` may be asked about a float32 matmul or convolution, fused or not, whose second input is
 * a float16 or bfloat16 constant. It stands for its float32 values, and no wider copy is made. */
#define FR_ENGINE_HALF_WEIGHTS 0x1U

/* `dtypes` is as in FrKernel. */
#define FR_ADD_ENGINE_OP(registry, op, dtypes) \
  fr_registry_add(registry, #op, FR_ATTRS_SIZE_OF_##op, dtypes, 0, NULL, NULL)

#ifdef __cplusplus
}
#endif

#endif /* FERRULE_ENGINE_H */
