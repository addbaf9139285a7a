// The distinct elements or slices of a tensor. No NaN equals another.
#include "backend/runtime/allocator.h"
#include "engines/ordering/compaction.h"
#include "engines/ordering/sort.h"
#include "ops/index/indexing.h"

namespace torch_vk::unique_ops {
namespace {

using at::Tensor;
using Uniques = std::tuple<Tensor, Tensor, Tensor>;  // values, inverse, counts

// Whether each slice along the first dim differs from the one before.
Tensor differs_from_previous(const Tensor& slices) {
  const Tensor differs = new_tensor(slices.sizes(), c10::kBool, slices.device());
  Map map("unique", differs);
  const Value position = map.coordinate(0);
  const Array line = map.reads(slices, 0);
  const Output y = map.output(differs);
  map.run([&] { y.store(position == 0 || line.load(position) != line.load(maximum(position - 1, 0))); });
  return slices.dim() == 1 ? differs : differs.flatten(1).any(1);
}

// Groups the equal neighbours among `slices`. Those stand for the slices of `self` at `origins`, if given.
Uniques group(const Tensor& self, const Tensor& slices, const Tensor& origins, bool with_inverse,
              bool with_counts) {
  const Tensor opens_group = differs_from_previous(slices);
  const Tensor opened = count_up_to_each("unique", opens_group);
  const int64_t groups = total_count(opened);
  const auto new_indices = [&](int64_t count) { return new_tensor(count, c10::kLong, self.device()); };
  const Tensor firsts = new_indices(groups);
  const Tensor inverse = new_indices(with_inverse ? slices.size(0) : 0);

  Map map("unique", opens_group);
  const Value opens = map.input(opens_group);
  const Value count = map.input(opened);
  const Value origin = origins.defined() ? map.input(origins) : map.position();
  const Pointer first_of = map.pointer(firsts, true);
  const Pointer group_of = map.pointer(inverse, true);  // stores to an empty tensor do nothing
  map.run([&] {
    when(opens, [&] { first_of.store(count - 1, origin); });
    group_of.store(origin, count - 1);
  });
  return {select_slices("unique", self, 0, firsts), inverse,
          with_counts ? tally("unique", opened, groups + 1).narrow(0, 1, groups).clone() : new_indices(0)};
}

Uniques unique_elements(const Tensor& self, bool consecutive, bool with_inverse, bool with_counts) {
  check_dtype("unique", self.scalar_type(), kOrdered);
  const Tensor flat = self.reshape(-1);
  const SortedRows order = consecutive ? SortedRows{flat, {}} : sorted_rows("unique", flat, 0);
  const auto [values, inverse, counts] = group(flat, order.keys, order.origins, with_inverse, with_counts);
  return {values, with_inverse ? inverse.view(self.sizes()) : inverse, counts};
}

// For each element of a matrix, how many in its row go before it.
Tensor ranks_in_rows(const Tensor& matrix) {
  const SortedRows sorted = sorted_rows("unique", matrix, 1);
  Tensor ranks = new_tensor(matrix.sizes(), c10::kLong, matrix.device());
  Map map("unique", ranks);
  const Value x = map.input(sorted.keys);
  const Value origin = map.input(sorted.origins);
  const Value position = map.coordinate(1);
  const Array row = map.reads(sorted.keys, 1);
  const Array out = map.writes(ranks, 1);
  map.run([&] { out.store(origin, bisect(0, position, [&](Value i) { return row.load(i) != x; })); },
          bisection_steps(matrix.size(1)));
  return ranks;
}

// One key for each column, ordered as the columns are in a dictionary. Each round joins the rows in pairs.
Tensor column_keys(Tensor rows) {
  while (rows.size(0) > 1) {
    const Tensor ranks = ranks_in_rows(rows);
    const Tensor seconds = ranks.slice(0, 1, std::nullopt, 2);
    rows = ranks.slice(0, 0, std::nullopt, 2) * rows.size(1);
    rows.narrow(0, 0, seconds.size(0)).add_(seconds);
  }
  return rows[0];
}

Uniques unique_slices(const Tensor& self, int64_t dim, bool consecutive) {
  check_dtype("unique", self.scalar_type(), kOrdered);
  dim = c10::maybe_wrap_dim(dim, self.dim(), /*wrap_scalar=*/false);
  const auto empty_dims = std::ranges::count(self.sizes(), 0);
  TORCH_CHECK(
      empty_dims == (self.size(dim) == 0 ? 1 : 0),
      "unique: there are 0 sized dimensions other than the selected one, so unique cannot be applied");
  const Tensor slices = self.movedim(dim, 0);
  SortedRows order{slices, {}};
  if (!consecutive && empty_dims == 0)
    order = sorted_rows("unique", column_keys(slices.reshape({slices.size(0), -1}).t()), 0);
  const auto [values, inverse, counts] = group(slices, order.keys, order.origins, true, true);
  return {values.movedim(0, dim), inverse, counts};
}

}  // namespace

// The result is always sorted, as on the CPU.
TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  m.impl("_unique", [](const Tensor& self, bool /*sorted*/, bool with_inverse) {
    const Uniques found = unique_elements(self, false, with_inverse, false);
    return std::tuple(std::get<0>(found), std::get<1>(found));
  });
  m.impl("_unique2", [](const Tensor& self, bool /*sorted*/, bool with_inverse, bool with_counts) {
    return unique_elements(self, false, with_inverse, with_counts);
  });
  m.impl("unique_consecutive", [](const Tensor& self, bool with_inverse, bool with_counts,
                                  std::optional<int64_t> dim) {
    return dim && (self.dim() != 1 || *dim != 0) ? unique_slices(self, *dim, true)
                                                 : unique_elements(self, true, with_inverse, with_counts);
  });
  m.impl("unique_dim", [](const Tensor& self, int64_t dim, bool /*sorted*/, bool /*inverse*/,
                          bool /*counts*/) { return unique_slices(self, dim, false); });
  m.impl("unique_dim_consecutive", [](const Tensor& self, int64_t dim, bool /*inverse*/, bool /*counts*/) {
    return unique_slices(self, dim, true);
  });
}

}  // namespace torch_vk::unique_ops
