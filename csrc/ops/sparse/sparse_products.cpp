// Matrix products with a sparse factor, or a sparse pattern for the result.
#include <ATen/native/Resize.h>

#include "backend/operators/registration.h"
#include "ops/index/segments.h"
#include "ops/sparse/products.h"

namespace torch_vk::sparse {
namespace {

using c10::Scalar;

constexpr int64_t kLeastTermsAtOnce = 1 << 16;

// Where the left factor's entries are cut into groups of whole rows, each with about `budget` terms.
std::vector<int64_t> cuts_between_rows(const Tensor& rows, const Tensor& terms, int64_t budget) {
  const Tensor ends = terms.cumsum(0);
  const int64_t total = rows.numel() == 0 ? 0 : ends[-1].item<int64_t>();
  std::vector<int64_t> cuts{0};
  if (total > budget) {
    const Tensor entries = at::searchsorted(ends, at::arange(budget, total, budget, ends.options()));
    const Tensor starts = at::searchsorted(rows, rows.index_select(0, entries)).cpu();
    cuts.insert(cuts.end(), starts.const_data_ptr<int64_t>(),
                starts.const_data_ptr<int64_t>() + starts.numel());
    cuts.erase(std::ranges::unique(cuts).begin(), cuts.end());
  }
  cuts.push_back(rows.numel());
  return cuts;
}

// A few rows at a time, so that the terms take no more memory than the factors.
Tensor sparse_times_sparse(const Tensor& left, const Tensor& right) {
  check_factors(left, right, 2);
  const Tensor one = as_coordinates(left).coalesce();
  const Tensor two = as_coordinates(right).coalesce();
  const Tensor rows = one._indices()[0].contiguous();
  const Tensor inner = keys_of(one._indices().narrow(0, 1, 1), left.size(1));
  const Tensor rising = keys_of(two._indices().narrow(0, 0, 1), left.size(1));
  const Tensor weights = unrounded(one._values());
  const std::vector<int64_t> cuts = cuts_between_rows(
      rows,
      at::searchsorted(rising, inner, /*out_int32=*/false, /*right=*/true) - at::searchsorted(rising, inner),
      std::max(kLeastTermsAtOnce, one._nnz() + two._nnz()));
  const std::array sizes{left.size(0), right.size(1)};
  std::vector<Tensor> indices;
  std::vector<Tensor> values;
  for (size_t cut = 1; cut < cuts.size(); ++cut) {
    const auto part = [&](const Tensor& each) { return each.slice(0, cuts[cut - 1], cuts[cut]); };
    const auto [first, second] = matches(part(inner), rising);
    const Tensor sums =
        merged(at::stack({part(rows).index_select(0, first), two._indices()[1].index_select(0, second)}),
               part(weights).index_select(0, first) * two._values().index_select(0, second), sizes, plus);
    indices.push_back(sums._indices());
    values.push_back(sums._values().to(left.scalar_type()));
  }
  return from_entries(at::cat(indices, 1), at::cat(values), sizes, true);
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
  const ScalarType index = index_dtype_of({left, right});
  return set_index_dtype(finish(self, product(left, right), beta, alpha, out), index);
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
  check_factors(left, right, 3);
  if (right.layout() == c10::kStrided)
    return left.layout() == c10::kStrided ? left.bmm(right) : sparse_times_dense(left, right);
  TORCH_CHECK(left.layout() == c10::kStrided && !right.is_sparse(),
              "bmm_sparse: Tensor 'mat2' must be dense");
  return sparse_times_dense(right.transpose(1, 2), left.mT()).mT();
}

Tensor& batched_product_out(const Tensor& left, const Tensor& right, Tensor& out) {
  return finish(out, batched_product(left, right), 0, 1, out);
}

Tensor& baddbmm_out(const Tensor& self, const Tensor& left, const Tensor& right, const Scalar& beta,
                    const Scalar& alpha, Tensor& out) {
  return finish(self, batched_product(left, right), beta, alpha, out);
}

Tensor baddbmm(const Tensor& self, const Tensor& left, const Tensor& right, const Scalar& beta,
               const Scalar& alpha) {
  Tensor out = at::empty({0}, self.options().layout(c10::kStrided));
  return baddbmm_out(self, left, right, beta, alpha, out);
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
  const Tensor rows = segment_of_each("sampled_addmm", lines(starts), columns.size(-1), left.size(-2));
  Tensor values = scaled(sampled_products(rows, lines(columns), matrices(left), matrices(right)), alpha)
                      .view(columns.sizes());
  values.add_(self.values(), beta);
  return at::_sparse_csr_tensor_unsafe(starts, columns, values, sizes, self.options());
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, SparsePrivateUse1, m) {
  m.impl("addmm", addmm);
  m.impl("addmm.out", addmm_out);
  m.impl("addmm_",
         [](Tensor& self, const Tensor& left, const Tensor& right, const Scalar& beta,
            const Scalar& alpha) -> Tensor& { return addmm_out(self, left, right, beta, alpha, self); });
  m.impl("bmm", batched_product);
  m.impl("bmm.out", batched_product_out);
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
  m.impl("bmm", batched_product);
  m.impl("bmm.out", batched_product_out);
  m.impl("baddbmm", baddbmm);
  m.impl("baddbmm.out", baddbmm_out);
  m.impl("baddbmm_",
         [](Tensor& self, const Tensor& left, const Tensor& right, const Scalar& beta,
            const Scalar& alpha) -> Tensor& { return baddbmm_out(self, left, right, beta, alpha, self); });
}

}  // namespace torch_vk::sparse
