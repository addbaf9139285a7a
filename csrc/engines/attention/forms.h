// Chooses the form of attention's kernels, by timing and checking them on spare tensors.
#pragma once

#include "engines/attention/mma.h"
#include "engines/attention/problem.h"

namespace torch_vk::attention {

// Computes new tensors. On the way forward nothing is saved yet.
using Pass = c10::function_ref<std::vector<at::Tensor>(const Problem&, const Saved&, const Form&)>;

Form choose_form(const char* name, const Problem& problem, const Saved& saved, Pass pass);

}  // namespace torch_vk::attention
