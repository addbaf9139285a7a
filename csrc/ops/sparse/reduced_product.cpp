// torch.sparse.mm with `reduce`. Neither pass holds the terms.
#include "backend/operators/registration.h"
#include "engines/rowwise/runs.h"
#include "ops/sparse/products.h"

namespace torch_vk::sparse {
namespace {

constexpr auto kReducedProduct = "sparse_mm_reduce";

Tensor row_lengths(const Tensor& self) { return self.crow_indices().diff().clamp_min(1).unsqueeze(1); }

// For each extreme, the first entry that gave it. An empty row has the count of entries.
Tensor find_winners(const Tensor& self, const Tensor& indices, const Tensor& other, const Tensor& extremes) {
  Tensor winners = self.col_indices().new_full(extremes.sizes(), self._nnz());
  if (self._nnz() == 0 || extremes.numel() == 0) return winners;
  Runs runs(kReducedProduct, {self._nnz(), extremes.size(1)}, 0, indices[0].unsqueeze(1));
  const ScalarType dtype = runs.specialize(other.scalar_type());
  const Value weight = runs.input(self.values().unsqueeze(1));
  const Value column = runs.input(indices[1].unsqueeze(1));
  const Value entry = runs.coordinate(0);
  const Value none = runs.index(self._nnz());
  const Array rows = runs.reads(other, 0);
  const Array best = runs.reads(extremes, 0);
  const Array results = runs.writes(winners, 0);
  const auto row = [&] { return check_index(runs.place(), best.size(0)).index; };
  runs.run_each(
      Fold::by_run(c10::kLong, winners.scalar_type(), minimum),
      [&] {
        const Value term = cast(weight * rows.load(check_index(column, rows.size(0)).index), dtype);
        return Values{select(term == best.load(row()) || isnan(term), entry, none)};
      },
      [&](const Values& state) { results.store(row(), state[1]); });
  return winners;
}

std::tuple<Tensor, Tensor> reduced_product(const Tensor& self, const Tensor& other, std::string_view reduce) {
  check_factors(self, other, 2);
  if (reduce == "sum" || reduce == "mean") {
    const Tensor sums = sparse_times_dense(self, other);
    return {reduce == "sum" ? sums : sums / row_lengths(self), self.col_indices().new_empty({0})};
  }
  const bool largest = reduce == "amax" || reduce == "max";
  TORCH_CHECK(largest || reduce == "amin" || reduce == "min", kReducedProduct,
              ": reduce must be sum, mean, amax or amin, not ", reduce);
  const Tensor indices = self.to_sparse()._indices();
  const Tensor out = other.new_zeros({self.size(0), other.size(1)});
  fold_rows(kReducedProduct, indices[0], self.values(), other, indices[1], largest ? maximum : minimum, out);
  return {out, find_winners(self, indices, other, out)};
}

using Gradients = std::array<Tensor, 2>;  // of the entries' values, and of the dense factor

Gradients gradients_of_sums(const Tensor& self, const Tensor& grad, const Tensor& other,
                            std::array<bool, 2> wanted) {
  const Tensor indices = self.to_sparse()._indices();
  const Tensor transposed =
      from_entries(indices.flip(0), unrounded(self.values()), {self.size(1), self.size(0)}, false);
  return {wanted[0] ? sampled_products(indices, grad, unrounded(other).t()) : Tensor(),
          wanted[1] ? sparse_times_dense(transposed, grad) : Tensor()};
}

// Empty rows get an entry and a row of `other` of their own, which are then cut off.
Gradients gradients_of_extremes(const Tensor& self, const Tensor& grad, const Tensor& other,
                                const Tensor& winners, std::array<bool, 2> wanted) {
  const Tensor entries = winners.to(c10::kLong);
  const Tensor rows =
      at::constant_pad_nd(self.col_indices(), {0, 1}, other.size(0)).to(c10::kLong).take(entries);
  Gradients grads;
  if (wanted[0]) {
    const Tensor terms = grad * at::constant_pad_nd(other, {0, 0, 0, 1}).gather(0, rows);
    grads[0] =
        grad.new_zeros(self._nnz() + 1).index_add_(0, entries.flatten(), terms.flatten()).slice(0, 0, -1);
  }
  if (wanted[1]) {
    const Tensor terms = grad * at::constant_pad_nd(self.values(), {0, 1}).take(entries);
    grads[1] =
        grad.new_zeros({other.size(0) + 1, other.size(1)}).scatter_add_(0, rows, terms).slice(0, 0, -1);
  }
  return grads;
}

std::tuple<Tensor, Tensor> reduced_product_backward(const Tensor& self, const Tensor& grad_out,
                                                    const Tensor& other, std::string_view reduce,
                                                    const Tensor& winners, std::array<bool, 2> wanted) {
  const Tensor grad = reduce == "mean" ? unrounded(grad_out) / row_lengths(self) : unrounded(grad_out);
  const auto [values, dense] = reduce == "sum" || reduce == "mean"
                                   ? gradients_of_sums(self, grad, other, wanted)
                                   : gradients_of_extremes(self, grad, other, winners, wanted);
  return {wanted[0]
              ? at::_sparse_csr_tensor_unsafe(self.crow_indices(), self.col_indices(),
                                              values.to(self.scalar_type()), self.sizes(), self.options())
              : Tensor(),
          wanted[1] ? dense.to(other.scalar_type()) : Tensor()};
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, SparseCsrPrivateUse1, m) {
  m.impl("_sparse_mm_reduce_impl", reduced_product);
  m.impl("_sparse_mm_reduce_impl_backward", reduced_product_backward);
}

}  // namespace torch_vk::sparse
