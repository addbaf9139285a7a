// Operators that choose elements by a mask.
#include <ATen/ExpandUtils.h>
#include <ATen/MemoryOverlap.h>

#include "backend/allocator.h"
#include "backend/registration.h"
#include "launch/compaction.h"

namespace torch_vk::masked_ops {
namespace {

void check_mask(const char* name, const at::Tensor& mask) {
  TORCH_CHECK(mask.scalar_type() == c10::kBool, name,
              " only supports boolean masks, but got mask with dtype ", mask.scalar_type());
}

template <class Filler>
at::Tensor& masked_fill(at::Tensor& self, const at::Tensor& mask, const Filler& filler) {
  check_mask("masked_fill_", mask);
  at::assert_no_partial_overlap(self, mask);
  Map map("masked_fill", self);
  Value value;
  if constexpr (std::is_same_v<Filler, c10::Scalar>) {
    value = map.scalar(filler, self.scalar_type());
  } else {
    TORCH_CHECK(filler.dim() == 0,
                "masked_fill_ only supports a 0-dimensional value tensor, but got tensor with ", filler.dim(),
                " dimension(s).");
    value = map.input(filler, self.scalar_type());
  }
  const Value chosen = map.input(mask);
  const Array element = map.writes(self, {});
  map.run([&] { when(chosen, [&] { element.store({}, value); }); });
  return self;
}

at::Tensor masked_select(const at::Tensor& self, const at::Tensor& mask) {
  check_mask("masked_select", mask);
  const at::Tensor chosen = mask.expand(at::infer_size_dimvector(self.sizes(), mask.sizes()));
  const at::Tensor counts = count_up_to_each("masked_select", chosen);
  at::Tensor out = new_tensor(total_count(counts), self.scalar_type(), self.device());
  Compaction compaction("masked_select", chosen, counts);
  const Value x = compaction.input(bits(self));
  const Pointer packed = compaction.pointer(bits(out), true);
  compaction.run_chosen([&](Value rank) { packed.store(rank, x); });
  return out;
}

at::Tensor nonzero(const at::Tensor& self) {
  const at::Tensor counts = count_up_to_each("nonzero", self);
  const int64_t total = total_count(counts);
  at::Tensor out =
      new_tensor({total, self.dim()}, {1, total}, c10::kLong, self.device());  // the CPU's layout
  Compaction compaction("nonzero", self, counts);
  Values coordinates;
  for (int64_t dim = 0; dim < self.dim(); ++dim) coordinates.push_back(compaction.coordinate(dim));
  const Array found = compaction.writes(out);
  compaction.run_chosen([&](Value rank) {
    for (size_t dim = 0; dim < coordinates.size(); ++dim) found.store({rank, literal(dim)}, coordinates[dim]);
  });
  return out;
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  m.impl("masked_fill_.Scalar", masked_fill<c10::Scalar>);
  m.impl("masked_fill_.Tensor", masked_fill<at::Tensor>);
  unstructured(m, "masked_select", masked_select);
  unstructured(m, "nonzero", nonzero);
}

}  // namespace torch_vk::masked_ops
