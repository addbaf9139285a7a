// Sums, means and maxima over bags of a table's rows, without storing the rows.
#include "backend/operators/registration.h"
#include "backend/runtime/allocator.h"
#include "engines/ordering/scatter.h"
#include "engines/rowwise/runs.h"
#include "ops/index/indexing.h"
#include "ops/index/segments.h"

namespace torch_vk::embedding_bag_ops {
namespace {

using at::Tensor;
using Optional = std::optional<Tensor>;

constexpr auto kName = "embedding_bag";

enum Mode : uint8_t { kSum, kMean, kMax };

// Within a kernel over [index, feature]: the table's element that the current index names.
class Lookup {
 public:
  Lookup(Iteration& iteration, const Tensor& table, const Tensor& indices, int64_t padding)
      : column_(iteration.reads(table, 0)),
        index_(iteration.input(indices.unsqueeze(1))),
        padding_(iteration.index(padding)) {}

  Value index() const { return index_; }
  Value is_padding() const { return padding_ >= 0 && index_ == padding_; }
  Value element() const { return column_.load(check_index(index_, column_.size(0)).index); }

 private:
  Array column_;
  Value index_;
  Value padding_;
};

struct Bags {
  Tensor table;
  Tensor indices;
  Tensor owners;  // the bag of each index, or -1
  Tensor sizes;   // without padding; not counted for sums
  int64_t padding;

