#include "funcs/loops/widen.h"

namespace ferrule::cpu {

template <Half H>
void widen_matrix(const Matrix<float>& to, const Matrix<const H>& from) {
  with_vector_width([to, from]<int Bytes>() {
    constexpr int64_t kLanes = sizeof(Vector<float, Bytes>) / sizeof(float);
    const int64_t whole = from.column_stride == 1 ? from.columns / kLanes * kLanes : 0;
    for (int64_t i = 0; i < from.rows; ++i) {
      float* out = &to(i, 0);
      const H* row = &from(i, 0);
      for (int64_t j = 0; j < whole; j += kLanes) load_widened<Bytes>(out + j, row + j);
      for (int64_t j = whole; j < from.columns; ++j) out[j] = from(i, j).to_float();
    }
  });
}

template void widen_matrix(const Matrix<float>&, const Matrix<const Float16>&);
template void widen_matrix(const Matrix<float>&, const Matrix<const BFloat16>&);

}  // namespace ferrule::cpu
