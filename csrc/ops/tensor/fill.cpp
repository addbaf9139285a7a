// Tensors whose elements follow from their position.
#include <ATen/MemoryOverlap.h>
#include <ATen/ScalarOps.h>
#include <ATen/native/Fill.h>
#include <ATen/native/RangeUtils.h>
#include <ATen/native/TensorFactories.h>

#include "backend/operators/registration.h"
#include "engines/elementwise/map.h"
#include "engines/ordering/sort.h"

namespace torch_vk::fill_ops {
namespace {

void fill(at::TensorIterator& iter, const c10::Scalar& value) {
  Map map("fill", iter.output_base());
  // The CPU lets a single element overflow a half type, and `x[index] = -1e9` relies on it.
  const bool rounds = iter.numel() == 1 && c10::isReducedFloatingType(iter.dtype());
  const Value x = map.scalar(
      rounds ? at::detail::scalar_tensor_static(value, iter.dtype(), c10::kCPU).item() : value, iter.dtype());
  const Output y = map.output(iter.output_base());
  map.run([&] { y.store(x); });
}

// The CPU counts in a wider type than it stores.
ScalarType counting_type(ScalarType dtype) {
  if (c10::isIntegralType(dtype, /*includeBool=*/false)) return c10::kLong;
  if (c10::isComplexType(dtype)) return c10::kComplexDouble;
  return c10::isReducedFloatingType(dtype) ? c10::kFloat : c10::kDouble;
}

at::Tensor& count_from(const char* name, const c10::Scalar& start, const c10::Scalar& step, int64_t count,
                       at::Tensor& out) {
  if (out.numel() != count) at::native::resize_output(out, count);
  at::assert_no_internal_overlap(out);
  Map map(name, out);
  const Value first = map.scalar(start, counting_type(out.scalar_type()));
  const Value stride = map.scalar(step, counting_type(out.scalar_type()));
  const Value position = map.position();
  const Output y = map.output(out);
  map.run([&] { y.store(first + stride * position); });
  return out;
}

at::Tensor& arange(const c10::Scalar& start, const c10::Scalar& end, const c10::Scalar& step,
                   at::Tensor& out) {
  check_dtype("arange", out.scalar_type(), TORCH_VK_HAS_COMPLEX_ARANGE ? kNumbers : kRealNumbers);
  const int64_t count = out.scalar_type() == c10::kLong
                            ? at::native::compute_arange_size<int64_t>(start, end, step)
                            : at::native::compute_arange_size<double>(start, end, step);
  return count_from("arange", start, step, count, out);
}

// Unlike arange, this includes its end.
at::Tensor& range(const c10::Scalar& start, const c10::Scalar& end, const c10::Scalar& step,
                  at::Tensor& out) {
  check_dtype("range", out.scalar_type(), kRealNumbers);
  at::native::arange_check_bounds(start, end, step);
  const bool whole = counting_type(out.scalar_type()) == c10::kLong;
  TORCH_CHECK(!whole || step.toLong() != 0, "range: step must be nonzero");
  const int64_t gaps = whole ? (end.toLong() - start.toLong()) / step.toLong()
                             : static_cast<int64_t>((end.toDouble() - start.toDouble()) / step.toDouble());
  return count_from("range", start, step, gaps + 1, out);
}

// Evenly spaced numbers, each counted from the nearer end, so that both ends are exact. They are rounded
// where the CPU rounds, because histograms compare with them.
class Spacing {
 public:
  Spacing(Map& map, const c10::Scalar& start, const c10::Scalar& end, const at::Tensor& out, ScalarType dtype)
      : first_(map.scalar(start, out.scalar_type())),
        last_(map.scalar(end, out.scalar_type())),
        gaps_(map.index(out.numel() - 1)),
        position_(map.position()),
        dtype_(map.specialize(dtype)) {}

  Value here() const {
    const Value step = rounded(rounded(convert(last_, compute_type(dtype_)) - first_) / rounded(gaps_));
    const Value from_first = position_ < (gaps_ + 1) >> 1;
    const Value end = select(from_first, first_, last_);
    const Value steps = rounded(select(from_first, position_, position_ - gaps_));
    // The CPU fuses these; a driver need not, but in float64 the product of two floats is exact.
    if (dtype_ == c10::kFloat) return end + convert(step, c10::kDouble) * steps;
    return dtype_ == c10::kDouble ? fma(step, steps, end) : end + rounded(step * steps);
  }

 private:
  Value rounded(Value x) const { return cast(x, dtype_); }