  Runs runs() const { return {kName, {indices.numel(), table.size(1)}, 0, owners.unsqueeze(1)}; }
};

void sum_bags(const Bags& bags, const Tensor& weights, bool averages, const Tensor& out) {
  Runs runs = bags.runs();
  const Lookup lookup(runs, bags.table, bags.indices, bags.padding);
  const Value weight = runs.input(weights.defined() ? weights.reshape({-1, 1}) : weights);
  const Pointer sizes = runs.pointer(averages ? bags.sizes : Tensor(), false);
  const Array column = runs.writes(out, 0);
  runs.run_each(
      Fold::by_run(bags.owners.scalar_type(), out.scalar_type(), plus),
      [&] {
        const Value x = lookup.element();
        return Values{select(lookup.is_padding(), 0, weight.defined() ? x * weight : x)};
      },
      [&](const Values& run) {
        column.store(runs.place(), sizes.defined() ? run[1] / maximum(sizes.load(runs.place()), 1) : run[1]);
      });
}

// Of two (bag, value, row) triples, where padding has row -1.
Values larger_in_bag(const Values& a, const Values& b) {
  const Value second = a[0] != b[0] || a[2] < 0 || (b[2] >= 0 && b[1] > a[1]);
  return {b[0], select(second, b[1], a[1]), select(second, b[2], a[2])};
}

void maximize_bags(const Bags& bags, const Tensor& out, const Tensor& winners) {
  Runs runs = bags.runs();
  const Lookup lookup(runs, bags.table, bags.indices, bags.padding);
  const Array values = runs.writes(out, 0);
  const Array rows = runs.writes(winners, 0);
  runs.run_each(
      {{bags.owners.scalar_type(), out.scalar_type(), winners.scalar_type()}, larger_in_bag},
      [&] { return Values{lookup.element(), select(lookup.is_padding(), -1, lookup.index())}; },
      [&](const Values& best) {
        when(best[2] >= 0, [&] {
          values.store(runs.place(), best[1]);
          rows.store(runs.place(), best[2]);
        });
      });
}

void check_weights(const Tensor& weights, const Tensor& table, const Tensor& indices, int64_t mode) {
  TORCH_CHECK(mode == kSum, kName, ": per_sample_weights only supported with mode='sum'");
  TORCH_CHECK(weights.dtype() == table.dtype() && weights.dim() == 1 && weights.numel() == indices.numel(),
              kName,
              ": per_sample_weights must be a vector with the table's dtype and one element for each index");
}

std::tuple<Tensor, Tensor, Tensor, Tensor> embedding_bag(const Tensor& table, const Tensor& indices,
                                                         const Tensor& given_offsets, bool /*by_frequency*/,
                                                         int64_t mode, bool /*sparse*/,
                                                         const Optional& given_weights, bool has_last_offset,
                                                         int64_t padding) {
  TORCH_CHECK((indices.dim() == 1 || indices.dim() == 2) && given_offsets.dim() == 1 && table.dim() == 2,
              kName, ": expected a 2-D weight, 1-D or 2-D indices and 1-D offsets");
  TORCH_CHECK(mode >= kSum && mode <= kMax, kName, ": unknown mode ", mode);
  TORCH_CHECK(!has_last_offset || given_offsets.numel() > 0, kName,
              ": with include_last_offset, the number of offsets should be at least 1");
  check_dtype(kName, table.scalar_type(), kFloats);
  check_index_dtype(kName, indices);
  check_index_dtype(kName, given_offsets);
  const Tensor weights = given_weights.value_or(Tensor());
  if (weights.defined()) check_weights(weights, table, indices, mode);

  const Tensor offsets =
      given_offsets.to(c10::promoteTypes(indices.scalar_type(), given_offsets.scalar_type()));
  const int64_t count = offsets.numel() - (has_last_offset ? 1 : 0);
  const Tensor flat = indices.reshape(-1);
  check_offsets(kName, offsets, flat.numel(), Covers::kTheStart);
  // On the CPU only a sum stops at the last offset; other bags run on to the end of the indices.
  const Tensor owners =
      segment_of_each(kName, mode == kSum ? offsets : offsets.narrow(0, 0, count), flat.numel(), count);
  const Tensor sizes = mode == kSum || count == 0
                           ? at::zeros({count}, offsets.options())
                           : tally(kName, owners, count, (flat != padding).to(offsets.scalar_type()));

  const Bags bags{table, flat, owners, sizes, padding};
  const Tensor out = at::zeros({count, table.size(1)}, table.options());
  const Tensor winners = at::zeros(mode == kMax ? out.sizes() : sizes.sizes(), offsets.options());
  if (mode == kMax) {
    maximize_bags(bags, out, winners);
  } else {
    sum_bags(bags, weights, mode == kMean, out);
  }
  return {out, owners, sizes, winners};
}

Tensor table_backward(const Tensor& grad, const Tensor& indices, const Tensor& owners, const Tensor& sizes,
                      const Tensor& winners, int64_t table_rows, bool by_frequency, int64_t mode,
                      const Optional& weights, int64_t padding) {
  if (mode == kMax || grad.numel() == 0) {
    Tensor table = at::zeros({table_rows, grad.size(1)}, grad.options());
    if (table.numel() > 0)
      Scatter{kName, table, 0, winners, grad.masked_fill(sizes.unsqueeze(1) == 0, 0)}.add();
    return table;
  }
  const Tensor shares = mode == kMean ? grad / sizes.clamp_min(1).unsqueeze(1) : grad;
  // An index in no bag gets the added row of zeros.
  const Tensor rows =
      select_slices(kName, at::constant_pad_nd(shares, {0, 0, 0, 1}), 0, owners, Negatives::kWrap);
  if (weights && weights->defined()) rows.mul_(weights->unsqueeze(1));
  return at::embedding_dense_backward(rows, indices, table_rows, padding, by_frequency);
}

Tensor weights_backward(const Tensor& grad, const Tensor& table, const Tensor& indices, const Tensor& offsets,
                        const Tensor& given_owners, int64_t mode, int64_t padding) {
  TORCH_CHECK(mode == kSum, kName, ": per_sample_weights only supported for mode='sum'");
  const Tensor flat = indices.reshape(-1);
  if (grad.numel() == 0) return at::zeros({flat.numel()}, grad.options());
  const Tensor owners =
      given_owners.numel() > 0 ? given_owners : segment_of_each(kName, offsets, flat.numel(), grad.size(0));
  Tensor out = new_tensor(flat.numel(), grad.scalar_type(), grad.device());
  Reduce reduce(kName, grad.device(), {flat.numel(), grad.size(1)}, dim_set(1, 2));
  const Lookup row(reduce, table, flat, padding);
  const Lookup bag(reduce, grad, owners, -1);
  const Output y = reduce.output(reduce.kept(out));
  reduce.run(
      Fold::sum(grad.scalar_type()),
      [&] {
        return Values{value_if(
            !row.is_padding() && bag.index() >= 0, [&] { return row.element() * bag.element(); }, 0)};
      },
      [&](const Values& total) { y.store(total[0]); });
  return out;
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  m.impl("_embedding_bag", embedding_bag);
  m.impl("_embedding_bag_forward_only", embedding_bag);
  m.impl("_embedding_bag_dense_backward", table_backward);
  m.impl("_embedding_bag_per_sample_weights_backward", weights_backward);
  shared_kernels(m, {"_embedding_bag_backward"});
}

}  // namespace torch_vk::embedding_bag_ops
