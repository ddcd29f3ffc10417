/* The engine, which FrPlugin.get_extension offers. */
#ifndef NPU_ENGINE_H
#define NPU_ENGINE_H

#include <ferrule/engine.h>

extern const FrEngine npu_engine;

#endif
