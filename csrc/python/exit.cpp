// The end of the process.
#include <c10/util/Exception.h>

#include <cstdio>
#include <cstdlib>

#include "backend/runtime/faults.h"
#include "python/parts.h"
#include "vulkan/base/platform.h"

namespace torch_vk {
namespace {

void exit_with_failure() {
  std::fflush(nullptr);
  std::_Exit(EXIT_FAILURE);
}

// An exception in an exit hook would leave the status at 0. It is set once Python has closed its files.
void fail_at_exit(const char* message) {
  std::fprintf(stderr, "vk: the program ended with an error that it never saw: %s\n", message);
  Py_AtExit(exit_with_failure);
}

// A driver's threads must not run on while the process unloads its libraries.
void finish_work() {
  const pybind11::gil_scoped_release unlocked;
  for (int index = 0; index < vulkan::Device::kMost && !vulkan::in_forked_child(); ++index) {
    try {
      if (vulkan::Device::is_started(index)) raise_unheard_fault(vulkan::Device::get(index));
    } catch (const c10::Error& error) {
      fail_at_exit(error.what_without_backtrace());
    }
  }
}

}  // namespace

void finish_work_at_exit() {
  pybind11::module_::import("atexit").attr("register")(pybind11::cpp_function(finish_work));
}

}  // namespace torch_vk
