// A layer that keeps its images row-major.
#include "funcs/nn/nchw_convolution.h"
#include "engine/convolution.h"
#include "funcs/base/dtypes.h"

namespace ferrule::cpu::engine {

void lower_nchw(Builder& builder, const ConvLayer& layer, const FrTensor& w) {
  Reals::dispatch(w.dtype, [&]<class T>() {
    builder.add([layer, weights = builder.read(&w, MemoryFormat::kContiguous),
                 run = prepare_nchw<T>(layer.conv, layer.activation)](const Frame& frame) {
      run({.x = frame.data<T>(layer.x),
           .w = frame.data<T>(weights),
           .bias = frame.data<T>(layer.bias),
           .residual = frame.data<T>(layer.residual),
           .out = frame.data<T>(layer.out)});
    });
  });
}

}  // namespace ferrule::cpu::engine
