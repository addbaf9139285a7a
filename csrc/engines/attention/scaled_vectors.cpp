#include "engines/attention/scaled_vectors.h"

#include "backend/runtime/allocator.h"
#include "engines/rowwise/rows.h"

namespace torch_vk::attention {

ScaledVectors::ScaledVectors(const at::Tensor& vectors, const at::Tensor& unfit) {
  constexpr int kBias = 127;
  constexpr int kFractionBits = 23;
  // Below the largest element's, float16's subnormals still have bfloat16's 8 bits.
  constexpr int kExactBinades = 31;
  // Within this, no step of scaling a dot product back leaves float32's range.
  constexpr int kMostExponent = 105;
  constexpr int64_t kPack = 8;

  const int64_t key_heads = unfit.size(1);
  const auto grouped = [&](const at::Tensor& tensor) { return tensor.unflatten(1, {key_heads, -1}); };
  const at::Tensor given = grouped(vectors);
  c10::DimVector sizes(vectors.sizes());
  sizes[3] = ceil_div(sizes[3], kPack) * kPack;
  halves = new_tensor(sizes, c10::kHalf, vectors.device()).narrow(3, 0, vectors.size(3));
  bounds =
      new_tensor({given.size(0), key_heads, given.size(3), given.size(2), 1}, c10::kFloat, vectors.device());

  Rows rows("attention", given, dim_set(4, 5));
  rows.name_method("scaled_vectors");
  const Value x = rows.input(given);
  const Output half = rows.output(grouped(halves));
  const Output bound = rows.output(bounds.transpose(2, 3));
  const Array flag = rows.writes(unfit.view({given.size(0), key_heads, 1, 1, 1}), 4);
  // Taking one from a magnitude's bits sends zero to the top.
  const Fold extremes({c10::kUInt32, c10::kUInt32}, [](const Values& a, const Values& b) {
    return Values{maximum(a[0], b[0]), minimum(a[1], b[1])};
  });
  rows.run([&] {
    const Values found =
        rows.fold(extremes, [&] { return Values{magnitude_bits(x), magnitude_bits(x) - 1}; });
    const auto exponent_of = [](Value bits) { return convert(bits >> kFractionBits, c10::kInt) - kBias; };
    const auto power_of_two = [](Value power) { return float_from_bits((power + kBias) << kFractionBits); };
    const Value top = exponent_of(found[0]);
    const Value above = clamp(top, -kMostExponent, kMostExponent) + 1;
    const Value empty = found[0] == 0;
    const Value fits = empty || (above == top + 1 && top - exponent_of(found[1] + 1) <= kExactBinades);
    rows.once([&] {
      bound.store(select(empty, 0, power_of_two(above)));
      when(!fits, [&] { flag.pointer().atomic_max(flag.offset({0}), 1); });
    });
    const Value factor = power_of_two(kTopExponent - above);
    rows.each([&] { half.store(x * factor); });
  });
}

const at::Tensor& Scaling::unfit(const at::Tensor& key) {
  if (!unfit_.defined()) unfit_ = new_tensor({key.size(0), key.size(1)}, c10::kInt, key.device()).zero_();
  return unfit_;
}

const ScaledVectors& Scaling::of_keys(const at::Tensor& vectors) {
  for (const auto& [source, scaled] : known_) {
    if (source.const_data_ptr() == vectors.const_data_ptr() && source.strides() == vectors.strides() &&
        source.size(3) == vectors.size(3) && source.size(2) >= vectors.size(2) &&
        source.is_neg() == vectors.is_neg()) {
      return scaled;
    }
  }
  return known_.emplace_back(vectors, ScaledVectors(vectors, unfit_)).second;
}

}  // namespace torch_vk::attention
