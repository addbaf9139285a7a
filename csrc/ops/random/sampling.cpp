// Random choices: permutations, categories and dropout masks.
#include <ATen/native/TensorFactories.h>

#include <bit>

#include "backend/operators/registration.h"
#include "backend/runtime/allocator.h"
#include "engines/core/random.h"
#include "engines/elementwise/map.h"
#include "engines/ordering/sort.h"
#include "engines/rowwise/scan.h"

namespace torch_vk::sampling_ops {
namespace {

using Generator = std::optional<at::Generator>;

// The order of random 64-bit keys, among which ties are too rare to matter.
at::Tensor& randperm(int64_t count, Generator generator, at::Tensor& out) {
  TORCH_CHECK(count >= 0, "randperm: n must be non-negative, got ", count);
  check_dtype("randperm", out.scalar_type(), kRealNumbers);
  at::native::check_supported_max_int_with_precision(count, out);
  out.resize_(count);
  at::Tensor keys = new_tensor(count, c10::kLong, out.device());
  keys.random_(INT64_MIN, std::nullopt, std::move(generator));
  return out.copy_(keys.argsort(/*stable=*/true, 0));
}

// Each row's largest weight, after checking all of them.
at::Tensor largest_weights(const at::Tensor& weights) {
  at::Tensor largest = new_tensor({weights.size(0), 1}, weights.scalar_type(), weights.device());
  Reduce reduce("multinomial", weights, dim_set(1, 2));
  const Value weight = reduce.input(weights);
  const Output y = reduce.output(largest);
  reduce.run(
      Fold(weights.scalar_type(), maximum),
      [&] {
        fault_unless(isfinite(weight) && weight >= 0,
                     "probability tensor contains either `inf`, `nan` or element < 0");
        return Values{weight};
      },
      [&](const Values& most) {
        fault_unless(most[0] > 0, "invalid multinomial distribution (sum of probabilities <= 0)");
        y.store(most[0]);
      });
  return largest;
}

// Weights become integers, whose running totals are exact: a weight of zero is never drawn.
at::Tensor draw_with_replacement(const at::Tensor& weights, int64_t count, const Generator& generator) {
  const at::Tensor totals = new_tensor(weights.sizes(), c10::kLong, weights.device());
  Scan scan("multinomial", weights, 1);
  const Value weight = scan.input(weights);
  const Value largest = scan.input(largest_weights(weights));
  const int bits = 62 - static_cast<int>(std::bit_width<uint64_t>(weights.size(1)));
  const Value unit = scan.scalar(std::ldexp(1.0, bits), compute_type(weights.scalar_type()));
  const Output total = scan.output(totals);
  scan.run(
      Fold::sum(c10::kLong), [&] { return Values{convert(weight / largest * unit, c10::kLong)}; },
      [&](const Values& sum) { total.store(sum[0]); });

  at::Tensor drawn = new_tensor({weights.size(0), count}, c10::kLong, weights.device());
  Map map("multinomial", drawn);
  const Random random(map, generator);
  const Array row = map.reads(totals, 1);
  const Output y = map.output(drawn);
  map.run(
      [&] {
        const Value last = row.size(0) - 1;
        const Value target = convert(random.draw().below(row.load(last)), c10::kLong);
        y.store(bisect(0, last, [&](Value place) { return row.load(place) <= target; }));
      },
      bisection_steps(weights.size(1)));
  return drawn;
}

// The order in which exponential clocks with these rates ring.
at::Tensor draw_without_replacement(const at::Tensor& weights, int64_t count, const Generator& generator) {
  largest_weights(weights);
  const at::Tensor keys = new_tensor(weights.sizes(), compute_type(weights.scalar_type()), weights.device());
  Map map("multinomial", keys);
  const Random random(map, generator);
  const Value weight = map.input(weights);
  const Output key = map.output(keys);
  map.run([&] { key.store(log(weight) - log(random.draw().exponential(weight.type()))); });
  return std::get<1>(keys.topk(count));
}

at::Tensor multinomial(const at::Tensor& self, int64_t count, bool replacement, Generator generator) {
  TORCH_CHECK(self.dim() == 1 || self.dim() == 2, "multinomial: prob_dist must be 1 or 2 dim");
  TORCH_CHECK(self.is_floating_point(),
              "multinomial only supports floating-point dtypes for input, got: ", self.scalar_type());
  TORCH_CHECK(count > 0, "multinomial: cannot sample n_sample <= 0 samples");
  TORCH_CHECK(replacement || count <= self.size(-1),
              "multinomial: cannot sample n_sample > prob_dist.size(-1) samples without replacement");
  TORCH_CHECK(self.size(-1) <= 1 << 24, "multinomial: number of categories cannot exceed 2^24");
  const at::Tensor weights = self.dim() == 1 ? self.unsqueeze(0) : self;
  const auto draw = replacement || count == 1 ? draw_with_replacement : draw_without_replacement;
  const at::Tensor drawn = draw(weights, count, generator);
  return self.dim() == 1 ? drawn.squeeze_(0) : drawn;
}

std::tuple<at::Tensor, at::Tensor> dropout(const at::Tensor& self, double probability,
                                           std::optional<bool> train) {
  if (!train.value_or(true)) return {self.clone(), at::ones_like(self, c10::kBool)};
  TORCH_CHECK(probability >= 0 && probability <= 1,
              "native_dropout: the probability must be between 0 and 1, but got ", probability);
  check_dtype("native_dropout", self.scalar_type(), kInexact);
  const at::Tensor out = at::empty_like(self);
  const at::Tensor mask = at::empty_like(self, c10::kBool);
  Map map("native_dropout", self);
  const Random random(map, std::nullopt);
  const Value x = map.input(self);
  const Value limit = map.scalar(Random::limit_for(1 - probability), c10::kUInt64);
  const Value scale = map.scalar(probability == 1 ? 0 : 1 / (1 - probability),
                                 compute_type(c10::toRealValueType(self.scalar_type())));
  const Output y = map.output(out);
  const Output kept = map.output(mask);
  map.run([&] {
    const Value keeps = random.draw().happens(limit);
    y.store(x * select(keeps, scale, 0));
    kept.store(keeps);
  });
  return {out, mask};
}

at::Tensor dropout_backward(const at::Tensor& gradient, const at::Tensor& mask, double scale) {
  if (mask.scalar_type() != c10::kBool || !gradient.is_floating_point() || mask.sizes() != gradient.sizes()) {
    return gradient * mask * scale;
  }
  at::Tensor out = at::empty_like(gradient);
  Map map("native_dropout_backward", out);
  const Value x = map.input(gradient);
  const Value kept = map.input(mask);
  const Value factor = map.cast_scalar(scale, compute_type(out.scalar_type()));
  const Output y = map.output(out);
  map.run([&] { y.store(x * select(kept, factor, 0)); });
  return out;
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  m.impl("randperm.generator_out", randperm);
  unstructured(m, "multinomial", multinomial);
  m.impl("native_dropout", dropout);
  m.impl("native_dropout_backward", dropout_backward);
}

}  // namespace torch_vk::sampling_ops
