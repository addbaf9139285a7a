// Writing a tensor by advanced indexing. The indices become offsets, which makes it a scatter along one dim.
#include <ATen/MemoryOverlap.h>
#include <ATen/native/TensorAdvancedIndexing.h>
#include <ATen/native/TensorAdvancedIndexingUtils.h>

#include "backend/operators/overlap_refusal.h"
#include "backend/runtime/allocator.h"
#include "engines/elementwise/map.h"
#include "engines/ordering/scatter.h"
#include "ops/index/indexing.h"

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
  TORCH_CHECK(std::ranges::any_of(indices, &at::Tensor::defined), "index_put: at least one index is needed");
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

// Masks name no element twice.
bool has_only_masks(const Indices& given) {
  return std::all_of(given.begin(), given.end(), [](const std::optional<at::Tensor>& index) {
    return !index || !index->defined() || index->scalar_type() == c10::kBool;
  });
}

// Writing one value under a mask needs no count of its elements, so it does not wait for the device.
std::optional<at::Tensor> mask_to_fill(const at::Tensor& self, const Indices& given,
                                       const at::Tensor& values) {
  if (values.numel() != 1) return std::nullopt;
  // PyTorch's test takes only a value on the host.
  const auto [fits, mask] = at::native::canDispatchToMaskedFill(self, given, at::empty({}));
  return fits ? std::optional(mask.to(c10::kBool)) : std::nullopt;
}

at::Tensor& index_put(at::Tensor& self, const Indices& given, const at::Tensor& values, bool accumulate,
                      bool /*unsafe*/) {
  TORCH_CHECK_INDEX(std::cmp_less_equal(given.size(), self.dim()),
                    "too many indices for tensor of dimension ", self.dim(), " (got ", given.size(), ")");
  if (const auto mask = accumulate ? std::nullopt : mask_to_fill(self, given, values)) {
    return self.masked_fill_(*mask, values.reshape({}));
  }
  TORCH_CHECK(values.dtype() == self.dtype(),
              "Index put requires the source and destination dtypes match, got ", self.scalar_type(),
              " for the destination and ", values.scalar_type(), " for the source.");
  warn_if_expanded("index_put_", self);
  at::assert_no_overlap(self, values);
  for (const std::optional<at::Tensor> index : given) {
    if (index && index->defined()) at::assert_no_overlap(self, *index);
  }

  auto [target, indices] = lined_up(self, given);
  const int64_t first = std::ranges::find_if(indices, &at::Tensor::defined) - indices.begin();
  std::erase_if(indices, [](const at::Tensor& index) { return !index.defined(); });
  const auto count = static_cast<int64_t>(indices.size());
  const c10::DimVector shape = spliced(target.sizes(), first, count, indices[0].sizes());
  TORCH_CHECK(at::is_expandable_to(values.sizes(), shape), "shape mismatch: value tensor of shape ",
              values.sizes(), " cannot be broadcast to indexing result of shape ", c10::IntArrayRef(shape));
  for (int64_t dim = first; dim < first + count; ++dim) {
    TORCH_CHECK_INDEX(target.size(dim) > 0 || indices[0].numel() == 0,
                      "index_put: index is out of bounds for dimension with size 0");
  }

  if (target.numel() == 0) return self;
  const at::Tensor offsets = offsets_of(target, first, indices);
  int64_t extent = 1;
  for (int64_t dim = first; dim < first + count; ++dim) extent += (target.size(dim) - 1) * target.stride(dim);
  const at::Tensor line = target.as_strided(spliced(target.sizes(), first, count, extent),
                                            spliced(target.strides(), first, count, 1));
  const at::Tensor source = (values.dim() == 0 ? values.to(self.device()) : values).expand(shape);
  const Scatter scatter{"index_put",
                        line,
                        first,
                        along_dim(offsets, first, line.dim()),
                        source.reshape(spliced(target.sizes(), first, count, offsets.numel())),
                        Negatives::kRefuse,
                        /*distinct=*/has_only_masks(given)};
  accumulate ? scatter.add() : scatter.assign();
  return self;
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) { m.impl("_index_put_impl_", index_put); }

}  // namespace torch_vk::index_put_ops
