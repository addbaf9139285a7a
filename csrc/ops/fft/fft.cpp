// The three operators behind torch.fft, stft and istft.
#include <ATen/WrapDimUtilsMulti.h>
#include <ATen/native/SpectralOpsUtils.h>

#include "backend/operators/registration.h"
#include "backend/runtime/allocator.h"
#include "engines/elementwise/map.h"
#include "ops/fft/fft_in_scratch.h"
#include "ops/fft/fft_passes.h"
#include "ops/fft/half_precision.h"

namespace torch_vk::fft_ops {
namespace {

using at::native::fft_norm_mode;
using fft::InSinglePrecision;

c10::DimVector checked_dims(const char* name, const at::Tensor& self, c10::IntArrayRef dims, bool complex) {
  const ScalarType part = c10::toRealValueType(self.scalar_type());
  TORCH_CHECK(self.is_complex() == complex && (part == c10::kFloat || part == c10::kDouble), name,
              ": expected a ", complex ? "complex" : "real",
              " tensor of single or double precision, but got ", self.scalar_type());
  at::dim_list_to_bitset(dims, self.dim());  // refuses repeats
  c10::DimVector wrapped;
  for (const int64_t dim : dims) {
    wrapped.push_back(c10::maybe_wrap_dim(dim, self.dim(), /*wrap_scalar=*/false));
    TORCH_CHECK(self.size(dim) > 0, name, ": Invalid number of data points (0) specified");
  }
  return wrapped;
}

at::Tensor transform_all(at::Tensor x, c10::IntArrayRef dims, bool forward) {
  for (const int64_t dim : dims) x = fft::transform(x, dim, forward);
  return x;
}

double scale_for(int64_t normalization, c10::IntArrayRef sizes, c10::IntArrayRef dims) {
  double points = 1;
  for (const int64_t dim : dims) points *= static_cast<double>(sizes[dim]);
  const auto mode = static_cast<fft_norm_mode>(normalization);
  return mode == fft_norm_mode::none ? 1 : 1 / (mode == fft_norm_mode::by_n ? points : std::sqrt(points));
}

// A new tensor. A real `dtype` takes the real part.
at::Tensor scaled(const at::Tensor& x, double scale, ScalarType dtype) {
  at::Tensor out = new_tensor(x.sizes(), dtype, x.device());
  Map map("fft", out);
  const Value z = map.input(x);
  const Value factor = map.scalar(scale, c10::toRealValueType(dtype));
  const Output y = map.output(out);
  map.run([&] { y.store(z * factor); });
  return out;
}

// The first `kept` frequencies of a real signal of `length` points, from the lower half of its spectrum.
// Those that are their own mirror image come out exactly real.
at::Tensor hermitian(const at::Tensor& spectrum, int64_t dim, int64_t length, int64_t kept, double scale) {
  c10::DimVector sizes(spectrum.sizes());
  sizes[dim] = kept;
  at::Tensor out = new_tensor(sizes, spectrum.scalar_type(), spectrum.device());
  Map map("fft", out);
  const Array given = map.reads(spectrum, dim);
  const Value period = map.index(length);
  const Value factor = map.scalar(scale, c10::toRealValueType(spectrum.scalar_type()));
  const Value k = map.coordinate(dim);
  const Output y = map.output(out);
  map.run([&] { y.store(fft::mirrored(k, period, [&](Value i) { return given.load(i) * factor; })); });
  return out;
}

// Along one dim, with its scale.
at::Tensor transform_one(const at::Tensor& x, const fft::Transform& it) {
  using enum fft::Kind;
  at::Tensor result = fft::transform_in_scratch(x, it);
  if (result.defined()) return result;
  const ScalarType part = c10::toRealValueType(x.scalar_type());
  if (it.kind == kFromReal) {
    const at::Tensor signal = new_tensor(x.sizes(), c10::toComplexType(part), x.device()).copy_(x);
    return hermitian(fft::transform(signal, it.dim, true), it.dim, it.length, it.kept, it.scale);
  }
  if (it.kind == kToReal)
    return scaled(fft::transform(hermitian(x, it.dim, it.length, it.length, 1), it.dim, false), it.scale,
                  part);
  result = fft::transform(x, it.dim, it.kind == kForward);
  return it.scale == 1 && !result.is_alias_of(x) ? result : scaled(result, it.scale, x.scalar_type());
}

at::Tensor complex_to_complex(const at::Tensor& self, c10::IntArrayRef dim, int64_t normalization,
                              bool forward) {
  c10::DimVector dims = checked_dims("_fft_c2c", self, dim, true);
  if (dims.empty()) return self.clone();
  const double scale = scale_for(normalization, self.sizes(), dims);
  const int64_t last = dims.pop_back_val();
  return transform_one(
      transform_all(self, dims, forward),
      {forward ? fft::Kind::kForward : fft::Kind::kBackward, last, self.size(last), self.size(last), scale});
}

at::Tensor real_to_complex(const at::Tensor& self, c10::IntArrayRef dim, int64_t normalization,
                           bool onesided) {
  c10::DimVector dims = checked_dims("_fft_r2c", self, dim, false);
  TORCH_CHECK(!dims.empty(), "_fft_r2c: expected at least one dim");
  const double scale = scale_for(normalization, self.sizes(), dims);
  const int64_t last = dims.pop_back_val();
  const int64_t length = self.size(last);
  const at::Tensor spectrum =
      transform_one(self, {fft::Kind::kFromReal, last, length, onesided ? length / 2 + 1 : length, scale});
  return transform_all(spectrum, dims, true);
}

at::Tensor complex_to_real(const at::Tensor& self, c10::IntArrayRef dim, int64_t normalization,
                           int64_t length) {
  c10::DimVector dims = checked_dims("_fft_c2r", self, dim, true);
  TORCH_CHECK(!dims.empty(), "_fft_c2r: expected at least one dim");
  const int64_t last = dims.back();
  TORCH_CHECK(length > 0 && length / 2 < self.size(last), "_fft_c2r: ", self.size(last),
              " frequencies do not give ", length, " points");
  const at::Tensor half = transform_all(self.narrow(last, 0, length / 2 + 1),
                                        c10::IntArrayRef(dims).slice(0, dims.size() - 1), false);
  c10::DimVector sizes(half.sizes());
  sizes[last] = length;
  return transform_one(half,
                       {fft::Kind::kToReal, last, length, length, scale_for(normalization, sizes, dims)});
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  unstructured(m, "_fft_c2c", InSinglePrecision<complex_to_complex>::call);
  unstructured(m, "_fft_r2c", InSinglePrecision<real_to_complex>::call);
  unstructured(m, "_fft_c2r", InSinglePrecision<complex_to_real>::call);
}

}  // namespace torch_vk::fft_ops
