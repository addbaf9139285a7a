#include "engines/attention/problem.h"

#include "expr/dtypes.h"

namespace torch_vk::attention {

void Problem::check() const {
  check_dtype("attention", query.scalar_type(), kFloats);
  TORCH_CHECK(query.dtype() == key.dtype() && query.dtype() == value.dtype(),
              "attention: expected query, key and value to have the same dtype");
  TORCH_CHECK(query.dim() == 4 && key.dim() == 4 && value.dim() == 4 && query.numel() > 0 &&
                  key.numel() > 0 && value.numel() > 0 &&
                  key.sizes().slice(0, 3) == value.sizes().slice(0, 3) && query.size(0) == key.size(0) &&
                  query.size(1) % key.size(1) == 0 && query.size(3) == key.size(3),
              "attention: query, key and value of shapes ", query.sizes(), ", ", key.sizes(), " and ",
              value.sizes(), " are empty or do not fit together");
  TORCH_CHECK(dropout >= 0 && dropout <= 1,
              "attention: dropout probability has to be between 0 and 1, but got ", dropout);
}

Problem Problem::block(int64_t first, int64_t count) const {
  Problem part = *this;
  part.part_of = whole();
  part.part_of->first_query += first;
  const int64_t keys = causal ? std::min(part.part_of->first_query + count, key.size(2)) : key.size(2);
  part.query = query.narrow(2, first, count);
  part.key = key.narrow(2, 0, keys);
  part.value = value.narrow(2, 0, keys);
  if (mask.defined())
    part.mask = mask.expand(per_query(key.size(2))).narrow(2, first, count).narrow(3, 0, keys);
  return part;
}

Problem Problem::as_dense() const {
  Problem dense{query, key, value, mask, causal, given_scale, dropout, stream, blank};
  dense.part_of = part_of;
  if (!sequences) return dense;
  dense.query = query.slice(2, 0, std::max<int64_t>(sequences->most_queries, 1));
  dense.key = key.slice(2, 0, std::max<int64_t>(sequences->most_keys, 1));
  dense.value = value.slice(2, 0, dense.key.size(2));
  return dense;
}

Matrices by_key_head(const at::Tensor& tensor, int64_t key_heads) {
  const auto dim = [&](int64_t number) { return IndexDim{tensor.size(number), tensor.stride(number)}; };
  const int64_t group = tensor.size(1) / key_heads;
  Matrices matrices(tensor, {dim(0), {key_heads, group * tensor.stride(1)}}, {dim(2)}, {dim(3)});
  if (group > 1) matrices.rows.push_back({group, tensor.stride(1)});
  return matrices;
}

}  // namespace torch_vk::attention
