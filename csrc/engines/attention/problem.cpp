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

}  // namespace torch_vk::attention
