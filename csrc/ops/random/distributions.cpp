// Distributions that are drawn by rejection, with a parameter for each element.
#include <ATen/ExpandUtils.h>

#include <numbers>

#include "backend/operators/registration.h"
#include "backend/runtime/allocator.h"
#include "engines/core/random.h"
#include "engines/elementwise/map.h"

namespace torch_vk::distributions_ops {
namespace {

using Generator = std::optional<at::Generator>;

// Each method accepts more than two tries in three, so this many never all fail.
constexpr int kMostTries = 64;
constexpr int kUsualRounds = 8;
// From this mean on, counts are drawn by rejection instead of by inversion.
constexpr int kLeastRejectedMean = 10;

// The first candidate that is accepted. `attempt` gives {candidate, accepted}.
Value first_accepted(ScalarType type, c10::function_ref<Values(Value number)> attempt) {
  Variable result(convert(0, type));
  loop(0, kMostTries, [&](Value number) {
    const Values tried = attempt(number);
    result = tried[0];
    break_if(tried[1]);
  });
  return result;
}

// A gamma variate as factor * exp(exponent), since small shapes give numbers that underflow.
struct Gamma {
  Value factor;
  Value exponent;
};

// Marsaglia and Tsang's method (2000).
Gamma draw_gamma(const Random& random, Value shape) {
  const ScalarType type = shape.type();
  const Value centre = select(shape < 1, shape + 1, shape) - 1.0 / 3;
  const Value width = 1 / sqrt(9 * centre);
  const Value factor = first_accepted(type, [&](Value number) {
    const Value normal = random.draw(2 * number + 1).normal(type);
    const Value y = width * normal;
    const Value log_chance = normal * normal * 0.5 + centre * (3 * (log1p(y) - y) - y * y * (3 + y));
    const Value accepted = y > -1 && -random.draw(2 * number + 2).exponential(type) < log_chance;
    return Values{centre * square(1 + y) * (1 + y), accepted || !isfinite(centre)};
  });
  return {factor, value_if(shape < 1, [&] { return -random.draw(0).exponential(type) / shape; }, 0)};
}

// The logarithm of the Poisson probability of mean + excess, in a form whose large terms do not cancel.
Value log_poisson(Value mean, Value excess) {
  const Value k = mean + excess;
  const Value stirling_rest = 1 / (12 * k + 2 / (5 * k + 53 / (42 * k + 1170 / (53 * k))));
  const Value regular =
      excess - k * log1p(excess / mean) - 0.5 * log(2 * std::numbers::pi * k) - stirling_rest;
  return select(k < 0.5, -mean, regular);
}

// Walks up from zero. `ratio` takes the probability of k to that of k + 1.
Value count_by_inversion(const Random& random, Value chance_of_zero,
                         c10::function_ref<Value(Value k)> ratio) {
  const Value target = random.draw().uniform(chance_of_zero.type());
  Variable k(convert(0, target.type()));
  Variable chance(chance_of_zero);
  Variable total(chance_of_zero);
  loop_while([&] { return total <= target; },
             [&] {
               chance = chance * ratio(k);
               const Value next = total + chance;
               break_if(!(next > total));  // rounding has left the total short of 1
               total = next;
               k += 1;
             });
  return k;
}

// Hörmann's transformed rejection (1993), whose hat has these parameters.
struct Hat {
  Value a, b, centre, height;
};

Value count_by_rejection(const Random& random, const Hat& hat, Value most,
                         c10::function_ref<Value(Value)> log_chance) {
  const ScalarType type = hat.a.type();
  const Value whole = floor(hat.centre);
  return first_accepted(type, [&](Value number) {
    const RandomBits bits = random.draw(number);
    const Value u = bits.uniform(type, 0) - 0.5;
    const Value margin = 0.5 - abs(u);
    const Value k = whole + floor((2 * hat.a / margin + hat.b) * u + (hat.centre - whole));
    const Value level = (1 - bits.uniform(type, 1)) * hat.height / (hat.a / square(margin) + hat.b);
    return Values{k, k >= 0 && k <= most && log(level) <= log_chance(k)};
  });
}

// `small` runs where the mean is below kLeastRejectedMean, and `large` where it is not and is finite.
Value by_mean(Value mean, c10::function_ref<Value()> small, c10::function_ref<Value()> large) {
  return value_if(mean < kLeastRejectedMean, small,
                  value_if(mean >= kLeastRejectedMean && isfinite(mean), large, mean));
}

Value draw_poisson(const Random& random, Value rate, Value /*unused*/) {
  fault_unless(rate >= 0, "invalid Poisson rate, expected rate to be non-negative");
  return by_mean(
      rate, [&] { return count_by_inversion(random, exp(-rate), [&](Value k) { return rate / (k + 1); }); },
      [&] {
        const Value b = 0.931 + 2.53 * sqrt(rate);
        const Hat hat{0.02483 * b - 0.059, b, rate + 0.43, 1.1239 + 1.1328 / (b - 3.4)};
        return count_by_rejection(random, hat, kInfinity,
                                  [&](Value k) { return log_poisson(rate, k - rate); });
      });
}

Value draw_binomial(const Random& random, Value count, Value probability) {
  const Value trials = maximum(count, 0);
  const Value p = maximum(minimum(probability, 1 - probability), 0);
  const Value mean = trials * p;
  const auto small = [&] {
    const Value odds = p / (1 - p);
    return count_by_inversion(random, exp(trials * log1p(-p)),
                              [&](Value k) { return odds * (trials - k) / (k + 1); });
  };
  const auto large = [&] {
    const Value deviation = sqrt(mean * (1 - p));
    const Value b = 1.15 + 2.53 * deviation;
    const Hat hat{0.0248 * b - 0.0873 + 0.01 * p, b, mean + 0.5, (2.83 + 5.1 / b) * deviation};
    const Value mode = floor(mean + p);
    // Successes and failures are Poisson counts with a given sum. The loop keeps one copy of the formula.
    return count_by_rejection(random, hat, trials, [&](Value k) {
      Variable log_ratio(convert(0, k.type()));
      loop(0, 4, [&](Value term) {
        const Value excess = select(term & 2, mode, k) - mean;
        const Value log_chance =
            log_poisson(select(term & 1, trials - mean, mean), select(term & 1, -excess, excess));
        log_ratio += select(term & 2, -log_chance, log_chance);
      });
      return Value(log_ratio);
    });
  };
  const Value rarer = by_mean(mean, small, large);
  return select(probability > 0.5, trials - rarer, rarer);
}

using Sampler = Value (*)(const Random& random, Value first, Value second);

at::Tensor draw_each(const char* name, const at::Tensor& first, const at::Tensor& second, ScalarType dtype,
                     const Generator& generator, Sampler sampler) {
  check_dtype(name, first.scalar_type(), kFloats);
  at::Tensor out = new_tensor(first.sizes(), dtype, first.device());
  Map map(name, out);
  const Random random(map, generator);
  const Value a = map.input(first);
  const Value b = map.input(second);
  const Output y = map.output(out);
  map.specialize(sampler);
  map.run([&] { y.store(sampler(random, a, b)); }, kUsualRounds);
  return out;
}

// Samples stay strictly inside their support, where the density's logarithm is finite.
std::pair<double, double> inner_bounds(ScalarType dtype) {
  return AT_DISPATCH_FLOATING_TYPES_AND2(c10::kHalf, c10::kBFloat16, dtype, "gamma", [] {
    using Limits = std::numeric_limits<scalar_t>;
    return std::pair<double, double>{Limits::min(), 1 - static_cast<double>(Limits::epsilon()) / 2};
  });
}

at::Tensor standard_gamma(const at::Tensor& shape, Generator generator) {
  const ScalarType dtype = shape.scalar_type();
  check_dtype("_standard_gamma", dtype, kFloats);
  return draw_each("_standard_gamma", shape, at::scalar_tensor(inner_bounds(dtype).first, dtype), dtype,
                   generator, [](const Random& random, Value own_shape, Value least) {
                     const Gamma drawn = draw_gamma(random, own_shape);
                     return maximum(drawn.factor * exp(drawn.exponent), least);
                   });
}

at::Tensor sample_dirichlet(const at::Tensor& shapes, Generator generator) {
  const ScalarType dtype = shapes.scalar_type();
  const at::Tensor logs = draw_each("_sample_dirichlet", shapes, {}, compute_type(dtype), generator,
                                    [](const Random& random, Value shape, Value /*unused*/) {
                                      const Gamma drawn = draw_gamma(random, shape);
                                      return log(drawn.factor) + maximum(drawn.exponent, -1e38);
                                    });
  const auto [least, most] = inner_bounds(dtype);
  return logs.softmax(-1).clamp_(least, most).to(dtype);
}

at::Tensor poisson(const at::Tensor& rate, Generator generator) {
  return draw_each("poisson", rate, {}, rate.scalar_type(), generator, draw_poisson);
}

at::Tensor binomial(const at::Tensor& count, const at::Tensor& probability, Generator generator) {
  TORCH_CHECK_VALUE(count.is_floating_point() && count.dtype() == probability.dtype(),
                    "binomial: expected a count and a probability of one floating-point dtype, but got ",
                    count.scalar_type(), " and ", probability.scalar_type());
  const at::Tensor trials = count.expand(at::infer_size_dimvector(count.sizes(), probability.sizes()));
  return draw_each("binomial", trials, probability, count.scalar_type(), generator, draw_binomial);
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  m.impl("_standard_gamma", standard_gamma);
  m.impl("_sample_dirichlet", sample_dirichlet);
  m.impl("poisson", poisson);
  m.impl("binomial", binomial);
}

}  // namespace torch_vk::distributions_ops
