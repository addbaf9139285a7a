// What tells a program why it is slow.
#include "backend/runtime/sync_debug.h"
#include "python/parts.h"
#include "vulkan/base/counters.h"

namespace torch_vk {

void bind_stats(pybind11::module_& module) {
  module.def("counters", [] {
    using namespace pybind11::literals;  // NOLINT(google-build-using-namespace)
    const auto seconds = [](const vulkan::TimedCount& it) {
      return static_cast<double>(it.nanoseconds) / 1e9;
    };
    const vulkan::Counters& all = vulkan::counters;
    return pybind11::dict("submissions"_a = all.submissions.load(), "waits"_a = all.waits.count.load(),
                          "wait_seconds"_a = seconds(all.waits),
                          "kernels_compiled"_a = all.compilations.count.load(),
                          "compile_seconds"_a = seconds(all.compilations));
  });
  module.def("sync_debug_mode", [] { return static_cast<int>(sync_debug_mode.load()); });
  module.def("set_sync_debug_mode", [](int mode) { sync_debug_mode = static_cast<SyncDebugMode>(mode); });
}

}  // namespace torch_vk
