// A tensor whose layout may be symbolic: the tensor type of tracing.
#pragma once

#include <map>
#include <memory>
#include <string>

#include "runtime/symbolic/sym_int.h"
#include "runtime/tensor/op_call.h"

namespace ferrule {

// A placeholder of a symbolic size, or the storage of an actual array. `->` reaches the example.
struct SymStorage {
  Storage* operator->() const { return example.get(); }

  std::shared_ptr<Storage> example;
  SymInt size;
  std::shared_ptr<const Tensor> base;  // The actual array, inside which all its views stay.
};

struct SymTensor : BasicLayout<SymInt> {
  using BasicLayout::BasicLayout;
  explicit SymTensor(const Tensor& tensor);

  Device& device() const { return storage->device; }

  // Simplifies its sizes, and returns whether any is still symbolic.
  bool simplify();

  // With no guard, so no result may depend on its layout.
  Tensor example() const;

  // Guards that the layout is the example's.
  void specialize() const;

  SymStorage storage;
};

using SymTensors = SmallVector<SymTensor, 1>;
using SymOpCall = BasicOpCall<SymTensor>;

DType default_float_for(const SymOpCall& call);

SymTensor make_placeholder(const SymDims& shape, DType dtype, Device& device);

// The view of an argument that stands for it in later calls too. `symbols` has each axis that may
// change, with its symbol's name or "". Its lengths and strides become inputs of the environment.
SymTensor add_argument(const std::shared_ptr<ShapeEnv>& env, const std::string& name,
                       const Tensor& argument, const std::map<size_t, std::string>& symbols);

// The inputs that add_argument has added, for another call's argument.
void append_inputs(const Tensor& argument, std::vector<int64_t>& inputs);

}  // namespace ferrule
