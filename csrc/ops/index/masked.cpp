// Operators that choose elements by a mask.
#include <ATen/ExpandUtils.h>
#include <ATen/MemoryOverlap.h>

#include "backend/operators/registration.h"
#include "backend/runtime/allocator.h"
#include "engines/ordering/compaction.h"
#include "ops/index/indexing.h"

namespace torch_vk::masked_ops {
namespace {

void check_mask(const char* name, const at::Tensor& mask) {
  TORCH_CHECK(mask.scalar_type() == c10::kBool, name,
              " only supports boolean masks, but got mask with dtype ", mask.scalar_type());
}

template <class Filler>
at::Tensor& masked_fill(at::Tensor& self, const at::Tensor& mask, const Filler& filler) {
  check_mask("masked_fill_", mask);
  warn_if_expanded("masked_fill_", self);
  at::assert_no_partial_overlap(self, mask);
  Map map("masked_fill", self);
  const Value value = filler_of(map, filler, self);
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

at::Tensor& masked_scatter(at::Tensor& self, const at::Tensor& mask, const at::Tensor& source) {
  check_mask("masked_scatter_", mask);
  at::assert_no_internal_overlap(self);
  TORCH_CHECK(self.dtype() == source.dtype(),
              "masked_scatter: expected self and source to have same dtypes but got ", self.scalar_type(),
              " and ", source.scalar_type());
  const at::Tensor chosen = mask.expand(self.sizes());
  Compaction compaction("masked_scatter", chosen, count_up_to_each("masked_scatter", chosen));
  const Array packed =
      compaction.reads(bits((source.is_alias_of(self) ? source.clone() : source).reshape(-1)));
  const Array element = compaction.writes(bits(self), {});
  compaction.run_chosen([&](Value rank) {
    fault_unless(rank < packed.size(0), "Number of elements of source < number of ones in mask");
    when(rank < packed.size(0), [&] { element.store({}, packed.load(rank)); });
  });
  return self;
}

// Writes the coordinates of as many non-zero elements as `out` has rows.
void list_nonzero(const at::Tensor& self, const at::Tensor& counts, const at::Tensor& out) {
  Compaction compaction("nonzero", self, counts);
  Values coordinates;
  for (int64_t dim = 0; dim < self.dim(); ++dim) coordinates.push_back(compaction.coordinate(dim));
  const Array found = compaction.writes(out);
  compaction.run_chosen([&](Value rank) {
    when(rank < found.size(0), [&] {
      for (size_t dim = 0; dim < coordinates.size(); ++dim)
        found.store({rank, literal(dim)}, coordinates[dim]);
    });
  });
}

at::Tensor nonzero(const at::Tensor& self) {
  const at::Tensor counts = count_up_to_each("nonzero", self);
  const int64_t total = total_count(counts);
  at::Tensor out =
      new_tensor({total, self.dim()}, {1, total}, c10::kLong, self.device());  // the CPU's layout
  list_nonzero(self, counts, out);
  return out;
}

at::Tensor nonzero_static(const at::Tensor& self, int64_t size, int64_t filler) {
  TORCH_CHECK(size >= 0, "nonzero_static: 'size' must be an non-negative integer");
  at::Tensor out = at::full({size, self.dim()}, filler, self.options().dtype(c10::kLong));
  list_nonzero(self, count_up_to_each("nonzero_static", self), out);
  return out;
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  m.impl("masked_fill_.Scalar", masked_fill<c10::Scalar>);
  m.impl("masked_fill_.Tensor", masked_fill<at::Tensor>);
  unstructured(m, "masked_select", masked_select);
  m.impl("masked_scatter_", masked_scatter);
  unstructured(m, "nonzero", nonzero);
  unstructured(m, "nonzero_static", nonzero_static);
}

}  // namespace torch_vk::masked_ops
