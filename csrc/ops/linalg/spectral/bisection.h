// Bisection on the bits of a float. It reaches the last bit at any magnitude in a fixed number of steps.
#pragma once

#include "launch/launch.h"

namespace torch_vk::linalg {

class Bisection {
 public:
  // The bits that one launch settles.
  struct Stage {
    int64_t top;
    int64_t count;
  };

  // Each step loops `length` times, so long problems take several launches.
  static std::vector<Stage> stages(ScalarType dtype, int64_t length);

  Bisection(Launch& launch, Stage stage);

  // Within the kernel: the largest normal number at which `holds` is true, or else 0. It must be false for
  // all larger ones. `so_far` is the stage before's result, and is ignored in the first.
  Value refine(Value so_far, c10::function_ref<Value(Value)> holds) const;

 private:
  Value top_;
  Value count_;
};

}  // namespace torch_vk::linalg
