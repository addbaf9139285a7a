// Random numbers within a formula. An element's draws depend only on the generator, the element's
// row-major position and the draw's number: not on layout, launch shape or driver.
#pragma once

#include <ATen/core/Generator.h>

#include "backend/runtime/generator.h"
#include "engines/core/iteration.h"

namespace torch_vk {

int significant_bits(ScalarType dtype);

// 128 random bits.
struct RandomBits {
  std::array<Value, 4> words;  // UInt32

  // Either half, as a UInt64.
  Value wide(size_t half = 0) const;

  // Either half, as a number in [0, 1) with as many random bits as `dtype` has significant ones.
  Value uniform(ScalarType dtype, size_t half = 0) const;

  // Standard normal, in the compute type of `dtype`. Uses both halves.
  Value normal(ScalarType dtype) const;

  // Standard exponential, in the compute type of `dtype`. Never zero, and finer near it than `uniform`.
  Value exponential(ScalarType dtype) const;

  // A UInt64 below `count`, where 0 stands for 2^64. Uses both halves, so no value is measurably favoured.
  Value below(Value count) const;

  // True with the probability that gave this Random::limit_for, even a tiny one.
  Value happens(Value limit) const { return (wide() >> 1) < limit; }
};

class Random {
 public:
  // Advances the generator.
  Random(Iteration& iteration, const std::optional<at::Generator>& generator);

  // For a kernel that numbers its own elements, or repeats an earlier one's draws.
  Random(Launch& launch, const RandomStream& stream);
  Random for_element(Value position) const;

  // Within a formula: Philox's bits for a 64-bit key and counter, without any generator.
  static RandomBits philox(Value key, Value counter);

  static uint64_t limit_for(double probability) { return static_cast<uint64_t>(std::ldexp(probability, 63)); }

  // Rejection loops number their draws, from 0 to 65535.
  RandomBits draw(Value number = 0) const;

 private:
  Random(Value seed, Value offset, Value position) : seed_(seed), offset_(offset), position_(position) {}

  Value seed_;
  Value offset_;
  Value position_;
};

}  // namespace torch_vk
