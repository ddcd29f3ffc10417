// For each family of ops: which nodes the engine claims, and their lowering to steps.
#pragma once

#include <ferrule/engine.h>

#include "engine/builder.h"
#include "engine/schedule.h"

namespace ferrule::cpu::engine {

void lower_elementwise(Builder& builder, const FusionGroup& group);

bool claims_matmul(const FrGraph& graph, const FrNode& node);
void lower_matmul(Builder& builder, const FrNode& node);

bool claims_convolution(const FrGraph& graph, const FrNode& node);
void lower_convolution(Builder& builder, const FrNode& node);

void lower_pooling(Builder& builder, const FrNode& node);

}  // namespace ferrule::cpu::engine
