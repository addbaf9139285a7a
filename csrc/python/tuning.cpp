// How Python steers the choice of kernels.
#include <pybind11/stl.h>

#include "launch/choices.h"
#include "python/parts.h"
#include "tune/tuner.h"

namespace torch_vk {

void bind_tuning(pybind11::module_& module) {
  namespace py = pybind11;
  module.def(
      "set_test_settings",
      [](bool verify, bool wide, int candidate, bool short_segments, bool as_if_large, int skipped_barrier) {
        choices() = {.verify_keys = verify,
                     .wide_indices = wide,
                     .candidate = candidate,
                     .short_segments = short_segments,
                     .as_if_large = as_if_large,
                     .skipped_barrier = skipped_barrier};
      },
      "Also reads the environment again.", py::kw_only(), py::arg("verify_keys") = true,
      py::arg("wide_indices") = false, py::arg("candidate") = -1, py::arg("short_segments") = false,
      py::arg("as_if_large") = false, py::arg("skipped_barrier") = -1);
  module.def("tune_in_full", [] { choices().tunes = choices().tunes_in_full = true; });
  module.def("take_timings", tune::take_timings);
  module.def("take_candidate_count", tune::take_candidate_count);
}

}  // namespace torch_vk
