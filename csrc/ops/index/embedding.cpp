// Looking up rows of a table.
#include "engines/ordering/scatter.h"
#include "ops/index/indexing.h"

namespace torch_vk::embedding_ops {
namespace {

using at::Tensor;

Tensor embedding(const Tensor& weight, const Tensor& indices, int64_t /*padding*/, bool /*by_frequency*/,
                 bool /*sparse*/) {
  TORCH_CHECK(weight.dim() == 2, "embedding: 'weight' must be 2-D");
  check_index_dtype("embedding", indices);
  c10::DimVector shape(indices.sizes());
  shape.push_back(weight.size(1));
  return at::_unsafe_view(select_slices("embedding", weight, 0, indices.reshape(-1)), shape);
}

Tensor embedding_backward(const Tensor& grad, const Tensor& indices, int64_t table_rows, int64_t padding,
                          bool by_frequency) {
  constexpr auto kName = "embedding_dense_backward";
  check_index_dtype(kName, indices);
  const Tensor flat = indices.reshape(-1);
  Tensor rows = grad.reshape({flat.numel(), grad.size(-1)});
  if (by_frequency) rows = rows / select_slices(kName, tally(kName, flat, table_rows), 0, flat).unsqueeze(1);
  Tensor table = at::zeros({table_rows, grad.size(-1)}, grad.options());
  Scatter{kName, table, 0, flat.unsqueeze(1), rows}.add();
  if (padding >= 0 && padding < table_rows) table[padding].zero_();
  return table;
}

// Works from a copy of the rows, so that one named twice is scaled once.
Tensor& embedding_renorm(Tensor& self, const Tensor& indices, double max_norm, double order) {
  constexpr auto kName = "embedding_renorm_";
  TORCH_CHECK(self.dim() == 2, kName, ": expected a 2-dimensional table, but got ", self.dim(),
              " dimensions");
  check_index_dtype(kName, indices);
  const Tensor flat = indices.reshape(-1);
  const Tensor rows = select_slices(kName, self, 0, flat, Negatives::kWrap);
  if (rows.numel() == 0) return self;
  const Tensor norms = at::linalg_vector_norm(rows, order, 1, /*keepdim=*/true);
  Map map(kName, rows);
  const Value x = map.input(rows);
  const Value norm = map.input(norms);
  const Value index = map.input(flat.unsqueeze(1));
  const Value limit = map.cast_scalar(max_norm, compute_type(norms.scalar_type()));
  const Array column = map.writes(self, 0);
  map.run([&] {
    const CheckedIndex row = check_index(index, column.size(0), Negatives::kWrap);
    when(row.valid && norm > limit, [&] { column.store(row.index, x * (limit / (norm + 1e-7))); });
  });
  return self;
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  m.impl("embedding", embedding);
  m.impl("embedding_dense_backward", embedding_backward);
  m.impl("embedding_renorm_", embedding_renorm);
}

}  // namespace torch_vk::embedding_ops
