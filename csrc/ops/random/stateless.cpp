// The operators behind torch.func._random. A key is a seed and a counter, and gives the CPU's numbers.
#include <ATen/ExpandUtils.h>
#include <ATen/MemoryOverlap.h>
#include <ATen/core/dispatch/Dispatcher.h>

#include <numbers>

#include "backend/operators/overlap.h"
#include "backend/operators/registration.h"
#include "engines/core/random.h"
#include "engines/elementwise/map.h"

namespace torch_vk::stateless_ops {
namespace {

using at::Tensor;

// With 32 random bits, the remainder by a larger range than this would be visibly biased.
constexpr uint64_t kLargestUnevenRange = uint64_t{1} << 28;

class Key {
 public:
  Key(Map& map, const Tensor& key)
      : seed_(map.input(key.select(-1, 0))), counter_(map.input(key.select(-1, 1))) {}

  static const Tensor& checked(const char* name, const Tensor& key) {
    TORCH_CHECK(key.dim() >= 1 && key.size(-1) == 2, name, ": key must have shape (*batch, 2), got shape ",
                key.sizes());
    TORCH_CHECK(key.scalar_type() == c10::kUInt64, name, ": key must have dtype uint64, got ",
                key.scalar_type());
    return key;
  }

  RandomBits after(Value steps) const {
    return Random::philox(seed_, counter_ + convert(steps, c10::kUInt64));
  }

 private:
  Value seed_, counter_;
};

// New keys, `steps` further along the old ones' streams.
Tensor derived(const char* name, const Tensor& key, const Tensor& steps) {
  Key::checked(name, key);
  Tensor out = key.new_empty(at::infer_size_dimvector(key.sizes(), steps.unsqueeze(-1).sizes()));
  Map map(name, out.select(-1, 0));
  const Key old(map, key);
  const Value step = map.input(steps);
  const Output seed = map.output(out.select(-1, 0));
  const Output counter = map.output(out.select(-1, 1));
  map.run([&] {
    const RandomBits bits = old.after(step);
    seed.store(bits.wide(0));
    counter.store(bits.wide(1));
  });
  return out;
}

Tensor split(const Tensor& key, int64_t count) {
  TORCH_CHECK(count > 0, "_philox_key_split: num_splits must be positive, got ", count);
  c10::DimVector shape(std::max<int64_t>(key.dim(), 1), 1);
  shape[0] = count;
  return derived("_philox_key_split", key, at::arange(count, key.options().dtype(c10::kLong)).view(shape));
}

Tensor fold_in_tensor(const Tensor& key, const Tensor& data) {
  TORCH_CHECK(data.scalar_type() == c10::kUInt64 && data.numel() == 1,
              "_philox_key_fold_in: data must be one uint64 value, got ", data.scalar_type(), " of shape ",
              data.sizes());
  return derived("_philox_key_fold_in", key, data.reshape({}));
}

Tensor fold_in(const Tensor& key, int64_t data) {
  return derived("_philox_key_fold_in", key, at::scalar_tensor(data, c10::kLong));
}

// Fills a tensor. A key serves the last dims, in which it has size 1; each 128 bits serve neighbours there.
class Draws : public Map {
 public:
  Draws(const char* name, const Tensor& out, const Tensor& key, Dtypes dtypes)
      : Map(name, out),
        dtype_(specialize(out.scalar_type())),
        key_(*this, *apart_from(out, fitting(name, out, key))),
        position_(position(dims_of_one_key(out, key))),
        out_(output(out)) {
    check_dtype(name, dtype_, dtypes);
  }

  ScalarType dtype() const { return dtype_; }
  bool is_wide() const { return c10::elementSize(dtype_) == 8; }
  RandomBits bits() const { return key_.after(position_ >> literal(is_wide() ? 1 : 2)); }
  Value is_odd() const { return (position_ & 1) != 0; }

  // The first two words or the last two.
  std::pair<Value, Value> own_pair() const {
    const auto words = bits().words;
    const Value later = is_wide() ? is_odd() : (position_ & 2) != 0;
    return {select(later, words[2], words[0]), select(later, words[3], words[1])};
  }

  // A UInt64 or a UInt32.
  Value own_bits() const {
    const auto [first, second] = own_pair();
    return is_wide() ? RandomBits{{second, first}}.wide() : select(is_odd(), second, first);
  }

  void store(Value number) const { out_.store(number); }

 private:
  static const Tensor& fitting(const char* name, const Tensor& out, const Tensor& key) {
    at::assert_no_internal_overlap(out);
    TORCH_CHECK(
        Key::checked(name, key).dim() == 1 ||
            (key.dim() == out.dim() + 1 && at::is_expandable_to(key.select(-1, 0).sizes(), out.sizes())),
        name, ": keys of shape ", key.sizes(), " do not fit an output of shape ", out.sizes());
    return key;
  }

