// Variance and standard deviation, in two passes. The first finds a centre; the second sums the deviations
// from it and their squares, and corrects for the centre's error. So a large offset costs no accuracy.
#include "backend/operators/outputs.h"
#include "backend/operators/overlap.h"
#include "backend/runtime/allocator.h"
#include "ops/reduce/reduction.h"

namespace torch_vk::variance_ops {
namespace {

using at::Tensor;
using Correction = std::optional<c10::Scalar>;

// A power of two near `size`, by which float32 deviations are divided before they are squared.
// The CPU squares them in float64, where they neither overflow nor vanish.
Value unit_near(Value size) {
  const Value word = call(c10::kUInt32, "f32_bits", clamp(size, 0x1p-120, 0x1p120));
  return call(c10::kFloat, "f32_from_bits", word & 0x7F800000);
}

struct Centres {
  Tensor means;
  Tensor units;  // only for float32
};

Centres find_centres(const char* name, const Tensor& self, DimSet dims, c10::IntArrayRef shape) {
  const ScalarType type = compute_type(self.scalar_type());
  const ScalarType part = c10::toRealValueType(type);
  const bool scaled = part == c10::kFloat;
  Centres centres{new_tensor(shape, type, self.device()),
                  scaled ? new_tensor(shape, part, self.device()) : Tensor()};
  Reduce reduce(name, self, dims);
  const Value x = reduce.input(self);
  const Value share = reduce.cast_scalar(1 / static_cast<double>(reduce.length()), part);
  const Output mean = reduce.output(reduce.kept(centres.means));
  const Output unit = reduce.output(reduce.kept(centres.units));
  reduce.specialize(scaled);
  reduce.run(
      scaled ? Fold::sum({type, part}) : Fold::sum(type),
      [&] {
        const Value term = x * share;
        return scaled ? Values{term, sum_of_parts(term)} : Values{term};
      },
      [&](const Values& sums) {
        mean.store(sums[0]);
        if (scaled) unit.store(unit_near(sums[1]));
      });
  return centres;
}

// `mean` may be undefined.
void measure_spread(const char* name, bool root, const Tensor& self, DimSet dims,
                    const Correction& correction, const Tensor& spread, const Tensor& mean) {
  Reduce reduce(name, self, dims);
  const double freedom = static_cast<double>(reduce.length()) - correction.value_or(1).toDouble();
  if (freedom <= 0) {
    TORCH_WARN(name,
               "(): degrees of freedom is <= 0. Correction should be strictly less than the number of "
               "elements that are reduced.");
  }
  const Centres centres = find_centres(name, self, dims, spread.sizes());
  const ScalarType type = centres.means.scalar_type();
  const ScalarType part = c10::toRealValueType(type);
  const Value x = reduce.input(self);
  const Value centre = reduce.input(reduce.kept(centres.means));
  const Value unit = reduce.input(reduce.kept(centres.units));
  const Value count = reduce.cast_scalar(reduce.length(), part);
  const Value divisor = reduce.cast_scalar(std::max(freedom, 0.0), part);
  const Output spread_out = reduce.output(reduce.kept(spread));
  const Output mean_out = reduce.output(reduce.kept(mean));
  reduce.specialize(root);
  const auto rescaled = [&](Value number) { return unit.defined() ? number * unit : number; };
  reduce.run(
      Fold::sum({type, part}),
      [&] {
        const Value deviation = unit.defined() ? x * (1 / unit) - centre * (1 / unit) : x - centre;
        return Values{deviation, squared_magnitude(deviation)};
      },
      [&](const Values& sums) {
        const Value error = sums[0] / count;
        const Value variance = maximum(sums[1] - real(sums[0] * conj(error)), 0) / divisor;
        spread_out.store(rescaled(root ? sqrt(variance) : rescaled(variance)));
        if (mean_out.defined()) mean_out.store(select(isinf(centre), centre, centre + rescaled(error)));
      });
}

void check_inexact(const char* name, const Tensor& tensor) {
  TORCH_CHECK(tensor.is_floating_point() || tensor.is_complex(), name,
              ": std and var only support floating point and complex dtypes, but got ", tensor.scalar_type());
}

template <bool kRoot>
Tensor& spread_out(const Tensor& self, at::OptionalIntArrayRef dims, const Correction& correction,
                   bool keepdim, Tensor& out) {
  const char* const name = kRoot ? "std" : "var";
  check_inexact(name, self);
  check_inexact(name, out);
  prepare_out(out, reduced_shape(self, dims, keepdim), self.options().dtype(out.dtype()));
  const ScalarType dtype = self.is_complex() ? self.scalar_type() : c10::toRealValueType(out.scalar_type());
  measure_spread(name, kRoot, *apart_from(out, self.to(dtype)), reduced_dims(self, dims), correction, out,
                 {});
  return out;
}

template <bool kRoot>
Tensor spread(const Tensor& self, at::OptionalIntArrayRef dims, const Correction& correction, bool keepdim) {
  Tensor out =
      new_tensor(reduced_shape(self, dims, keepdim), c10::toRealValueType(self.scalar_type()), self.device());
  return spread_out<kRoot>(self, dims, correction, keepdim, out);
}

template <bool kRoot>
std::tuple<Tensor, Tensor> spread_and_mean(const Tensor& self, at::OptionalIntArrayRef dims,
                                           const Correction& correction, bool keepdim) {
  const char* const name = kRoot ? "std_mean" : "var_mean";
  check_inexact(name, self);
  const Tensor mean = new_tensor(reduced_shape(self, dims, keepdim), self.scalar_type(), self.device());
  const Tensor out = new_tensor(mean.sizes(), c10::toRealValueType(self.scalar_type()), self.device());
  measure_spread(name, kRoot, self, reduced_dims(self, dims), correction, out, mean);
  return {out, mean};
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  m.impl("var.correction", spread<false>);
  m.impl("std.correction", spread<true>);
  m.impl("var.correction_out", spread_out<false>);
  m.impl("std.correction_out", spread_out<true>);
  m.impl("var_mean.correction", spread_and_mean<false>);
  m.impl("std_mean.correction", spread_and_mean<true>);
}

}  // namespace torch_vk::variance_ops
