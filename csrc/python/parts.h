// The parts of torch_vk._C that have files of their own.
#pragma once

#include <pybind11/pybind11.h>

namespace torch_vk {

void watch_signals();
void finish_work_at_exit();
void bind_compiled(pybind11::module_& module);
void bind_attention(pybind11::module_& module);
void bind_formulas(pybind11::module_& module);
void bind_user_kernels(pybind11::module_& module);
void bind_memory_history(pybind11::module_& module);
void bind_sharing(pybind11::module_& m);
void bind_stats(pybind11::module_& module);
void bind_tuning(pybind11::module_& module);

}  // namespace torch_vk
