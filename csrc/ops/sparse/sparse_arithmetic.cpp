// Sums and elementwise products of sparse tensors, masks, selections and softmax.
#include <ATen/ExpandUtils.h>
#include <ATen/native/Resize.h>

#include "backend/operators/registration.h"
#include "engines/core/iteration.h"
#include "engines/ordering/scatter.h"
#include "engines/ordering/sort.h"
#include "ops/sparse/entries.h"

namespace torch_vk::sparse {
namespace {

bool is_dense(const Tensor& tensor) { return tensor.layout() == c10::kStrided; }

Tensor with_values(const Tensor& pattern, const Tensor& values) {
  return from_entries(pattern._indices().clone(), values, pattern.sizes(), pattern.is_coalesced());
}

void add_into_dense(const Tensor& dense, const Tensor& indices, const Tensor& values) {
  keys_of(indices, dense.sizes());  // refuses negative ones too
  c10::List<std::optional<Tensor>> list;
  for (const Tensor& index : indices.unbind()) list.push_back(index);
  list.empty() ? dense.add_(values.sum(0, false, values.scalar_type()))
               : dense.index_put_(list, values, /*accumulate=*/true);
}

Tensor& add(const Tensor& self, const Tensor& other, const c10::Scalar& alpha, Tensor& out) {
  TORCH_CHECK(!is_dense(other), "add(sparse, dense) is not supported. Use add(dense, sparse) instead.");
  TORCH_CHECK(self.sizes() == other.sizes(),
              "add: expected 'self' and 'other' to have same size, but self has size ", self.sizes(),
              " while other has size ", other.sizes());
  const ScalarType dtype = c10::promoteTypes(self.scalar_type(), other.scalar_type());
  TORCH_CHECK(c10::canCast(dtype, out.scalar_type()), "Can't convert result type ", dtype, " to output ",
              out.scalar_type());
  const Tensor added = as_coordinates(other);
  Tensor values = added._values().to(dtype);
  if (alpha.toComplexDouble() != 1.0) values = (values * alpha).to(dtype);
  if (is_dense(self)) {
    at::native::resize_output(out, self.sizes());
    const Tensor sum = out.scalar_type() == dtype ? out.copy_(self) : self.to(dtype, false, /*copy=*/true);
    add_into_dense(sum, added._indices(), values);
    return out.copy_(sum);
  }
  const Tensor first = as_coordinates(self);
  if (first._nnz() == 0) return assign(out, with_values(added, values.clone()));
  if (added._nnz() == 0)
    return assign(out, with_values(first, first._values().to(dtype, false, /*copy=*/true)));
  TORCH_CHECK(first.sparse_dim() == added.sparse_dim(),
              "add: expected 'self' and 'other' to have same density");
  const Tensor both = from_entries(at::cat({first._indices(), added._indices()}, 1),
                                   at::cat({first._values().to(dtype), values}), self.sizes(), false);
  // Gradients that pile up stay unmerged, which needs no wait, until they outgrow the dense tensor.
  const bool merges = (first.is_coalesced() && added.is_coalesced()) || both._values().numel() > both.numel();
  return assign(out, merges ? both.coalesce() : both);
}

Tensor times_dense(const Tensor& self, const Tensor& dense) {
  if (dense.dim() == 0) return with_values(self, self._values() * dense);
  const c10::DimVector sizes = at::infer_size_dimvector(self.sizes(), dense.sizes());
  // PyTorch takes a scalar that it broadcasts for coalesced.
  const Tensor spread = self.sizes().equals(sizes)
                            ? self
                            : at::_sparse_broadcast_to(self.dim() == 0 ? self.coalesce() : self, sizes);
  return with_values(spread, spread._values() * values_at(dense.expand(sizes), spread._indices()));
}

// A sparse scalar without an entry leaves none.
Tensor times_scalar(const Tensor& self, const Tensor& scalar) {
  if (scalar._nnz() > 0) return times_dense(self, scalar.to_dense());
  return from_entries(self._indices().narrow(1, 0, 0).clone(),
                      self._values().narrow(0, 0, 0) * scalar.to_dense(), self.sizes(), true);
}

Tensor& multiply(const Tensor& self, const Tensor& other, Tensor& out) {
  if (is_dense(self) || is_dense(other))
    return assign(out, is_dense(other) ? times_dense(self, other) : times_dense(other, self));
  // Of two scalars, one whose entries repeat keeps them.
  const auto scales = [](const Tensor& scalar, const Tensor& it) {
    return scalar.dim() == 0 && (it.dim() > 0 || scalar._nnz() <= 1);
  };
  if (scales(other, self)) return assign(out, times_scalar(self, other));
  if (scales(self, other)) return assign(out, times_scalar(other, self));
  const auto sparse_sizes = [](const Tensor& it) { return it.sizes().slice(0, it.sparse_dim()); };
  TORCH_CHECK(self.dim() == other.dim() && sparse_sizes(self) == sparse_sizes(other),
              "mul: expected sparse tensors that differ only in their dense sizes, but got ", self.sizes(),
              " and ", other.sizes());
  const c10::DimVector sizes = at::infer_size_dimvector(self.sizes(), other.sizes());
  const Tensor one = self.coalesce();
  const Tensor two = other.coalesce();
  const auto [left, right] = matches(keys_of(one), keys_of(two));
  return assign(out, from_entries(one._indices().index_select(1, left),
                                  one._values().index_select(0, left) * two._values().index_select(0, right),
                                  sizes, true));
}

void check_mask(const Tensor& self, const Tensor& mask) {
  TORCH_CHECK(self.sizes() == mask.sizes(), "sparse_mask(): operands have incompatible sizes; self has size ",
              self.sizes(), " but mask has size ", mask.sizes());
}

Tensor masked(const Tensor& self, const Tensor& mask) {
  check_mask(self, mask);
  if (!mask.is_sparse()) return masked(self, mask.to_sparse()).to_sparse(mask.layout());
  return with_values(mask, values_at(self, mask._indices()));
}

// Keeps its own entries, and zeroes those that the mask lacks.
Tensor projected(const Tensor& self, const Tensor& mask, bool counts_repeats) {
  check_mask(self, mask);
  const Tensor ones = at::ones(mask._nnz(), mask._indices().options());
  const c10::IntArrayRef sizes = mask.sizes().slice(0, mask.sparse_dim());
  const Tensor counts =
      per_entry(values_at(from_entries(mask._indices(), ones, sizes, mask.is_coalesced()), self._indices()),
                self._values());
  const Tensor kept = self._values().masked_fill(counts == 0, 0);
  return with_values(self, counts_repeats ? (kept * counts).to(kept.dtype()) : kept);
}

Tensor sum_backward(const Tensor& grad, const Tensor& self, c10::IntArrayRef dims) {
  const Tensor input = self.coalesce();
  const DimSet summed = dim_set(dims, self.dim());
  std::vector<Tensor> kept{input._indices().narrow(0, 0, 0)};
  for (int64_t dim = 0; dim < input.sparse_dim(); ++dim) {
    if (!summed[dim]) kept.push_back(input._indices().narrow(0, dim, 1));
  }
  Tensor values = values_at(grad, at::cat(kept));
  for (int64_t dim = input.sparse_dim(); dim < input.dim(); ++dim) {
    if (summed[dim]) values = values.unsqueeze(dim - input.sparse_dim() + 1);
  }
  return with_values(input, values.expand_as(input._values()).contiguous());
}

template <Fold::Binary kCombine>
Tensor reduce_compressed(const Tensor& self, c10::IntArrayRef dims, bool keepdim,
                         std::optional<ScalarType> dtype) {
  TORCH_CHECK(keepdim, "reduction operations on CSR tensors with keepdim=False is unsupported");
  TORCH_CHECK(self.dim() == 2, "reduction operations on CSR tensors need two dimensions, but got ",
              self.dim());
  const Tensor entries = self.to_sparse();
  const Tensor indices = entries._indices().clone();
  c10::DimVector sizes(self.sizes());
  for (const int64_t dim : {0, 1}) {
    if (!dims.empty() && !dim_set(dims, 2)[dim]) continue;
    indices[dim].zero_();
    sizes[dim] = 1;
  }
  const bool whole = c10::isIntegralType(self.scalar_type(), /*includeBool=*/true);
  const Tensor values = entries._values().to(dtype.value_or(whole ? c10::kLong : self.scalar_type()));
  Tensor out = merged(indices, values, sizes, kCombine).to_sparse_csr();
  return set_index_dtype(out, index_dtype_of(self));
}

Tensor index_select(const Tensor& self, int64_t dim, const Tensor& index) {
  TORCH_CHECK_INDEX(self.dim() > 0, "index_select() cannot be applied to a 0-dim tensor.");
  TORCH_CHECK_INDEX(index.dim() == 1 && index.scalar_type() == c10::kLong,
                    "index_select() argument index must be 1-D strided (non-sparse) long-tensor.");
  dim = c10::maybe_wrap_dim(dim, self.dim());
  c10::DimVector sizes(self.sizes());
  sizes[dim] = index.size(0);
  const Tensor places =
      checked_places("index_select", index, self.size(dim), Negatives::kWrap).to(c10::kLong);
  if (dim >= self.sparse_dim())
    return from_entries(self._indices().clone(),
                        self._values().index_select(dim - self.sparse_dim() + 1, places), sizes,
                        self.is_coalesced());
  const auto [rising, origins] = sorted_rows("index_select", places, 0);
  const auto [entries, picks] = matches(self._indices()[dim].contiguous(), rising);
  const Tensor indices = self._indices().index_select(1, entries);
  indices[dim].copy_(origins.index_select(0, picks));
  return from_entries(indices, self._values().index_select(0, entries), sizes, false);
}

// The entries of a coalesced tensor that differ only along one dim, which may be a dense one.
class Lines {
 public:
  Lines(const Tensor& self, int64_t dim)
      : dense_dim_(c10::maybe_wrap_dim(dim, self.dim()) - self.sparse_dim() + 1) {
    if (dense_dim_ > 0) return;
    const Tensor indices = self._indices().clone();
    indices[dense_dim_ - 1 + self.sparse_dim()].zero_();
    const Tensor keys = keys_of(indices, self.sizes());
    lines_ = at::searchsorted(sorted_rows("softmax", keys, 0).keys, keys);
  }

