// Matrix products with a sparse factor, or a sparse pattern for the result.
#include <ATen/native/Resize.h>

#include "backend/operators/registration.h"
#include "engines/ordering/sort.h"
#include "engines/rowwise/reduce.h"
#include "ops/index/segments.h"
#include "ops/sparse/entries.h"

namespace torch_vk::sparse {
namespace {

using c10::Scalar;

void check_factors(const Tensor& left, const Tensor& right, int64_t rank) {
  TORCH_CHECK(left.dim() == rank && right.dim() == rank && left.size(-1) == right.size(-2) &&
                  left.sizes().slice(0, rank - 2) == right.sizes().slice(0, rank - 2),
              "mat1 and mat2 shapes cannot be multiplied (", left.sizes(), " and ", right.sizes(), ")");
  TORCH_CHECK(left.dtype() == right.dtype(), "expected mat1 and mat2 to have the same dtype, but got ",
              left.dtype(), " and ", right.dtype());
  for (const Tensor& factor : {left, right}) {
    TORCH_CHECK(factor.layout() == c10::kStrided || factor.dense_dim() == 0,
                "a sparse factor must have scalar values");
  }
}

// For terms of a sum, which round only once they are added up.
Tensor unrounded(const Tensor& tensor) {
  return c10::isReducedFloatingType(tensor.scalar_type()) ? tensor.to(c10::kFloat) : tensor;
}

// The matrices of a batch are taken as one that has them along its diagonal.
Tensor sparse_times_dense(const Tensor& left, const Tensor& right) {
  const Tensor entries = as_coordinates(left);
  const Tensor indices = entries._indices();
  const int64_t batch_dims = left.dim() - 2;
  Tensor places = keys_of(indices.narrow(0, 0, batch_dims + 1), left.sizes());
  Tensor picks =
      batch_dims == 0
          ? indices[1]
          : keys_of(at::cat({indices.narrow(0, 0, batch_dims), indices.narrow(0, -1, 1)}), right.sizes());
  Tensor weights = entries._values();
  if (!entries.is_coalesced()) {
    const auto [rising, order] = sorted_rows("sparse product", places, 0);
    std::tie(places, picks, weights) =
        std::tuple(rising, picks.index_select(0, order), weights.index_select(0, order));
  }
  c10::DimVector sizes(left.sizes());
  sizes.back() = right.size(-1);
  Tensor out = right.new_zeros(sizes);
  fold_rows("sparse product", places, weights, right.flatten(0, -2), picks, plus, out.flatten(0, -2));
  return out;
}

Tensor sparse_times_sparse(const Tensor& left, const Tensor& right) {
  check_factors(left, right, 2);
  const Tensor one = as_coordinates(left).coalesce();
  const Tensor two = as_coordinates(right).coalesce();
  const auto inner = [&](const Tensor& factor, int64_t dim) {
    return keys_of(factor._indices().narrow(0, dim, 1), left.size(1));
  };
  const auto [first, second] = matches(inner(one, 1), inner(two, 0));
  return merged(
             at::stack({one._indices()[0].index_select(0, first), two._indices()[1].index_select(0, second)}),
             unrounded(one._values()).index_select(0, first) * two._values().index_select(0, second),
             {left.size(0), right.size(1)}, plus)
      .to(left.scalar_type());
}

Tensor product(const Tensor& left, const Tensor& right) {
  check_factors(left, right, 2);
  if (right.layout() == c10::kStrided)
    return left.layout() == c10::kStrided ? left.mm(right) : sparse_times_dense(left, right);
  return left.layout() == c10::kStrided ? sparse_times_dense(right.t(), left.t()).t()
                                        : sparse_times_sparse(left, right);
}

Tensor scaled(const Tensor& tensor, const Scalar& factor) {
  return factor.toComplexDouble() == 1.0 ? tensor : (tensor * factor).to(tensor.dtype());
}

// beta * self + alpha * result. As for dense tensors, a beta of 0 hides even NaN.
Tensor& finish(const Tensor& self, const Tensor& result, const Scalar& beta, const Scalar& alpha,
               Tensor& out) {
  const bool adds = beta.toComplexDouble() != 0.0;
  if (out.layout() != c10::kStrided) {
    const Tensor sum = scaled(as_coordinates(result), alpha);
    return assign(out, adds ? scaled(as_coordinates(self), beta) + sum : sum);
  }
  const Tensor sum = scaled(result.to_dense(), alpha);
  const Tensor term = adds ? scaled(self.to_dense(), beta).expand(sum.sizes()) : Tensor();
  at::native::resize_output(out, sum.sizes());
  return adds ? at::add_out(out, term, sum) : out.copy_(sum);
}

Tensor& addmm_out(const Tensor& self, const Tensor& left, const Tensor& right, const Scalar& beta,
                  const Scalar& alpha, Tensor& out) {
  return finish(self, product(left, right), beta, alpha, out);
}

Tensor addmm(const Tensor& self, const Tensor& left, const Tensor& right, const Scalar& beta,
             const Scalar& alpha) {
  Tensor out = at::empty({0}, self.options());
  return addmm_out(self, left, right, beta, alpha, out);
}

Tensor& addmv_out(const Tensor& self, const Tensor& matrix, const Tensor& vector, const Scalar& beta,
                  const Scalar& alpha, Tensor& out) {
  return finish(self, product(matrix, vector.unsqueeze(-1)).squeeze(1), beta, alpha, out);
}

Tensor batched_product(const Tensor& left, const Tensor& right) {
  TORCH_CHECK(left.is_sparse() && right.layout() == c10::kStrided, "bmm_sparse: Tensor 'mat2' must be dense");
  check_factors(left, right, 3);
  return sparse_times_dense(left, right);
}

// Only the rows that have entries, each of them dense.
Tensor hybrid_product(const Tensor& left, const Tensor& right) {
  check_factors(left, right, 2);
  const Tensor entries = left.coalesce();
  const auto [rows, places, unused] = at::unique_consecutive(entries._indices()[0], /*return_inverse=*/true);
  const Tensor values = right.new_empty({rows.size(0), right.size(1)});
  fold_rows("hspmm", places, entries._values(), right, entries._indices()[1], plus, values);
  return from_entries(rows.unsqueeze(0), values, {left.size(0), right.size(1)}, true);
}

Tensor& sspaddmm_out(const Tensor& self, const Tensor& left, const Tensor& right, const Scalar& beta,
                     const Scalar& alpha, Tensor& out) {
  const Tensor rows = hybrid_product(left, right);
  const Tensor indices =
      at::cartesian_prod({rows._indices()[0], at::arange(right.size(1), rows._indices().options())}).t();
  return finish(self, from_entries(indices.contiguous(), rows._values().flatten(), rows.sizes(), true), beta,
                alpha, out);
}

// For each entry of a batch of patterns, its row of `left` times its column of `right`.
Tensor sampled_products(const Tensor& starts, const Tensor& columns, const Tensor& left,
                        const Tensor& right) {
  constexpr auto kName = "sampled_addmm";
  const Tensor rows = segment_of_each(kName, starts, columns.size(1), left.size(1));
  Tensor out = left.new_empty(columns.sizes());
  Reduce reduce(kName, left.device(), {columns.size(0), columns.size(1), left.size(2)}, dim_set(2, 3));
  const Array first = reduce.reads(left, 1);
  const Array second = reduce.reads(right.mT(), 1);
  const Value row = reduce.input(rows.unsqueeze(2));
  const Value column = reduce.input(columns.unsqueeze(2));
  const Output y = reduce.output(reduce.kept(out));
  const auto element = [](const Array& lines, Value line) {
    return lines.load(check_index(line, lines.size(0)).index);
  };
  reduce.run(
      Fold::sum(left.scalar_type()), [&] { return Values{element(first, row) * element(second, column)}; },
      [&](const Values& sum) { y.store(sum[0]); });
  return out;
}

Tensor sampled_addmm(const Tensor& self, const Tensor& left, const Tensor& right, const Scalar& beta,
                     const Scalar& alpha) {
  TORCH_CHECK(
      self.layout() == c10::kSparseCsr && left.layout() == c10::kStrided && right.layout() == c10::kStrided,
      "sampled_addmm: Expected a CSR tensor and two strided ones");
  check_factors(left, right, std::max<int64_t>(left.dim(), 2));
  c10::DimVector sizes(left.sizes());
  sizes.back() = right.size(-1);
  TORCH_CHECK(self.dtype() == left.dtype() && self.dense_dim() == 0 && self.size(-2) == left.size(-2) &&
                  self.size(-1) == right.size(-1),
              "sampled_addmm: self does not fit the product, which is ", left.dtype(), " of size ",
              c10::IntArrayRef(sizes));
  const auto for_each_matrix = [&](const Tensor& part) {
    c10::DimVector shape(left.sizes().slice(0, left.dim() - 2));
    shape.push_back(part.size(-1));
    return part.expand(shape).clone(c10::MemoryFormat::Contiguous);
  };
  const auto lines = [](const Tensor& it) { return it.unsqueeze(0).flatten(0, -2); };
  const auto matrices = [](const Tensor& it) { return it.unsqueeze(0).flatten(0, -3); };
  const Tensor starts = for_each_matrix(self.crow_indices());
  const Tensor columns = for_each_matrix(self.col_indices());
  Tensor values =
      scaled(sampled_products(lines(starts), lines(columns), matrices(left), matrices(right)), alpha)
          .view(columns.sizes());
  values.add_(self.values(), beta);
  return at::_sparse_csr_tensor_unsafe(starts, columns, values, sizes, self.options());
}

// torch.sparse.mm with `reduce`. The second result is the entry that gave each extreme.
std::tuple<Tensor, Tensor> reduced_product(const Tensor& self, const Tensor& other, std::string_view reduce) {
  check_factors(self, other, 2);
  const Tensor nothing = self.col_indices().new_empty({0});
  if (reduce == "sum") return {product(self, other), nothing};
  if (reduce == "mean")
    return {product(self, other) / self.crow_indices().diff().clamp_min(1).unsqueeze(1), nothing};
  const bool largest = reduce == "amax" || reduce == "max";
  TORCH_CHECK(largest || reduce == "amin" || reduce == "min",
              "sparse_mm_reduce: reduce must be sum, mean, amax or amin, not ", reduce);
  const Tensor indices = self.to_sparse()._indices();
  const Tensor out = other.new_zeros({self.size(0), other.size(1)});
  const Tensor products = self.values().unsqueeze(1) * other.index_select(0, indices[1]);
  const Tensor entries = at::arange(self._nnz(), indices.options());
  fold_rows("sparse_mm_reduce", indices[0], {}, products, entries, largest ? maximum : minimum, out);
  const Tensor wins = (products == out.index_select(0, indices[0])) | products.isnan();
  const Tensor winners = nothing.new_full(out.sizes(), self._nnz());
  fold_rows("sparse_mm_reduce", indices[0], {}, at::where(wins, entries.unsqueeze(1), self._nnz()), entries,
            minimum, winners);
  return {out, winners};
}

std::tuple<Tensor, Tensor> reduced_product_backward(const Tensor& self, const Tensor& grad_out,
                                                    const Tensor& other, std::string_view reduce,
                                                    const Tensor& winners, std::array<bool, 2> wanted) {
  const Tensor indices = self.to_sparse()._indices();
  Tensor grad = unrounded(grad_out);
  if (reduce == "mean") grad = grad / self.crow_indices().diff().clamp_min(1).unsqueeze(1);
  Tensor shares = grad.index_select(0, indices[0]);
  if (reduce != "sum" && reduce != "mean")
    shares.masked_fill_(
        winners.index_select(0, indices[0]) != at::arange(self._nnz(), indices.options()).unsqueeze(1), 0);
  std::tuple<Tensor, Tensor> grads;
  if (wanted[0]) {
    const Tensor values = (shares * other.index_select(0, indices[1])).sum(1).to(self.scalar_type());
    std::get<0>(grads) = at::_sparse_csr_tensor_unsafe(self.crow_indices(), self.col_indices(), values,
                                                       self.sizes(), self.options());
  }
  if (wanted[1]) {
    const Tensor terms = shares * self.values().unsqueeze(1);
    std::get<1>(grads) =
        terms.new_zeros(other.sizes()).index_add_(0, indices[1], terms).to(other.scalar_type());
  }
  return grads;
}

// PyTorch's gradient of a COO factor is cut from a dense matrix, but that of a CSR one is sampled.
Tensor addmm_with_sampled_gradient(c10::DispatchKeySet keys, const Tensor& self, const Tensor& left,
                                   const Tensor& right, const Scalar& beta, const Scalar& alpha) {
  if (at::GradMode::is_enabled() && left.requires_grad() && left.is_sparse() && left.sparse_dim() == 2 &&
      left.dense_dim() == 0 && right.layout() == c10::kStrided) {
    return at::_sparse_addmm(self, left.to_sparse_csr(), right, beta, alpha);
  }
  const auto usual_autograd =
      keys.remove(c10::DispatchKey::AutogradPrivateUse1).add(c10::DispatchKey::AutogradOther);
  return at::_ops::_sparse_addmm::redispatch(usual_autograd, self, left, right, beta, alpha);
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, AutogradPrivateUse1, m) { m.impl("_sparse_addmm", addmm_with_sampled_gradient); }

TORCH_LIBRARY_IMPL(aten, SparsePrivateUse1, m) {
  m.impl("addmm", addmm);
  m.impl("addmm.out", addmm_out);
  m.impl("addmm_",
         [](Tensor& self, const Tensor& left, const Tensor& right, const Scalar& beta,
            const Scalar& alpha) -> Tensor& { return addmm_out(self, left, right, beta, alpha, self); });
  m.impl("bmm", batched_product);
  m.impl("bmm.out", [](const Tensor& left, const Tensor& right, Tensor& out) -> Tensor& {
    return finish(out, batched_product(left, right), 0, 1, out);
  });
  m.impl("hspmm", hybrid_product);
  m.impl("hspmm.out", [](const Tensor& left, const Tensor& right, Tensor& out) -> Tensor& {
    return assign(out, hybrid_product(left, right));
  });
  m.impl("sspaddmm.out", sspaddmm_out);
  m.impl("_sparse_sparse_matmul", sparse_times_sparse);
}

TORCH_LIBRARY_IMPL(aten, SparseCsrPrivateUse1, m) {
  m.impl("addmm.out", addmm_out);
  m.impl("addmv.out", addmv_out);
  m.impl("sparse_sampled_addmm", sampled_addmm);
  m.impl(
      "sparse_sampled_addmm.out",
      [](const Tensor& self, const Tensor& left, const Tensor& right, const Scalar& beta, const Scalar& alpha,
         Tensor& out) -> Tensor& { return assign(out, sampled_addmm(self, left, right, beta, alpha)); });
  m.impl("_sparse_mm_reduce_impl", reduced_product);
  m.impl("_sparse_mm_reduce_impl_backward", reduced_product_backward);
}

}  // namespace torch_vk::sparse
