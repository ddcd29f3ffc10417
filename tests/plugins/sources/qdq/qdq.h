/* The NPU simulator, with an engine that computes in integers alone. It selects the QDQ groups
 *
 *   quantize(conv or matmul(dequantize(x), dequantize(w), dequantize(bias) optional))
 *
 * and runs each on the simulator's int8 unit. It claims no single node, so a float layer stays with
 * the kernels. $SEEDED_FAULT may name a fault. */
#ifndef QDQ_H
#define QDQ_H

#include <ferrule/engine.h>

/* It takes no matmul with more rows, so its choice depends on the shapes. */
#define MOST_ROWS 64

/* The inputs of quantize and dequantize, and those of conv and matmul. */
enum { CODES, SCALE, ZERO_POINT };
enum { X, W, BIAS };

int seeded(const char* fault);

FrCode select_groups(const FrGraph* graph, FrError* error);

/* The byte offset in its value of a view's element, by its row-major position. */
int64_t offset_of(const FrTensor* view, int64_t position);

extern const FrEngine qdq_engine;

#endif
