// How Python steers the choice of kernels.
#include <torch/csrc/Exceptions.h>

#include "launch/choices.h"
#include "python/parts.h"

namespace torch_vk {

void bind_tuning(pybind11::module_& module) {
  namespace py = pybind11;
  module.def(
      "set_test_settings",
      [](bool verify, bool wide) { choices() = {.verify_keys = verify, .wide_indices = wide}; },
      "Also reads the environment again.", py::kw_only(), py::arg("verify_keys") = true,
      py::arg("wide_indices") = false);
}

}  // namespace torch_vk