  // For each entry, of its line.
  Tensor sum(const Tensor& values) const {
    return lines_.defined() ? fold(values, 0, plus) : values.sum(dense_dim_, true);
  }
  Tensor peak(const Tensor& values) const {
    return lines_.defined() ? fold(values, -kInfinity, maximum) : values.amax(dense_dim_, true);
  }

 private:
  Tensor fold(const Tensor& values, double start, Fold::Binary combine) const {
    const Tensor results = at::full_like(values, start);
    Scatter{"softmax", results, 0, per_entry(lines_, values), values}.run(combine);
    return results.index_select(0, lines_);
  }

  int64_t dense_dim_;
  Tensor lines_;
};

template <bool kLog>
Tensor softmax(const Tensor& self, int64_t dim, bool /*half_to_float*/) {
  check_dtype("softmax", self.scalar_type(), kFloats);
  const Tensor input = self.coalesce();
  if (input._values().numel() == 0) return input.clone();
  const Lines lines(input, dim);
  const Tensor values = input._values().to(compute_type(self.scalar_type()));
  const Tensor shifted = values - lines.peak(values);
  const Tensor powers = shifted.exp();
  const Tensor total = lines.sum(powers);
  return with_values(input, (kLog ? shifted - total.log() : powers / total).to(self.dtype()));
}

template <bool kLog>
Tensor softmax_backward(const Tensor& grad_output, const Tensor& output, int64_t dim,
                        const Tensor& /*self*/) {
  const Tensor result = output.coalesce();
  if (result._values().numel() == 0) return result.clone();
  const Lines lines(result, dim);
  const Tensor y = result._values().to(compute_type(result.scalar_type()));
  const Tensor grad = values_at(grad_output, result._indices()).to(y.dtype());
  return with_values(
      result,
      (kLog ? grad - y.exp() * lines.sum(grad) : y * (grad - lines.sum(grad * y))).to(result.dtype()));
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, SparsePrivateUse1, m) {
  m.impl("add.out", add);
  m.impl("mul.out", multiply);
  m.impl("sparse_mask", masked);
  m.impl("_sparse_mask_projection", projected);
  m.impl("_sparse_sum_backward", sum_backward);
  m.impl("index_select", index_select);
  m.impl("_sparse_softmax", softmax<false>);
  m.impl("_sparse_log_softmax", softmax<true>);
  m.impl("_sparse_softmax_backward_data", softmax_backward<false>);
  m.impl("_sparse_log_softmax_backward_data", softmax_backward<true>);
}

TORCH_LIBRARY_IMPL(aten, SparseCsrPrivateUse1, m) {
  m.impl("add.out",
         [](const Tensor& self, const Tensor& other, const c10::Scalar& alpha, Tensor& out) -> Tensor& {
           // This layout takes the dense tensor on either side.
           if (is_dense(other)) return add(other * alpha, self, 1, out);
           if (is_dense(self)) return add(self, other, alpha, out);
           const ScalarType index = index_dtype_of({self, other});
           return set_index_dtype(add(self, other, alpha, out), index);
         });
  m.impl("_sparse_csr_sum.dim_dtype", reduce_compressed<plus>);
  m.impl("_sparse_csr_prod.dim_dtype", reduce_compressed<times>);
}

}  // namespace torch_vk::sparse
