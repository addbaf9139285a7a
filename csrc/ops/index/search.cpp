// Operators that look values up in a sorted sequence.
#include <ATen/ScalarOps.h>
#include <ATen/native/BucketizationUtils.h>

#include "backend/operators/registration.h"
#include "backend/runtime/allocator.h"
#include "engines/ordering/scatter.h"
#include "engines/ordering/sort.h"
#include "ops/index/indexing.h"
#include "tune/heuristics.h"

namespace torch_vk::search_ops {
namespace {

using at::Tensor;

Tensor as_tensor(const Tensor& values, c10::Device /*device*/) { return values; }

Tensor as_tensor(const c10::Scalar& value, c10::Device device) {
  return at::native::searchsorted_scalar_tensor(value, device);
}

Tensor in_order(const Tensor& sequence, const Tensor& sorter) {
  TORCH_CHECK(sorter.sizes() == sequence.sizes(),
              "searchsorted(): boundary and sorter must have the same size, but got ", sequence.sizes(),
              " and ", sorter.sizes());
  TORCH_CHECK(sorter.scalar_type() == c10::kLong,
              "searchsorted(): sorter must be a tensor of long dtype but got dtype ", sorter.scalar_type());
  return sequence.gather(-1, checked_places("searchsorted", sorter, sequence.size(-1)));
}

template <class Sought>
Tensor searchsorted(const Tensor& given, const Sought& sought, bool out_int32, bool right,
                    std::optional<std::string_view> side, const std::optional<Tensor>& sorter) {
  const Tensor values = as_tensor(sought, given.device());
  Tensor out = new_tensor(values.sizes(), out_int32 ? c10::kInt : c10::kLong, values.device());
  // PyTorch's check of a sorter would wait for the device.
  at::native::searchsorted_pre_check(given, values, out, out_int32, right, side, /*sorter=*/{});
  const ScalarType dtype = at::result_type(given, values);
  check_dtype("searchsorted", dtype, kRealNumbers);
  const Tensor sequence = sorter && sorter->defined() ? in_order(given, *sorter) : given;

  const Tensor places = at::atleast_1d(out);
  Map map("searchsorted", places);
  const Value x = map.input(values, dtype);
  const Array row =
      map.reads(sequence.dim() == 1 ? along_dim(sequence, places.dim() - 1, places.dim()) : sequence, -1);
  map.specialize(dtype);
  const Value after_equals = map.scalar(right || side == "right", c10::kBool);
  const Output y = map.output(places);
  map.run(
      [&] {
        y.store(bisect(0, row.size(0), [&](Value i) {
          const Value bound = cast(row.load(i), dtype);
          return !select(after_equals, bound > x, bound >= x);
        }));
      },
      bisection_steps(sequence.size(-1)));
  return out;
}

template <class Sought>
Tensor bucketize(const Sought& sought, const Tensor& boundaries, bool out_int32, bool right) {
  TORCH_CHECK(boundaries.dim() == 1, "bucketize: boundaries tensor must be 1 dimension, but got dim(",
              boundaries.dim(), ")");
  return searchsorted(boundaries, sought, out_int32, right, std::nullopt, std::nullopt);
}

void isin(const Tensor& elements, const Tensor& tests, bool /*assume_unique*/, bool invert,
          const Tensor& out) {
  const ScalarType dtype = at::result_type(elements, tests);
  const Tensor flat = tests.reshape(-1).to(dtype);
  Map map("isin", out);
  const bool sorts = map.specialize(flat.numel() > tune::kMostToTryAll);
  const Value x = map.input(elements, dtype);
  const Array set = map.reads(sorts ? sorted_rows("isin", flat, 0).keys : flat);
  const Value inverted = map.scalar(invert, c10::kBool);
  const Output y = map.output(out);
  map.run(
      [&] {
        Variable found(false);
        if (sorts) {
          found = set.load(bisect(0, set.size(0) - 1, [&](Value i) { return set.load(i) < x; })) == x;
        } else {
          loop(0, set.size(0), [&](Value i) { found = found || set.load(i) == x; });
        }
        y.store(found != inverted);
      },
      tune::kMostToTryAll);
}

// `ends` is the running sum of `repeats`.
void check_repeats(const Tensor& repeats, const Tensor& ends, std::optional<int64_t> output_size) {
  Map map("repeat_interleave", repeats);
  const Value count = map.input(repeats);
  const Value total = map.input(ends[-1]);
  const Value promised = map.scalar(output_size.value_or(0), c10::kLong);
  const bool has_promise = map.specialize(output_size.has_value());
  map.run([&] {
    fault_unless(count >= 0, "repeats can not be negative");
    if (has_promise) fault_unless(total == promised, "output_size differs from the sum of repeats");
  });
}

// Each position, as often as `repeats` says.
Tensor repeat_interleave(const Tensor& repeats, std::optional<int64_t> output_size) {
  TORCH_CHECK(repeats.dim() == 1, "repeat_interleave only accept 1D vector as repeat");
  check_dtype("repeat_interleave", repeats.scalar_type(), kIntegers);
  if (repeats.numel() == 0) return at::empty_like(repeats);
  const Tensor running = repeats.cumsum(0);
  check_repeats(repeats, running, output_size);
  Tensor out = at::empty({output_size ? *output_size : running[-1].item<int64_t>()}, repeats.options());
  Map map("repeat_interleave", out);
  const Value position = map.position();
  const Array ends = map.reads(running);
  const Output y = map.output(out);
  map.run([&] { y.store(bisect(0, ends.size(0) - 1, [&](Value i) { return ends.load(i) <= position; })); },
          bisection_steps(repeats.numel()));
  return out;
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  unstructured(m, "searchsorted.Tensor", searchsorted<Tensor>);
  unstructured(m, "searchsorted.Scalar", searchsorted<c10::Scalar>);
  unstructured(m, "bucketize.Tensor", bucketize<Tensor>);
  m.impl("bucketize.Scalar", bucketize<c10::Scalar>);
  structured<at::meta::structured_isin_Tensor_Tensor>(m, "isin.Tensor_Tensor", isin);
  structured<at::native::structured_isin_Tensor_Scalar_out>(m, "isin.Tensor_Scalar");
  structured<at::native::structured_isin_Scalar_Tensor_out>(m, "isin.Scalar_Tensor");
  m.impl("repeat_interleave.Tensor", repeat_interleave);
}

}  // namespace torch_vk::search_ops
