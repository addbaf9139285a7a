// Outputs that share memory with inputs. Threads run in no order, so such an input is copied first.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/util/MaybeOwned.h>

namespace torch_vk {

// Whether they have a byte in common. Exact for slices, also interleaved ones; true if in doubt.
bool overlaps(const at::TensorBase& a, const at::TensorBase& b);

// Whether each element of one is that of the other.
bool same_elements(const at::TensorBase& a, const at::TensorBase& b);

// The input, or a copy if writing `out` could change it.
c10::MaybeOwned<at::Tensor> apart_from(const at::TensorBase& out, const at::Tensor& input);

// The same where each thread reads only the place that it writes, which allows work in place.
c10::MaybeOwned<at::Tensor> elementwise_apart_from(const at::TensorBase& out, const at::Tensor& input);

// A copy that keeps broadcasts as broadcasts.
at::Tensor copy_apart(const at::Tensor& input);

// With a size of 1 wherever the stride is 0.
at::Tensor without_broadcast(const at::Tensor& tensor);

}  // namespace torch_vk
