// What differs between the supported versions of PyTorch. No other file asks for the version.
#pragma once

#include <torch/version.h>

#define TORCH_VK_HAS_LDEXP_STUB (TORCH_VERSION_MINOR >= 12)
#define TORCH_VK_HAS_LANCZOS (TORCH_VERSION_MINOR >= 12)
#define TORCH_VK_HAS_PROFILER_REGISTRY (TORCH_VERSION_MINOR >= 12)
#define TORCH_VK_KINETO_INLINES_METADATA (TORCH_VERSION_MINOR < 14)
#define TORCH_VK_HAS_CHOLESKY_KERNEL (TORCH_VERSION_MINOR < 14)
#define TORCH_VK_HAS_MATRIX_SQRTH (TORCH_VERSION_MINOR >= 14)
#define TORCH_VK_HAS_POLAR_DECOMPOSITION (TORCH_VERSION_MINOR >= 14)
#define TORCH_VK_SPACES_HALVES_IN_FLOAT (TORCH_VERSION_MINOR >= 15)
#define TORCH_VK_HAS_COMPLEX_ARANGE (TORCH_VERSION_MINOR >= 16)

// In 2.15 the padding's rank became an argument, and 3-D sampling learned the bicubic mode.
#if TORCH_VERSION_MINOR >= 15
#define TORCH_VK_CHECK_PADDING(input, pads, rank) at::native::padding::check_valid_input(input, pads, rank)
#define TORCH_VK_CHECK_GRID_3D(input, grid, mode) at::native::check_grid_sampler_3d(input, grid)
#else
#define TORCH_VK_CHECK_PADDING(input, pads, rank) at::native::padding::check_valid_input<rank>(input, pads)
#define TORCH_VK_CHECK_GRID_3D(input, grid, mode) at::native::check_grid_sampler_3d(input, grid, mode)
#endif

// Another PyTorch's headers may lie beside Vulkan's, so the file alone proves nothing.
#if TORCH_VERSION_MINOR >= 12 && __has_include(<ATen/core/GraphImplInterface.h>)
#define TORCH_VK_HAS_ACCELERATOR_GRAPH 1
#else
#define TORCH_VK_HAS_ACCELERATOR_GRAPH 0
#endif

// A last parameter that went with named tensors.
#if TORCH_VERSION_MINOR < 13
#define TORCH_VK_NAMES(...) , __VA_ARGS__
#else
#define TORCH_VK_NAMES(...)
#endif
