// Reading a tensor at indices.
#include "backend/operators/registration.h"
#include "backend/runtime/allocator.h"
#include "engines/elementwise/map.h"
#include "engines/ordering/scatter.h"
#include "ops/index/indexing.h"

namespace torch_vk::gather_ops {
namespace {

// `source` has the sizes of `out` outside `dim`, and `index` broadcasts to `out`.
void gather_along(const char* name, const at::Tensor& source, int64_t dim, const at::Tensor& index,
                  const at::Tensor& out, Negatives negatives = Negatives::kRefuse) {
  Map map(name, out);
  const Array line = map.reads(bits(source), dim);
  const Value place = map.input(index);
  const Output y = map.output(bits(out));
  map.specialize(negatives);
  map.run([&] { y.store(line.load(check_index(place, line.size(0), negatives).index)); });
}

void gather(const at::Tensor& self, int64_t dim, const at::Tensor& index, bool /*sparse_grad*/,
            const at::Tensor& out) {
  if (out.numel() == 0) return;
  dim = c10::maybe_wrap_dim(dim, self.dim());
  const at::Tensor places = at::atleast_1d(index);
  gather_along("gather", cropped(self, places.sizes(), dim), dim, places, at::atleast_1d(out));
}

at::Tensor index_select(const at::Tensor& self, int64_t dim, const at::Tensor& index) {
  dim = c10::maybe_wrap_dim(dim, self.dim());
  TORCH_CHECK_INDEX(index.dim() <= 1, "index_select(): Index is supposed to be a vector");
  check_index_dtype("index_select", index);
  TORCH_CHECK_INDEX(self.dim() > 0 || index.numel() == 1,
                    "index_select(): Index to scalar can have only 1 value, got ", index.numel(),
                    " value(s)");
  TORCH_CHECK(self.dim() == 0 || self.size(dim) > 0 || index.numel() == 0,
              "index_select(): self indexing axis dim should be positive");
  return select_slices("index_select", self, dim, index);
}

at::Tensor take(const at::Tensor& self, const at::Tensor& index) {
  TORCH_CHECK(index.scalar_type() == c10::kLong, "take(): Expected a long tensor for index, but got ",
              index.scalar_type());
  TORCH_CHECK_INDEX(self.numel() > 0 || index.numel() == 0, "take(): tried to take from an empty tensor");
  return select_slices("take", self.reshape(-1), 0, index.reshape(-1), Negatives::kWrap).view(index.sizes());
}

// The iterator holds the source with the indexed dims taken out, and then the indices.
void advanced_index(at::TensorIteratorBase& iter,
                    const at::meta::structured_index_Tensor::meta_return_ty& indexed) {
  const at::Tensor& rest = iter.input(0);
  c10::DimVector sizes(rest.sizes());
  c10::DimVector strides(rest.strides());
  Map map("index", iter.output_base());
  const Value start = map.offset(strides);
  c10::SmallVector<std::array<Value, 3>, 4> dims;
  for (size_t i = 0; i < indexed.sizes.size(); ++i) {
    sizes.push_back(indexed.sizes[i]);
    strides.push_back(indexed.strides[i] / rest.element_size());
    dims.push_back({map.input(*apart_from(iter.output_base(), iter.input(static_cast<int>(i) + 1))),
                    map.index(sizes.back()), map.index(strides.back())});
  }
  const Pointer source = map.pointer(bits(rest).restrided(sizes, strides), false);
  const at::Tensor& out = iter.output();
  const bool races = out.is_alias_of(rest) && overlaps(out, rest.as_strided(sizes, strides));
  const at::Tensor target = races ? at::empty_like(out) : out;
  const Output y = map.output(bits(target));
  map.run([&] {
    Value offset = start;
    for (const auto& [place, size, stride] : dims)
      offset = offset + check_index(place, size, Negatives::kWrap).index * stride;
    y.store(source.load(offset));
  });
  if (races) out.copy_(target);
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  structured<at::meta::structured_gather>(m, "gather", gather);
  structured<at::meta::structured_index_Tensor>(m, "index.Tensor", advanced_index);
  unstructured(m, "index_select", index_select);
  unstructured(m, "take", take);
}

}  // namespace torch_vk::gather_ops

at::Tensor torch_vk::select_slices(const char* name, const at::Tensor& self, int64_t dim,
                                   const at::Tensor& index, Negatives negatives) {
  c10::DimVector sizes(self.sizes());
  if (self.dim() > 0) sizes[dim] = index.numel();
  at::Tensor out = new_tensor(sizes, self.scalar_type(), self.device());
  if (out.numel() == 0) checked_places(name, index, self.size(dim), negatives);
  gather_ops::gather_along(name, self, dim, along_dim(index, dim, self.dim()), out, negatives);
  return out;
}
