// Ctrl-C during long waits. Python's handlers are never run from here, because an operator is under way:
// they run when it returns, as on the CPU. Only the default one is stood in for, as all it does is raise.
#include <csignal>

#include "python/parts.h"
#include "vulkan/device.h"

namespace torch_vk {
namespace {

namespace py = pybind11;

unsigned long main_thread = 0;
// From the C module, as the wrappers in `signal` are Python code, which would run pending handlers.
py::handle get_handler;
py::handle default_handler;

bool is_ctrl_c_pending() {
  if (PyThread_get_thread_ident() != main_thread) return false;
  const py::gil_scoped_acquire gil;
  if (!get_handler(SIGINT).is(default_handler) || PyOS_InterruptOccurred() == 0) return false;
  PyErr_SetInterrupt();  // asking has cleared it
  return true;
}

void raise_keyboard_interrupt() {
  const py::gil_scoped_acquire gil;
  PyOS_InterruptOccurred();
  PyErr_SetNone(PyExc_KeyboardInterrupt);
  throw py::error_already_set();
}

}  // namespace

void watch_signals() {
  main_thread = py::module_::import("threading").attr("main_thread")().attr("ident").cast<unsigned long>();
  const py::module_ signals = py::module_::import("_signal");
  get_handler = py::object(signals.attr("getsignal")).release();
  default_handler = py::object(signals.attr("default_int_handler")).release();
  static constexpr vulkan::Interrupts kCtrlC{is_ctrl_c_pending, raise_keyboard_interrupt};
  vulkan::Device::set_interrupts(&kCtrlC);
}

}  // namespace torch_vk
