// Times and checks the engine's kernels on spare tensors.
#pragma once

#include "engines/matmul/kernels.h"
#include "engines/matmul/operands/pack_loader.h"

namespace torch_vk::matmul {

uint32_t choose_candidate(const Launch& launch, const Operands& operands, const Family& family);

// Whether this form of a kernel agrees with the reference kernel, on small factors that lie as these do.
bool is_trusted(const Launch& launch, const Operands& operands, const Family& family, uint32_t candidate);

}  // namespace torch_vk::matmul
