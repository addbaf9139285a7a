// What layer, RMS, group and batch norm share. Each views its tensors so that they broadcast to the input.
#pragma once

#include "engines/core/iteration.h"

namespace torch_vk {

// out = (input - mean) * rstd * weight + bias, with one mean and rstd for each row. Any part but the input
// may be absent.
struct Normalization {
  const char* name;
  at::Tensor input;
  DimSet along;     // the dims of a row
  at::Tensor mean;  // absent if rows are not centred
  at::Tensor rstd;
  at::Tensor weight = {};
  at::Tensor bias = {};
};

// What else batch norm wants to know of each row.
struct Tracking {
  at::Tensor running_mean = {};
  at::Tensor running_variance = {};
  double momentum = 0;
  at::Tensor variance = {};
  double flat_rstd = kInfinity;  // where the variance and eps are both zero
};

// Writes mean and rstd, and `out` if there is one.
void normalize(const Normalization& norm, double eps, const at::Tensor& out, const Tracking& tracking = {});

// Takes mean and rstd as they are.
void normalize_by_given(const Normalization& norm, const at::Tensor& out);

// The gradients of parameters that have one number for each row. Either may be absent.
struct RowGradients {
  at::Tensor weight = {};
  at::Tensor bias = {};
};

// For statistics that were taken from the input.
void normalization_input_gradient(const Normalization& norm, const at::Tensor& grad_output,
                                  const at::Tensor& grad_input, const RowGradients& of_row = {});

// Sums over the dims in which the results, either of which may be absent, broadcast.
void normalization_parameter_gradients(const Normalization& norm, const at::Tensor& grad_output,
                                       const at::Tensor& grad_weight, const at::Tensor& grad_bias);

// The dtype that the parameters share: the input's, or float32 beside an input of a half type.
ScalarType parameter_dtype(const char* name, const at::Tensor& input, at::TensorList parameters);

// Views one number for each channel so that it broadcasts along dim 1 of `input`. It may be absent.
at::Tensor per_channel(const char* name, const std::optional<at::Tensor>& numbers, const at::Tensor& input);

}  // namespace torch_vk