  static DimSet dims_of_one_key(const Tensor& out, const Tensor& key) {
    DimSet dims;
    for (int64_t dim = out.dim() - 1; dim >= 0 && (key.dim() == 1 || key.size(dim) == 1); --dim)
      dims.set(dim);
    return dims;
  }

  ScalarType dtype_;
  Key key_;
  Value position_;
  Output out_;
};

Tensor& uniform_between(Tensor& self, const Tensor& key, const Tensor& low, const Tensor& high) {
  Draws draws("_philox_uniform_", self, key, kFloats);
  for (const Tensor& bound : {low, high}) {
    TORCH_CHECK(bound.is_floating_point() && at::is_expandable_to(bound.sizes(), self.sizes()),
                "_philox_uniform_: bounds must be floating point tensors that broadcast to ", self.sizes());
    at::assert_no_overlap(self, bound);
  }
  const Value from = draws.input(low, self.scalar_type());
  const Value to = draws.input(high, self.scalar_type());
  draws.run([&] {
    const int digits = significant_bits(draws.dtype());
    const Value whole = draws.own_bits() & literal((int64_t{1} << digits) - 1);
    const Value fraction = convert(whole, compute_type(draws.dtype())) * literal(std::ldexp(1.0, -digits));
    draws.store(fma(fraction, cast(to - from, draws.dtype()), from));
  });
  return self;
}

Tensor& uniform(Tensor& self, const Tensor& key, double low, double high) {
  return uniform_between(self, key, at::scalar_tensor(low, c10::kDouble),
                         at::scalar_tensor(high, c10::kDouble));
}

// Box and Muller's method gives two neighbours the cosine and the sine.
Tensor& normal(Tensor& self, const Tensor& key, double mean, double deviation) {
  Draws draws("_philox_normal_", self, key, kFloats);
  const Value center = draws.cast_scalar(mean, compute_type(self.scalar_type()));
  const Value spread = draws.cast_scalar(deviation, compute_type(self.scalar_type()));
  draws.run([&] {
    const auto fraction = [&](Value word, Value rest) {
      return (convert(word, compute_type(draws.dtype())) + rest) * 0x1p-32;
    };
    const auto fractions = [&]() -> std::pair<Value, Value> {
      if (!draws.is_wide()) {
        const auto [first, second] = draws.own_pair();
        return {fraction(first, 0.5), fraction(second, 0.5)};
      }
      const auto words = draws.bits().words;
      return {fraction(words[0], fraction(words[1], 0.5)), fraction(words[2], fraction(words[3], 0.5))};
    };
    const auto [height, turns] = fractions();
    const Value angle = 2 * std::numbers::pi * turns;
    draws.store(sqrt(-2 * log(height)) * select(draws.is_odd(), sin(angle), cos(angle)) * spread + center);
  });
  return self;
}

Tensor& randint(Tensor& self, const Tensor& key, std::optional<int64_t> low, std::optional<int64_t> high) {
  Draws draws("_philox_randint_", self, key, kIntegers);
  // Modulo 2^64, where a range of 0 stands for all.
  const uint64_t half = uint64_t{1} << (8 * self.itemsize() - 1);
  const uint64_t lowest = self.is_signed() ? 0 - half : 0;
  const uint64_t first = low.value_or(lowest);
  const uint64_t range = high.value_or(lowest + 2 * half) - first;
  TORCH_CHECK(self.itemsize() != 4 || range < kLargestUnevenRange || std::has_single_bit(range),
              "_philox_randint_: a range of ", range, " needs a 64-bit dtype, unless it is a power of two");
  const ScalarType type = draws.is_wide() ? c10::kUInt64 : c10::kUInt32;
  const Value start = draws.cast_scalar(static_cast<int64_t>(first), type);
  const Value count = draws.cast_scalar(static_cast<int64_t>(range), type);
  draws.run([&] {
    const Value bits = draws.own_bits();
    draws.store(start + select(count == 0, bits, bits % count));
  });
  return self;
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  // Older versions of PyTorch lack some.
  const auto impl = [&](const char* name, auto kernel) {
    if (c10::Dispatcher::singleton().findSchema(torch::jit::parseName(c10::str("aten::", name))))
      m.impl(name, kernel);
  };
  impl("_philox_key_split", split);
  impl("_philox_key_fold_in", fold_in);
  impl("_philox_key_fold_in.Tensor", fold_in_tensor);
  impl("_philox_uniform_", uniform);
  impl("_philox_uniform_.Tensor", uniform_between);
  impl("_philox_normal_", normal);
  impl("_philox_randint_", randint);
}

}  // namespace torch_vk::stateless_ops
