// The cross product of 3-vectors.
#include "backend/operators/registration.h"
#include "engines/elementwise/map.h"

namespace torch_vk::cross_ops {
namespace {

void cross(const at::Tensor& self, const at::Tensor& other, int64_t dim, const at::Tensor& out) {
  check_dtype("linalg.cross", self.scalar_type(), kNumbers);
  TORCH_CHECK(self.dtype() == other.dtype(),
              "linalg.cross: expected both inputs to have the same dtype, but got ", self.scalar_type(),
              " and ", other.scalar_type());
  Map map("linalg.cross", out);
  const Array a = map.reads(self, dim);
  const Array b = map.reads(other, dim);
  const Value axis = map.coordinate(dim);
  const Output y = map.output(out);
  map.run([&] {
    const Value next = select(axis == 2, 0, axis + 1);
    const Value last = select(axis == 0, 2, axis - 1);
    y.store(a.load(next) * b.load(last) - a.load(last) * b.load(next));
  });
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  structured<at::meta::structured_linalg_cross>(m, "linalg_cross", cross);
}

}  // namespace torch_vk::cross_ops
