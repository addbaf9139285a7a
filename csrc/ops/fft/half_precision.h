// Half-precision signals are transformed in single precision, and rounded once.
#pragma once

#include <ATen/core/Tensor.h>

namespace torch_vk::fft {

at::Tensor widened(const at::Tensor& signal);
// To half precision, if the signal had it.
at::Tensor narrowed(const at::Tensor& result, const at::Tensor& signal);

template <auto kTransform>
struct InSinglePrecision;

template <class... Rest, at::Tensor (*kTransform)(const at::Tensor&, Rest...)>
struct InSinglePrecision<kTransform> {
  static at::Tensor call(const at::Tensor& signal, Rest... rest) {
    return narrowed(kTransform(widened(signal), rest...), signal);
  }
};

}  // namespace torch_vk::fft
