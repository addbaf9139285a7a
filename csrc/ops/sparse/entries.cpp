#include "ops/sparse/entries.h"

#include <ATen/SparseCsrTensorUtils.h>
#include <ATen/native/SparseTensorUtils.h>
#include <c10/util/accumulate.h>

#include "engines/elementwise/map.h"
#include "engines/ordering/sort.h"
#include "engines/rowwise/runs.h"

namespace torch_vk::sparse {

Tensor from_entries(const Tensor& indices, const Tensor& values, c10::IntArrayRef sizes, bool coalesced) {
  const int64_t sparse_dims = indices.size(0);
  return at::_sparse_coo_tensor_with_dims_and_tensors(sparse_dims, std::ssize(sizes) - sparse_dims, sizes,
                                                      indices, values, values.options().layout(c10::kSparse),
                                                      coalesced);
}

Tensor as_coordinates(const Tensor& self) { return self.is_sparse() ? self : self.to_sparse(); }

Tensor& assign(Tensor& out, const Tensor& result) {
  TORCH_CHECK(c10::canCast(result.scalar_type(), out.scalar_type()), "Can't convert result type ",
              result.scalar_type(), " to output ", out.scalar_type());
  TORCH_CHECK(out.layout() != c10::kStrided, "Expected a sparse output, but got a strided one");
  if (out.is_sparse()) {
    at::sparse::get_sparse_impl(out)->raw_resize_(result.sparse_dim(), result.dense_dim(), result.sizes());
    at::sparse::alias_into_sparse(out, result._indices(), result._values().to(out.dtype()));
    return out._coalesced_(result.is_coalesced());
  }
  const bool in_blocks = out.layout() == c10::kSparseBsr || out.layout() == c10::kSparseBsc;
  const auto block = in_blocks ? at::sparse_csr::getBlockSize(out) : at::DimVector();
  const Tensor same =
      result.layout() == out.layout()
          ? result
          : result.to_sparse(out.layout(), in_blocks ? at::OptionalIntArrayRef(block) : std::nullopt);
  const auto [starts, places] = at::sparse_csr::getCompressedPlainIndices(same);
  at::sparse_csr::get_sparse_csr_impl(out)->set_member_tensors(starts, places, same.values().to(out.dtype()),
                                                               same.sizes());
  return out;
}

ScalarType index_dtype_of(at::TensorList tensors) {
  const auto is_narrow = [](const Tensor& it) {
    return at::sparse_csr::is_sparse_compressed(it) && at::sparse_csr::getIndexDtype(it) == c10::kInt;
  };
  return std::ranges::all_of(tensors, is_narrow) ? c10::kInt : c10::kLong;
}

Tensor& set_index_dtype(Tensor& out, ScalarType dtype) {
  if (!at::sparse_csr::is_sparse_compressed(out)) return out;
  const auto [starts, places] = at::sparse_csr::getCompressedPlainIndices(out);
  at::sparse_csr::get_sparse_csr_impl(out)->set_member_tensors(starts.to(dtype), places.to(dtype),
                                                               out.values(), out.sizes());
  return out;
}

Tensor keys_of(const Tensor& indices, c10::IntArrayRef sizes) {
  Tensor keys = indices.new_empty(indices.size(1), c10::kLong);
  Map map("sparse indices", keys);
  const int64_t dims = map.specialize(indices.size(0));
  Values each;
  for (int64_t dim = 0; dim < dims; ++dim) each.push_back(map.input(indices[dim]));
  const Values bounds = map.indices(sizes.slice(0, dims));
  const Output key = map.output(keys);
  map.run([&] {
    Value sum = convert(0, c10::kLong);
    for (int64_t dim = 0; dim < dims; ++dim)
      sum = sum * bounds[dim] + check_index(each[dim], bounds[dim]).index;
    key.store(sum);
  });
  return keys;
}

void fold_rows(const char* name, const Tensor& places, const Tensor& weights, const Tensor& source,
               const Tensor& picks, Fold::Binary combine, const Tensor& out) {
  if (places.numel() == 0 || out.numel() == 0) return;
  Runs runs(name, {places.size(0), out.size(1)}, 0, places.unsqueeze(1));
  const Value weight = runs.input(weights.defined() ? weights.unsqueeze(1) : weights);
  const Value pick = runs.input(picks.unsqueeze(1));
  const Array rows = runs.reads(source, 0);
  const Array results = runs.writes(out, 0);
  runs.run_each(
      Fold::by_run(c10::kLong, out.scalar_type(), combine),
      [&] {
        const Value element = rows.load(check_index(pick, rows.size(0)).index);
        return Values{weight.defined() ? weight * element : element};
      },
      [&](const Values& state) {
        results.store(check_index(runs.place(), results.size(0)).index, state[1]);
      });
}

Tensor merged(const Tensor& indices, const Tensor& values, c10::IntArrayRef sizes, Fold::Binary combine) {
  const int64_t count = values.size(0);
  if (count == 0) return from_entries(indices.clone(), values.clone(), sizes, true);
  const auto [keys, order] = sorted_rows("coalesce", keys_of(indices, sizes), 0);
  const auto [distinct, places, unused] = at::unique_consecutive(keys, /*return_inverse=*/true);
  c10::DimVector shape(values.sizes());
  shape[0] = distinct.size(0);
  const Tensor results = values.new_empty(shape);
  const int64_t width = values.numel() / count;
  fold_rows("coalesce", places, {}, values.reshape({count, width}), order, combine,
            results.view({shape[0], width}));
  const Tensor firsts = order.index_select(0, at::searchsorted(keys, distinct));
  return from_entries(indices.index_select(1, firsts), results, sizes, true);
}

Tensor per_entry(const Tensor& each, const Tensor& values) {
  c10::DimVector shape(values.dim(), 1);
  shape[0] = each.size(0);
  return each.view(shape);
}

Tensor values_at(const Tensor& self, const Tensor& indices) {
  const Tensor wanted = keys_of(indices, self.sizes());
  c10::DimVector shape(self.sizes().slice(indices.size(0)));
  shape.insert(shape.begin(), indices.size(1));
  if (self.layout() == c10::kStrided) {
    c10::List<std::optional<Tensor>> list;
    for (const Tensor& index : indices.unbind()) list.push_back(index);
    return list.empty() ? self.expand(shape).clone() : self.index(list);
  }
  const Tensor known = as_coordinates(self).coalesce();
  TORCH_CHECK(known.sparse_dim() == indices.size(0), "Expected both tensors to have ", indices.size(0),
              " sparse dimensions, but one has ", known.sparse_dim());
  if (known._nnz() == 0) return known._values().new_zeros(shape);
  const Tensor keys = keys_of(known);
  const Tensor places = at::searchsorted(keys, wanted).clamp_max_(known._nnz() - 1);
  const Tensor found = known._values().index_select(0, places);
  return found.masked_fill_(per_entry(keys.index_select(0, places) != wanted, found), 0);
}

std::pair<Tensor, Tensor> matches(const Tensor& keys, const Tensor& rising_keys) {
  const Tensor ends = at::searchsorted(rising_keys, keys, /*out_int32=*/false, /*right=*/true);
  const Tensor counts = ends - at::searchsorted(rising_keys, keys);
  const Tensor left = at::repeat_interleave(counts);
  return {left, at::arange(left.size(0), left.options()) + (ends - counts.cumsum(0)).index_select(0, left)};
}

}  // namespace torch_vk::sparse
