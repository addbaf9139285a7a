// Writing a tensor by advanced indexing. The indices become offsets, which makes it a scatter along one dim.
#include <ATen/MemoryOverlap.h>
#include <ATen/native/TensorAdvancedIndexing.h>
#include <ATen/native/TensorAdvancedIndexingUtils.h>

#include "backend/allocator.h"
#include "launch/map.h"
#include "launch/scatter.h"
#include "ops/indexing.h"

namespace torch_vk::index_put_ops {
namespace {

using Indices = c10::List<std::optional<at::Tensor>>;

// Element offsets within the indexed dims of `self`, which start at `first`; -1 where an index is out of
// range.
at::Tensor offsets_of(const at::Tensor& self, int64_t first, c10::ArrayRef<at::Tensor> indices) {
  at::Tensor offsets = new_tensor(indices[0].sizes(), c10::kLong, self.device());
  Map map("index_put", offsets);
  c10::SmallVector<std::array<Value, 3>, 4> dims;
  int64_t dim = first;
  for (const at::Tensor& index : indices) {
    dims.push_back(
        {map.input(index.to(self.device())), map.index(self.size(dim)), map.index(self.stride(dim))});
    ++dim;
  }
  map.will_reach(static_cast<int64_t>(self.storage().nbytes() / self.itemsize()));
  const Output out = map.output(offsets);
  map.run([&] {
    Value offset = 0;
    Value valid = true;
    for (const auto& [place, size, stride] : dims) {
      const CheckedIndex checked = check_index(place, size, Negatives::kWrap);
      offset = offset + checked.index * stride;
      valid = valid && checked.valid;
    }
    out.store(select(valid, offset, -1));
  });
  return offsets;
}

// One index tensor, or none, for each dim; the tensors have one shape and stand side by side.
std::pair<at::Tensor, std::vector<at::Tensor>> lined_up(const at::Tensor& self, const Indices& given) {
  at::native::checkIndexTensorTypes(given, /*allow_int=*/true);
  std::vector<at::Tensor> indices = at::native::expandTensors(self, given);
  TORCH_CHECK_INDEX(std::ranges::any_of(indices, &at::Tensor::defined),
                    "index_put: at least one index is needed");
  try {
    indices = at::expand_outplace(indices);
  } catch (const c10::Error&) {
    TORCH_CHECK_INDEX(false, "shape mismatch: indexing tensors could not be broadcast together with shapes ",
                      at::native::shapes_as_str(indices));
  }
  indices.resize(self.dim());
  if (at::native::hasContiguousSubspace(indices)) return {self, indices};
  return std::make_from_tuple<std::pair<at::Tensor, std::vector<at::Tensor>>>(
      at::native::transposeToFront(self, indices));
}

c10::DimVector spliced(c10::IntArrayRef list, int64_t first, int64_t count, c10::IntArrayRef middle) {
  c10::DimVector result(list.slice(0, first));
  result.append(middle.begin(), middle.end());
  result.append(list.begin() + first + count, list.end());
  return result;
}

at::Tensor& index_put(at::Tensor& self, const Indices& given, const at::Tensor& values, bool accumulate,
                      bool /*unsafe*/) {
  TORCH_CHECK_INDEX(std::cmp_less_equal(given.size(), self.dim()),
                    "too many indices for tensor of dimension ", self.dim(), " (got ", given.size(), ")");
  if (!accumulate) {
    const auto [is_mask, mask] = at::native::canDispatchToMaskedFill(self, given, values);
    if (is_mask) return self.masked_fill_(mask, values.item());
  }
  TORCH_CHECK(values.dtype() == self.dtype(),
              "Index put requires the source and destination dtypes match, got ", self.scalar_type(),
              " for the destination and ", values.scalar_type(), " for the source.");
  at::assert_no_overlap(self, values);

  auto [target, indices] = lined_up(self, given);
  const int64_t first = std::ranges::find_if(indices, &at::Tensor::defined) - indices.begin();
  std::erase_if(indices, [](const at::Tensor& index) { return !index.defined(); });
  const auto count = static_cast<int64_t>(indices.size());
  const c10::DimVector shape = spliced(target.sizes(), first, count, indices[0].sizes());
  TORCH_CHECK(at::is_expandable_to(values.sizes(), shape), "shape mismatch: value tensor of shape ",
              values.sizes(), " cannot be broadcast to indexing result of shape ", c10::IntArrayRef(shape));

  const at::Tensor offsets = offsets_of(target, first, indices);
  if (target.numel() == 0) return self;
  int64_t extent = 1;
  for (int64_t dim = first; dim < first + count; ++dim) extent += (target.size(dim) - 1) * target.stride(dim);
  const at::Tensor line = target.as_strided(spliced(target.sizes(), first, count, extent),
                                            spliced(target.strides(), first, count, 1));
  const at::Tensor source = (values.dim() == 0 ? values.to(self.device()) : values).expand(shape);
  const Scatter scatter{"index_put", line, first, along_dim(offsets, first, line.dim()),
                        source.reshape(spliced(target.sizes(), first, count, offsets.numel()))};
  if (accumulate) {
    scatter.run([](Value a, Value b) { return a + b; });
  } else {
    scatter.assign();
  }
  return self;
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) { m.impl("_index_put_impl_", index_put); }

}  // namespace torch_vk::index_put_ops
