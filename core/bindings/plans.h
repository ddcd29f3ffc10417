// What the bindings of plans and of graphs share.
#pragma once

#include "bindings/python.h"
#include "runtime/plan/plan.h"

namespace ferrule::python {

// Python holds this handle and not the plan, whose last owner may not hold the GIL.
struct PlanHandle {
  std::shared_ptr<const Plan> plan;
};

// Each item is an Array or None.
Operands operands_of(nb::handle arrays);

}  // namespace ferrule::python
