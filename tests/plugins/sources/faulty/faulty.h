/* A small plugin that is correct, but for the one fault that $SEEDED_FAULT names. */
#ifndef FAULTY_H
#define FAULTY_H

#include <ferrule/engine.h>
#include <ferrule/streams.h>

int seeded(const char* fault);

/* Each does what it says, and does not return. */
void crash(void);
void hang(void);

void sleep_ms(long milliseconds);

/* Allocates a little host memory, and loses it. */
void leak(void);

char* address_of(FrBuffer buffer);
FrBuffer buffer_at(const char* address);

/* The element at a row-major position. */
float* element(const FrTensor* tensor, int64_t position);

void register_faulty_kernels(FrRegistry* registry);
void register_faulty_composites(FrRegistry* registry);
void register_faulty_quantized_ops(FrRegistry* registry);

extern const FrEngine faulty_engine;

#endif
