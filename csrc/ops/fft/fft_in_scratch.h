// Fourier transforms whose signals fit in workgroup memory, in one launch.
#pragma once

#include <ATen/core/Tensor.h>

#include "expr/value.h"

namespace torch_vk::fft {

enum class Kind : uint8_t { kForward, kBackward, kFromReal, kToReal };

struct Transform {
  Kind kind;
  int64_t dim;
  int64_t length;  // of the signal
  int64_t kept;    // of the result
  double scale = 1;
};

// The forward transform of four points.
Values four_harmonics(const Values& x);

// Frequency k of a real signal, given the lower half of its spectrum. Those that mirror themselves are real.
Value mirrored(Value k, Value length, c10::function_ref<Value(Value)> lower);

// Contiguous. Undefined on a software renderer, or if the length is too great or has a prime factor above 7.
at::Tensor transform_in_scratch(const at::Tensor& x, const Transform& transform);

}  // namespace torch_vk::fft
