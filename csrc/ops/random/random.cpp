// Filling tensors from the basic distributions.
#include "engines/core/random.h"

#include <ATen/native/UnaryOps.h>

#include <numbers>

#include "backend/operators/registration.h"
#include "engines/elementwise/map.h"

namespace torch_vk::random_ops {
namespace {

namespace native = at::native;

using Generator = std::optional<at::Generator>;
using Sampler = Value (*)(const RandomBits& bits, ScalarType dtype, Value first, Value second);

void sample(const char* name, const at::TensorBase& out, double first, double second,
            const Generator& generator, Sampler sampler, Dtypes accepted = kFloats) {
  check_dtype(name, out.scalar_type(), accepted);
  const ScalarType dtype = c10::isFloatingType(out.scalar_type()) ? out.scalar_type() : c10::kDouble;
  Map map(name, out);
  const Random random(map, generator);
  const Value a = map.cast_scalar(first, compute_type(dtype));
  const Value b = map.cast_scalar(second, compute_type(dtype));
  const Output y = map.output(out);
  map.specialize(dtype);
  map.specialize(sampler);
  map.run([&] { y.store(sampler(random.draw(), dtype, a, b)); });
}

void uniform(at::TensorIteratorBase& iter, double from, double to, Generator generator) {
  sample("uniform", iter.output_base(), from, to, generator,
         [](const RandomBits& bits, ScalarType dtype, Value low, Value high) {
           const Value drawn = cast(low + bits.uniform(dtype) * (high - low), dtype);
           return select(drawn < cast(high, dtype), drawn, low);  // rounding can reach the excluded end
         });
}

void normal(const at::TensorBase& self, double mean, double deviation, Generator generator) {
  sample("normal", self, mean, deviation, generator,
         [](const RandomBits& bits, ScalarType dtype, Value centre, Value scale) {
           return centre + scale * bits.normal(dtype);
         });
}

void log_normal(at::TensorIteratorBase& iter, double mean, double deviation, Generator generator) {
  sample("log_normal", iter.output_base(), mean, deviation, generator,
         [](const RandomBits& bits, ScalarType dtype, Value centre, Value scale) {
           return exp(centre + scale * bits.normal(dtype));
         });
}

void exponential(at::TensorIteratorBase& iter, double rate, Generator generator) {
  sample("exponential", iter.output_base(), rate, 0, generator,
         [](const RandomBits& bits, ScalarType dtype, Value own_rate, Value /*unused*/) {
           return bits.exponential(dtype) / own_rate;
         });
}

void cauchy(at::TensorIteratorBase& iter, double median, double sigma, Generator generator) {
  sample("cauchy", iter.output_base(), median, sigma, generator,
         [](const RandomBits& bits, ScalarType dtype, Value centre, Value scale) {
           // Half a step keeps the angle away from the pole.
           const Value half_step = literal(dtype == c10::kDouble ? 0x1p-54 : 0x1p-25);
           return centre +
                  scale * tan(std::numbers::pi * (bits.uniform(compute_type(dtype)) - 0.5 + half_step));
         });
}

void geometric(at::TensorIteratorBase& iter, double probability, Generator generator) {
  sample(
      "geometric", iter.output_base(), -std::log1p(-probability), 0, generator,
      [](const RandomBits& bits, ScalarType dtype, Value rate, Value /*unused*/) {
        return maximum(ceil(bits.exponential(dtype) / rate), 1);
      },
      kRealNumbers);
}

void bernoulli(const at::TensorBase& self, const at::TensorBase& probability, Generator generator) {
  check_dtype("bernoulli", self.scalar_type(), kOrdered);
  check_dtype("bernoulli", probability.scalar_type(), kFloats);
  Map map("bernoulli", self);
  const Random random(map, generator);
  const Value p = map.input(probability);
  const Output y = map.output(self);
  map.run([&] {
    fault_unless(p >= 0 && p <= 1, "a probability is not between 0 and 1");
    y.store(random.draw().uniform(p.type()) < p);
  });
}

void bernoulli_of_scalar(const at::TensorBase& self, double probability, Generator generator) {
  check_dtype("bernoulli", self.scalar_type(), kOrdered);
  Map map("bernoulli", self);
  const Random random(map, generator);
  const Value limit = map.scalar(Random::limit_for(probability), c10::kUInt64);
  const Output y = map.output(self);
  map.run([&] { y.store(random.draw().happens(limit)); });
}

// A range of 0 stands for 2^64.
void integers(at::TensorIteratorBase& iter, uint64_t range, int64_t base, Generator generator) {
  check_dtype("random", iter.dtype(), kOrdered);
  Map map("random", iter.output_base());
  const Random random(map, generator);
  const Value count = map.raw_scalar(&range, c10::kUInt64);
  const Value first = map.scalar(base, c10::kLong);
  const Output y = map.output(iter.output_base());
  map.run([&] { y.store(first + convert(random.draw().below(count), c10::kLong)); });
}

// From 0 up to the largest number below which the dtype holds every integer.
void representable_integers(at::TensorIteratorBase& iter, Generator generator) {
  const ScalarType dtype = iter.dtype();
  const int digits = AT_DISPATCH_ALL_TYPES_AND3(c10::kBool, c10::kHalf, c10::kBFloat16, dtype, "random",
                                                [] { return std::numeric_limits<scalar_t>::digits; });
  integers(iter, (uint64_t{1} << digits) + (c10::isFloatingType(dtype) ? 1 : 0), 0, std::move(generator));
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  set_stub(native::uniform_stub, uniform);
  set_stub(native::normal_stub, normal);
  set_stub(native::log_normal_stub, log_normal);
  set_stub(native::exponential_stub, exponential);
  set_stub(native::cauchy_stub, cauchy);
  set_stub(native::geometric_stub, geometric);
  set_stub(native::bernoulli_tensor_stub, bernoulli);
  set_stub(native::bernoulli_scalar_stub, bernoulli_of_scalar);
  set_stub(native::random_from_to_stub, integers);
  set_stub(native::random_stub, representable_integers);
  set_stub(native::random_full_64_bits_range_stub, [](at::TensorIteratorBase& iter, Generator generator) {
    integers(iter, 0, 0, std::move(generator));
  });
  shared_kernels(
      m, {"uniform_", "normal_", "normal.Tensor_float", "normal.Tensor_float_out", "normal.float_Tensor",
          "normal.float_Tensor_out", "normal.Tensor_Tensor", "normal.Tensor_Tensor_out", "bernoulli.out",
          "bernoulli_.Tensor", "bernoulli_.float", "random_", "random_.from", "random_.to", "log_normal_",
          "exponential_", "cauchy_", "geometric_"});
}

}  // namespace torch_vk::random_ops
