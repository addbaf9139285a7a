// Sorting, and the operators that pick by rank.
#include "backend/registration.h"
#include "launch/sort.h"

namespace torch_vk::sorting_ops {
namespace {

void sort(const at::Tensor& self, std::optional<bool> /*stable*/, int64_t dim, bool descending,
          const at::Tensor& values, const at::Tensor& indices) {
  check_dtype("sort", self.scalar_type(), kOrdered);
  sort_rows("sort", self, dim, descending, values, indices);
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  structured<at::meta::structured_sort_stable, 2>(m, "sort.stable", sort);
}

}  // namespace torch_vk::sorting_ops
