// Operators that move elements to places that follow from the shapes.
#include <ATen/WrapDimUtilsMulti.h>

#include "backend/operators/registration.h"
#include "backend/runtime/allocator.h"
#include "engines/elementwise/map.h"

namespace torch_vk::rearrange_ops {
namespace {

namespace meta = at::meta;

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

at::Tensor roll(const at::Tensor& self, c10::IntArrayRef shifts, c10::IntArrayRef dims) {
  TORCH_CHECK(!shifts.empty(), "roll: `shifts` required");
  if (dims.empty() && shifts.size() == 1) return self.reshape(-1).roll(shifts, 0).view(self.sizes());
  TORCH_CHECK(shifts.size() == dims.size(), "roll: shifts and dimensions must align. shifts: ", shifts.size(),
              ", dims:", dims.size());
  at::Tensor out = new_tensor(self.sizes(), self.scalar_type(), self.device(), self.suggest_memory_format());
  if (out.numel() == 0) return out;
  std::map<int64_t, int64_t> net_shifts;
  for (size_t i = 0; i < dims.size(); ++i) {
    const int64_t size = self.size(dims[i]);
    int64_t& shift = net_shifts[c10::maybe_wrap_dim(dims[i], self.dim())];
    shift = (shift + shifts[i] % size + size) % size;
  }
  Map map("roll", out);
  c10::DimVector rolled;
  Values coordinates;
  Values shifted_by;
  for (const auto& [dim, shift] : net_shifts) {
    rolled.push_back(dim);
    coordinates.push_back(map.coordinate(dim));
    shifted_by.push_back(map.index(shift));
  }
  const Array source = map.reads(bits(self), rolled);
  const Output y = map.output(bits(out));
  map.run([&] {
    Values from;
    for (size_t i = 0; i < coordinates.size(); ++i) {
      const Value place = coordinates[i] - shifted_by[i];
      from.push_back(select(place < 0, place + source.size(i), place));
    }
    y.store(source.load(from));
  });
  return out;
}

template <bool kUpper>
void triangle(const at::Tensor& self, int64_t diagonal, const at::Tensor& out) {
  if (out.numel() == 0) return;
  Map map(kUpper ? "triu" : "tril", out);
  const Value x = map.input(bits(self));
  const Value row = map.coordinate(-2);
  const Value column = map.coordinate(-1);
  const Value edge = map.index(std::clamp(diagonal, -out.size(-2), out.size(-1)));
  const Output y = map.output(bits(out));
  map.run([&] { y.store(select(kUpper ? column - row >= edge : column - row <= edge, x, 0)); });
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  m.impl("flip", flip);
  out_by_copy(m, "narrow_copy");
  // These write their outputs in turn, so one that overlaps the input would spoil the next.
  shared_kernels(m, {"split_copy.Tensor_out", "split_with_sizes_copy.out", "unbind_copy.int_out"});
  m.impl("roll", roll);
  structured<meta::structured_tril>(m, "tril", triangle<false>);
  structured<meta::structured_triu>(m, "triu", triangle<true>);
}

}  // namespace torch_vk::rearrange_ops
