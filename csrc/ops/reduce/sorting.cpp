// Sorting, and the operators that pick by rank. Among equal elements, the order is that of a stable sort.
#include <ATen/MemoryOverlap.h>

#include "backend/operators/registration.h"
#include "backend/runtime/allocator.h"
#include "engines/elementwise/map.h"
#include "engines/ordering/sort.h"
#include "ops/reduce/reduction.h"

namespace torch_vk::sorting_ops {
namespace {

using at::Tensor;
using Picked = std::tuple<Tensor&, Tensor&>;

void sort(const Tensor& self, std::optional<bool> /*stable*/, int64_t dim, bool descending,
          const Tensor& values, const Tensor& indices) {
  check_dtype("sort", self.scalar_type(), kOrdered);
  sort_rows("sort", self, dim, descending, values, indices);
}

void topk(const Tensor& self, int64_t /*k*/, int64_t dim, bool largest, bool /*sorted*/, const Tensor& values,
          const Tensor& indices) {
  check_dtype("topk", self.scalar_type(), kRealNumbers);
  sort_rows("topk", self, dim, largest, values, indices);
}

// The sorted rows of an operator that picks one element of each, and its outputs viewed with keepdim.
struct Picking {
  Picking(const char* name, Dtypes dtypes, const Tensor& self, int64_t given_dim, bool keepdim,
          const Tensor& values_out, const Tensor& indices_out)
      : dim(c10::maybe_wrap_dim(given_dim, self.dim())) {
    check_dtype(name, self.scalar_type(), dtypes);
    at::native::zero_numel_check_dims(self, dim, c10::str(name, "()").c_str());
    const c10::DimVector shape = reduced_shape(self, dim, keepdim);
    prepare_out(values_out, shape, self.options());
    prepare_out(indices_out, shape, self.options().dtype(c10::kLong));
    at::assert_no_partial_overlap(values_out, self);
    const bool lacks_dim = !keepdim || self.dim() == 0;
    values = lacks_dim ? values_out.unsqueeze(dim) : values_out;
    indices = lacks_dim ? indices_out.unsqueeze(dim) : indices_out;
    sorted = sorted_rows(name, at::atleast_1d(self), dim);
  }

  int64_t dim;
  Tensor values;
  Tensor indices;
  SortedRows sorted;
};

Picked kthvalue(const Tensor& self, int64_t k, int64_t dim, bool keepdim, Tensor& values, Tensor& indices) {
  at::assert_no_overlap(self, values);
  const Picking picking("kthvalue", kRealNumbers, self, dim, keepdim, values, indices);
  TORCH_CHECK(k >= 1 && k <= picking.sorted.keys.size(picking.dim),
              "kthvalue(): selected number k out of range for dimension ", picking.dim);
  picking.values.copy_(picking.sorted.keys.narrow(picking.dim, k - 1, 1));
  picking.indices.copy_(picking.sorted.origins.narrow(picking.dim, k - 1, 1));
  return {values, indices};
}

// The lower of two middle elements. If NaN is not skipped, the first NaN is the median.
template <bool kSkipNan>
Picked median(const Tensor& self, int64_t dim, bool keepdim, Tensor& values, Tensor& indices) {
  const char* const name = kSkipNan ? "nanmedian" : "median";
  const Picking picking(name, kRealNumbers, self, dim, keepdim, values, indices);
  Map map(name, picking.values);
  const Array row = map.reads(picking.sorted.keys, picking.dim);
  const Array origins = map.reads(picking.sorted.origins, picking.dim);
  const Output value = map.output(picking.values);
  const Output index = map.output(picking.indices);
  map.run(
      [&] {
        const Value length = row.size(0);
        const Value numbers = bisect(0, length, [&](Value i) { return !isnan(row.load(i)); });
        const Value rank = kSkipNan ? (select(numbers > 0, numbers, length) - 1) >> 1
                                    : select(numbers < length, numbers, (length - 1) >> 1);
        value.store(row.load(rank));
        index.store(origins.load(rank));
      },
      bisection_steps(self.numel()));
  return {values, indices};
}

template <bool kSkipNan>
Tensor median_of_all(const Tensor& self) {
  if (self.numel() == 0) return at::scalar_tensor(kNaN).to(self.options());
  const Tensor flat = self.reshape(-1);
  return std::get<0>(kSkipNan ? flat.nanmedian(0) : flat.median(0));
}

// The smallest of the most frequent values, and its last position. No NaN equals another.
Picked mode_out(const Tensor& self, int64_t dim, bool keepdim, Tensor& values, Tensor& indices) {
  const Picking picking("mode", kOrdered, self, dim, keepdim, values, indices);
  const Tensor& keys = picking.sorted.keys;
  Reduce reduce("mode", keys, dim_set(picking.dim, keys.dim()));
  const Value x = reduce.input(keys);
  const Value position = reduce.position_in_row();
  const Array row = reduce.reads(keys, picking.dim);
  const Array origins = reduce.reads(picking.sorted.origins, picking.dim);
  const Output value = reduce.output(picking.values);
  const Output index = reduce.output(picking.indices);
  const ScalarType counter = reduce.length() > INT32_MAX ? c10::kLong : c10::kInt;
  reduce.run(
      {{counter, counter}, first_greatest},
      [&] {
        return Values{position - bisect(0, position, [&](Value i) { return row.load(i) != x; }), position};
      },
      [&](const Values& best) {
        value.store(row.load(best[1]));
        index.store(origins.load(best[1]));
      });
  return {values, indices};
}

std::tuple<Tensor, Tensor> mode(const Tensor& self, int64_t dim, bool keepdim) {
  Tensor values = new_tensor(0, self.scalar_type(), self.device());
  Tensor indices = new_tensor(0, c10::kLong, self.device());
  return mode_out(self, dim, keepdim, values, indices);
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  structured<at::meta::structured_sort_stable, 2>(m, "sort.stable", sort);
  structured<at::meta::structured_topk, 2>(m, "topk", topk);
  m.impl("kthvalue.values", kthvalue);
  m.impl("median.dim_values", median<false>);
  m.impl("nanmedian.dim_values", median<true>);
  m.impl("median", median_of_all<false>);
  m.impl("nanmedian", median_of_all<true>);
  m.impl("mode", mode);
  m.impl("mode.values", mode_out);
}

}  // namespace torch_vk::sorting_ops
