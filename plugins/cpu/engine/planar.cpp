// A layer that keeps its images row-major.
#include "engine/convolution.h"
#include "funcs/dtypes.h"
#include "funcs/planar_convolution.h"

namespace ferrule::cpu::engine {

void lower_planar(Builder& builder, const Layer& layer, const FrTensor& w) {
  Reals::dispatch(w.dtype, [&]<class T>() {
    builder.add([layer, weights = builder.read(&w, Order::kRowMajor),
                 run = plan_planar<T>(layer.conv, layer.activation)](const Frame& frame) {
      run({.x = frame.data<T>(layer.x),
           .w = frame.data<T>(weights),
           .bias = frame.data<T>(layer.bias),
           .residual = frame.data<T>(layer.residual),
           .out = frame.data<T>(layer.out)});
    });
  });
}

}  // namespace ferrule::cpu::engine
