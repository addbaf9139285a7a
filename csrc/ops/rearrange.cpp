// Operators that move elements to places that follow from the shapes.
#include <ATen/WrapDimUtilsMulti.h>

#include "backend/registration.h"
#include "launch/map.h"

namespace torch_vk::rearrange_ops {
namespace {

namespace meta = at::meta;

void cat(const at::ITensorListRef& tensors, int64_t dim, const at::Tensor& out) {
  if (out.numel() == 0) return;
  int64_t start = 0;
  for (const at::Tensor& part : tensors) {
    if (part.numel() == 0) continue;
    out.narrow(dim, start, part.size(dim)).copy_(part);
    start += part.size(dim);
  }
}

at::Tensor flip(const at::Tensor& self, c10::IntArrayRef dims) {
  const DimSet flipped = at::dim_list_to_bitset(dims, self.dim());
  c10::DimVector strides(self.strides());
  int64_t last = 0;
  for (int64_t dim = 0; dim < self.dim(); ++dim) {
    if (flipped[dim]) last += (self.size(dim) - 1) * std::exchange(strides[dim], -strides[dim]);
  }
  at::Tensor out = at::empty_like(self);
  Map map("flip", out);
  const Pointer source = map.pointer(bits(self), false);
  const Value start = map.index(last);
  const Value offset = map.offset(strides);
  const Output y = map.output(bits(out));
  map.run([&] { y.store(source.load(start + offset)); });
  return out;
}

template <bool kUpper>
void triangle(const at::Tensor& self, int64_t diagonal, const at::Tensor& out) {
  Map map(kUpper ? "triu" : "tril", out);
  const Value x = map.input(bits(self));
  const Value row = map.coordinate(-2);
  const Value column = map.coordinate(-1);
  const Value edge = map.index(diagonal);
  const Output y = map.output(bits(out));
  map.run([&] { y.store(select(kUpper ? column - row >= edge : column - row <= edge, x, 0)); });
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  structured<meta::structured_cat>(m, "cat", cat);
  m.impl("flip", flip);
  structured<meta::structured_tril>(m, "tril", triangle<false>);
  structured<meta::structured_triu>(m, "triu", triangle<true>);
}

}  // namespace torch_vk::rearrange_ops