  Value first_;
  Value last_;
  Value gaps_;
  Value position_;
  ScalarType dtype_;
};

void prepare_steps(const char* name, int64_t steps, const at::Tensor& out) {
  TORCH_CHECK(steps >= 0, name, ": number of steps must be non-negative");
  check_dtype(name, out.scalar_type(), kNumbers);
  if (out.numel() != steps) out.resize_(steps);
  at::assert_no_internal_overlap(out);
}

at::Tensor& linspace(const c10::Scalar& start, const c10::Scalar& end, int64_t steps, at::Tensor& out) {
  prepare_steps("linspace", steps, out);
  if (steps == 1) return out.fill_(start);
  Map map("linspace", out);
  const bool whole = c10::isIntegralType(out.scalar_type(), /*includeBool=*/false);
  const bool widens = TORCH_VK_SPACES_HALVES_IN_FLOAT && c10::isReducedFloatingType(out.scalar_type());
  const ScalarType dtype = whole ? c10::kDouble : widens ? c10::kFloat : out.scalar_type();
  const Spacing spacing(map, start, end, out, dtype);
  const Output y = map.output(out);
  map.run([&] { y.store(spacing.here()); });
  return out;
}

at::Tensor& logspace(const c10::Scalar& start, const c10::Scalar& end, int64_t steps, double base,
                     at::Tensor& out) {
  prepare_steps("logspace", steps, out);
  if (steps == 1) {
    return out.is_complex() ? out.fill_(std::pow(base, start.toComplexDouble()))
                            : out.fill_(std::pow(base, start.toDouble()));
  }
  Map map("logspace", out);
  const ScalarType dtype = out.is_complex() ? out.scalar_type() : c10::kDouble;
  const Spacing exponents(map, start, end, out, dtype);
  const Value raised = map.scalar(base, dtype);
  const Output y = map.output(out);
  map.run([&] { y.store(pow(raised, exponents.here())); });
  return out;
}

at::Tensor& eye(int64_t rows, int64_t columns, at::Tensor& out) {
  TORCH_CHECK(rows >= 0, "n must be greater or equal to 0, got ", rows);
  TORCH_CHECK(columns >= 0, "m must be greater or equal to 0, got ", columns);
  out.resize_({rows, columns});
  Map map("eye", out);
  const Value off_diagonal = map.offset({1, -1});
  const Output y = map.output(out);
  map.run([&] { y.store(off_diagonal == 0); });
  return out;
}

// The sum of clamp(i, 0, limit) for i up to `last`.
Value sum_of_clamped(Value last, Value limit) {
  const Value rising = clamp(last, 0, limit);
  return ((rising * (rising + 1)) >> 1) + maximum(last - limit, 0) * limit;
}

// Each element finds its row by bisection. The upper triangle is what a lower one leaves.
template <bool kUpper>
at::Tensor triangle_indices(int64_t rows, int64_t columns, int64_t offset, std::optional<ScalarType> dtype,
                            std::optional<c10::Layout> layout, std::optional<c10::Device> device,
                            std::optional<bool> /*pin_memory*/) {
  const char* const name = kUpper ? "triu_indices" : "tril_indices";
  at::native::check_args(rows, columns, layout);
  check_dtype(name, dtype.value_or(c10::kLong), kRealNumbers);
  const int64_t lower_offset = std::clamp(offset, -rows, columns) - (kUpper ? 1 : 0);
  const int64_t lower_count = at::native::get_tril_size(rows, columns, lower_offset);
  const int64_t count = kUpper ? rows * columns - lower_count : lower_count;
  at::Tensor out = at::empty({2, count}, at::dtype(dtype.value_or(c10::kLong)).device(device));
  Map map(name, out.device(), count);
  const Value position = map.position();
  const Value height = map.index(rows);
  const Value width = map.scalar(columns, c10::kLong);
  const Value edge = map.scalar(lower_offset, c10::kLong);
  const Output row_out = map.output(out[0]);
  const Output column_out = map.output(out[1]);
  const auto count_above = [&](Value row) {
    const Value lower = sum_of_clamped(row + edge, width) - sum_of_clamped(edge, width);
    return kUpper ? row * width - lower : lower;
  };
  map.run(
      [&] {
        const Value row = bisect(0, height, [&](Value i) { return count_above(i + 1) <= position; });
        row_out.store(row);
        column_out.store(position - count_above(row) + (kUpper ? maximum(row + edge + 1, 0) : 0));
      },
      bisection_steps(rows));
  return out;
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  set_stub(at::native::fill_stub, fill);
  shared_kernels(m, {"fill_.Scalar", "fill_.Tensor", "zero_"});
  m.impl("arange.start_out", arange);
  m.impl("range.out", range);
  m.impl("linspace.out", linspace);
  m.impl("logspace.out", logspace);
  m.impl("tril_indices", triangle_indices<false>);
  m.impl("triu_indices", triangle_indices<true>);
  m.impl("eye.m_out", eye);
  m.impl("eye.out", [](int64_t size, at::Tensor& out) -> at::Tensor& { return eye(size, size, out); });
}

}  // namespace torch_vk::fill_ops
