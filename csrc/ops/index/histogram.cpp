// Counting values into bins.
#include <ATen/native/Histogram.h>

#include "backend/operators/registration.h"
#include "backend/runtime/allocator.h"
#include "engines/ordering/sort.h"
#include "ops/index/indexing.h"

namespace torch_vk::histogram_ops {
namespace {

using at::Tensor;
using Weights = std::optional<Tensor>;

Tensor bincount(const Tensor& self, const Weights& given_weights, int64_t least_bins) {
  check_dtype("bincount", self.scalar_type(), kIntegers);
  TORCH_CHECK(least_bins >= 0, "bincount: minlength should be >= 0");
  TORCH_CHECK(self.dim() == 1, "bincount only supports 1-d non-negative integral inputs.");
  if (self.numel() == 0) return at::zeros({least_bins}, self.options().dtype(c10::kLong));
  Tensor weights = given_weights.value_or(Tensor());
  if (weights.defined()) {
    TORCH_CHECK(weights.sizes() == self.sizes(),
                "bincount: weights should be 1-d and have the same length as input");
    if (weights.scalar_type() != c10::kFloat) weights = weights.to(c10::kDouble);
  }
  const auto [smallest, largest] = self.aminmax();
  TORCH_CHECK(smallest.item<int64_t>() >= 0, "bincount only supports 1-d non-negative integral inputs.");
  const auto last = largest.item<int64_t>();
  TORCH_CHECK(last < INT64_MAX, "bincount: maximum value of input overflowed");
  return tally("bincount", self, std::max(last + 1, least_bins), weights);
}

// histc's rule for equal bins, rounded at the CPU's steps. It can disagree with the edges in the last place.
Value bin_by_scaling(Value x, Value low, Value high, Value bins, ScalarType dtype) {
  if (x.is_integral()) return (convert(x, c10::kLong) - low) * bins / (convert(high, c10::kLong) - low);
  const Value scaled = cast(cast(x - low, dtype) * cast(bins, dtype), dtype);
  return convert(cast(scaled / cast(high - low, dtype), dtype), bins.type());
}

// Moves each point's place on by its bin along one more axis. A point outside the edges goes to `outside`.
void add_axis(const Tensor& values, const Tensor& edges, bool searches, int64_t outside,
              const Tensor& earlier, const Tensor& places) {
  Map map("histogram", places);
  const Value x = map.input(values);
  const Value so_far = map.input(earlier);
  const Array edge = map.reads(edges);
  const Value nowhere = map.index(outside);
  const Output y = map.output(places);
  map.specialize(searches);
  map.run(
      [&] {
        const Value bins = edge.size(0) - 1;
        const Value low = edge.load(Value(0));
        const Value high = edge.load(bins);
        const Value found = searches ? bisect(1, bins, [&](Value i) { return edge.load(i) <= x; }) - 1
                                     : bin_by_scaling(x, low, high, bins, edge.pointer().dtype());
        const Value before = so_far.defined() ? so_far : 0;
        y.store(select(x >= low && x <= high && before != nowhere, before * bins + clamp(found, 0, bins - 1),
                       nowhere));
      },
      1 + bisection_steps(edges.numel()));
}

// The last dim of `points` holds their coordinates. Integers are accepted, as histc does on CUDA.
void histogram(const Tensor& points, const Weights& weights, bool density, Tensor& out,
               const at::TensorList& edges, bool searches) {
  check_dtype("histogram", points.scalar_type(), searches ? kFloats : kRealNumbers);
  const int64_t axes = points.size(-1);
  if (axes == 0) {
    out.fill_(density ? std::numeric_limits<double>::quiet_NaN() : 0.0);
    return;
  }
  const Tensor matrix = points.reshape({-1, axes});
  const Tensor places = new_tensor(matrix.size(0), c10::kLong, points.device());
  for (int64_t axis = 0; axis < axes; ++axis)
    add_axis(matrix.select(1, axis), edges[axis], searches, out.numel(), axis > 0 ? places : Tensor(),
             places);
  const Tensor masses = weights && weights->defined()
                            ? weights->reshape(-1).to(compute_type(weights->scalar_type()))
                            : Tensor();
  out.copy_(tally("histogram", places, out.numel() + 1, masses).narrow(0, 0, out.numel()).view(out.sizes()));
  if (!density) return;
  out.div_(out.sum());
  for (int64_t axis = 0; axis < axes; ++axis) out.div_(along_dim(edges[axis].diff(), axis, axes));
}

// PyTorch wants the range on the host, to check it and to space the edges.
void find_range(const Tensor& points, int64_t axes, std::vector<double>& lows, std::vector<double>& highs) {
  const auto [smallest, largest] = points.aminmax(0);
  const Tensor range = at::stack({smallest, largest}).cpu();
  for (int64_t axis = 0; axis < axes; ++axis) {
    lows[axis] = range[0][axis].item<double>();
    highs[axis] = range[1][axis].item<double>();
  }
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  m.impl("bincount", bincount);
  set_stub(at::native::histogramdd_linear_stub, histogram);
  set_stub(at::native::histogramdd_stub, [](const Tensor& points, const Weights& weights, bool density,
                                            Tensor& out, const at::TensorList& edges) {
    histogram(points, weights, density, out, edges, /*searches=*/true);
  });
  set_stub(at::native::histogram_select_outer_bin_edges_stub, find_range);
  shared_kernels(m, {"histc", "histc.out", "histogram.bins_tensor", "histogram.bins_tensor_out",
                     "histogram.bin_ct", "histogram.bin_ct_out", "_histogramdd_bin_edges",
                     "_histogramdd_from_bin_cts", "_histogramdd_from_bin_tensors"});
}

}  // namespace torch_vk::histogram_ops
