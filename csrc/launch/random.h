// Random numbers within a formula. An element's draws depend only on the generator, the element's
// row-major position and the draw's number: not on layout, launch shape or driver.
#pragma once

#include <ATen/core/Generator.h>

#include "launch/iteration.h"

namespace torch_vk {

// 128 random bits.
struct RandomBits {
  std::array<Value, 4> words;  // UInt32

  // Either half, as a UInt64.
  Value wide(size_t half = 0) const;

  // Either half, as a number in [0, 1) with as many random bits as `dtype` has significant ones.
  Value uniform(ScalarType dtype, size_t half = 0) const;

  // Standard normal, in the compute type of `dtype`. Uses both halves.
  Value normal(ScalarType dtype) const;
};

class Random {
 public:
  // Advances the generator.
  Random(Iteration& iteration, const std::optional<at::Generator>& generator);

  // Rejection loops number their draws, from 0 to 65535.
  RandomBits draw(Value number = 0) const;

 private:
  Value seed_;
  Value offset_;
  Value position_;
};

}  // namespace torch_vk
