// Python's signal handlers during long waits.
#include "python/parts.h"
#include "vulkan/device.h"

namespace torch_vk {
namespace {

namespace py = pybind11;

unsigned long main_thread = 0;

// Lets Ctrl-C end a wait. Python runs signal handlers only on its main thread.
void check_signals() {
  if (PyThread_get_thread_ident() != main_thread) return;
  const py::gil_scoped_acquire gil;
  if (PyErr_CheckSignals() != 0) throw py::error_already_set();
}

}  // namespace

void watch_signals() {
  main_thread = py::module_::import("threading").attr("main_thread")().attr("ident").cast<unsigned long>();
  vulkan::Device::set_interrupt_check(check_signals);
}

}  // namespace torch_vk
