// Tensors whose elements follow from their position.
#include <ATen/native/Fill.h>
#include <ATen/native/RangeUtils.h>

#include "backend/registration.h"
#include "launch/map.h"

namespace torch_vk::fill_ops {
namespace {

void fill(at::TensorIterator& iter, const c10::Scalar& value) {
  Map map("fill", iter.output_base());
  const Value x = map.scalar(value, iter.dtype());
  const Output y = map.output(iter.output_base());
  map.run([&] { y.store(x); });
}

// The CPU counts in a wider type than it stores.
ScalarType counting_type(ScalarType dtype) {
  if (c10::isIntegralType(dtype, /*includeBool=*/false)) return c10::kLong;
  return c10::isReducedFloatingType(dtype) ? c10::kFloat : c10::kDouble;
}

at::Tensor& arange(const c10::Scalar& start, const c10::Scalar& end, const c10::Scalar& step,
                   at::Tensor& out) {
  check_dtype("arange", out.scalar_type(), kRealNumbers);
  const int64_t count = out.scalar_type() == c10::kLong
                            ? at::native::compute_arange_size<int64_t>(start, end, step)
                            : at::native::compute_arange_size<double>(start, end, step);
  if (out.numel() != count) at::native::resize_output(out, count);
  Map map("arange", out);
  const Value first = map.scalar(start, counting_type(out.scalar_type()));
  const Value stride = map.scalar(step, counting_type(out.scalar_type()));
  const Value position = map.position();
  const Output y = map.output(out);
  map.run([&] { y.store(first + stride * position); });
  return out;
}

at::Tensor& linspace(const c10::Scalar& start, const c10::Scalar& end, int64_t steps, at::Tensor& out) {
  TORCH_CHECK(steps >= 0, "number of steps must be non-negative");
  if (out.numel() != steps) out.resize_(steps);
  if (steps == 1) return out.fill_(start);
  const ScalarType dtype = out.scalar_type();
  check_dtype("linspace", dtype, kNumbers);
  const ScalarType type =
      c10::isIntegralType(dtype, /*includeBool=*/false) ? c10::kDouble : compute_type(dtype);
  Map map("linspace", out);
  const Value first = map.scalar(start, dtype);
  const Value last = map.scalar(end, dtype);
  const Value gaps = map.index(steps - 1);
  const Value position = map.position();
  const Output y = map.output(out);
  map.run([&] {
    // From the nearer end, so that both ends are exact.
    const Value step = (convert(last, type) - first) / gaps;
    const Value from_first = position < (gaps + 1) >> 1;
    y.store(select(from_first, first, last) + step * select(from_first, position, position - gaps));
  });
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

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  set_stub(at::native::fill_stub, fill);
  shared_kernels(m, {"fill_.Scalar", "fill_.Tensor", "zero_"});
  m.impl("arange.start_out", arange);
  m.impl("linspace.out", linspace);
  m.impl("eye.m_out", eye);
  m.impl("eye.out", [](int64_t size, at::Tensor& out) -> at::Tensor& { return eye(size, size, out); });
}

}  // namespace torch_vk::fill_ops
