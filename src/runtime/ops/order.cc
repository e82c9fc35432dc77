#include "runtime/ops/order.h"

namespace kiln::runtime {

void load_order_keys(const Tensor& x, int64_t first, int64_t stride, int64_t count, uint64_t* keys) {
  const auto load = [&]<typename T>() {
    const T* elements = x.as<T>() + first;
    for (int64_t i = 0; i < count; ++i) keys[i] = order_key(elements[i * stride]);
  };
  const DLDataType type = to_dlpack(x.dtype);
  const auto load_integers = [&]<typename Signed>() {
    return type.code == kDLInt ? load.operator()<Signed>() : load.operator()<std::make_unsigned_t<Signed>>();
  };
  if (type.code == kDLFloat) return type.bits == 32 ? load.operator()<float>() : load.operator()<double>();
  switch (element_bytes(type)) {
    case 1:
      return load_integers.operator()<int8_t>();
    case 2:
      return load_integers.operator()<int16_t>();
    case 4:
      return load_integers.operator()<int32_t>();
    default:
      return load_integers.operator()<int64_t>();
  }
}

}  // namespace kiln::runtime
