#include "ops/sparse/products.h"

#include "engines/ordering/sort.h"
#include "engines/rowwise/reduce.h"

namespace torch_vk::sparse {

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

Tensor sampled_products(const Tensor& rows, const Tensor& columns, const Tensor& left, const Tensor& right) {
  Tensor out = left.new_empty(columns.sizes());
  Reduce reduce("sampled_addmm", left.device(), {columns.size(0), columns.size(1), left.size(2)},
                dim_set(2, 3));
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

}  // namespace torch_vk::sparse
