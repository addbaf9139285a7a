// The tables of Fourier transforms, which depend only on a length.
#pragma once

#include <ATen/core/Tensor.h>

namespace torch_vk::fft {

enum class Table : uint8_t { kRoots, kChirp, kChirpSpectrum, kFirstSlots };

// The table for the dtype and device of `like`. Recent ones are kept, up to a bound.
at::Tensor cached(Table table, int64_t length, const at::Tensor& like, c10::function_ref<at::Tensor()> make);

// exp(-2 pi i k / length) for each k below `length`.
at::Tensor roots(int64_t length, const at::Tensor& like);

// exp(-pi i k^2 / length) for each k below `length`.
at::Tensor chirp(int64_t length, const at::Tensor& like);

}  // namespace torch_vk::fft
