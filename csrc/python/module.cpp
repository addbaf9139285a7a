// torch_vk._C: what the Python package needs beyond torch.accelerator.
#include <pybind11/stl.h>
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/Generator.h>
#include <torch/csrc/utils/pybind.h>

#include "backend/operators/fallback.h"
#include "backend/runtime/devices.h"
#include "backend/runtime/generator.h"
#include "backend/runtime/pinned.h"
#include "backend/runtime/transfer.h"
#include "engines/matmul/matmul.h"
#include "launch/launch.h"
#include "python/parts.h"
#include "vulkan/base/platform.h"

namespace torch_vk {
namespace {

namespace py = pybind11;

std::string version_text(uint32_t packed) {
  return c10::str(packed >> 22 & 0x7F, '.', packed >> 12 & 0x3FF, '.', packed & 0xFFF);
}

py::dict describe_device(c10::DeviceIndex index) {
  using namespace py::literals;  // NOLINT(google-build-using-namespace)
  constexpr std::array kTypes{"discrete", "integrated", "virtual", "other", "cpu"};
  const vulkan::Capabilities& it = vulkan_device(index).capabilities();
  std::vector<std::string> emulated;
  if (!it.native.float64) emulated.insert(emulated.end(), {"float64", "complex128"});
  if (!it.native.int64) emulated.emplace_back("int64");
  if (!it.native.float16) emulated.emplace_back("float16");
  if (!it.features.narrow_storage)
    emulated.insert(emulated.end(), {"bfloat16", "int16", "int8", "uint8", "bool"});
  std::vector<std::string> on_units;
  for (const ScalarType dtype : {c10::kHalf, c10::kBFloat16, c10::kChar}) {
    if (has_matrix_units(Launch("describe", {c10::kPrivateUse1, index}), dtype))
      on_units.emplace_back(c10::getDtypeNames(dtype).first);
  }
  return py::dict("name"_a = it.name, "vendor"_a = it.vendor, "driver"_a = it.driver,
                  "type"_a = kTypes.at(static_cast<size_t>(it.type)), "total_memory"_a = it.total_memory,
                  "vulkan_version"_a = version_text(it.api_version), "max_allocation"_a = it.max_allocation,
                  "has_fp64"_a = it.features.float64, "has_fp16"_a = it.features.float16,
                  "has_int64"_a = it.features.int64, "has_atomic64"_a = it.features.atomic64,
                  "sub_group_sizes"_a = it.subgroup_sizes, "max_work_group_size"_a = it.max_workgroup_size,
                  "emulated"_a = emulated, "matrix_units"_a = on_units,
                  "plan"_a = plans_for_gpu(it) ? "gpu" : "software");
}

std::vector<c10::DeviceIndex> started_devices() {
  std::vector<c10::DeviceIndex> started;
  for (c10::DeviceIndex index = 0; index < vulkan::Device::kMost && !vulkan::in_forked_child(); ++index) {
    if (vulkan::Device::is_started(index)) started.push_back(index);
  }
  return started;
}

uint64_t launch_count() {
  uint64_t total = 0;
  for (const c10::DeviceIndex index : started_devices()) total += vulkan_device(index).launch_count();
  return total - trial_launches();
}

py::object wrap_default_generator(c10::DeviceIndex index) {
  return py::reinterpret_steal<py::object>(THPGenerator_Wrap(default_generator(index)));
}

}  // namespace

PYBIND11_MODULE(_C, m) {
  watch_signals();
  finish_work_at_exit();
  bind_compiled(m);
  bind_memory_history(m);
  bind_sharing(m);
  bind_stats(m);
  bind_tuning(m);
  py::module_ kernels = m.def_submodule("kernels");
  bind_formulas(kernels);
  bind_user_kernels(kernels);

  using torch::wrap_pybind_function;
  m.attr("MOST_DEVICES") = vulkan::Device::kMost;
  m.def("offer_driver", vulkan::Device::offer_driver);
  m.def("device_count", vulkan::Device::count);
  m.def("current_device", current_index);
  m.def("started_devices", started_devices);
  m.def("in_forked_child", vulkan::in_forked_child);
  m.def("start", wrap_pybind_function([] { vulkan_device(-1); }));
  m.def("describe_device", wrap_pybind_function(describe_device));
  m.def("synchronize", torch::wrap_pybind_function_no_gil(synchronize));
  m.def("default_generator", wrap_pybind_function(wrap_default_generator));
  m.def("memory_budget", wrap_pybind_function([](c10::DeviceIndex index) {
          return vulkan_device(index).memory_stats().budget;
        }));
  m.def("set_memory_budget", wrap_pybind_function([](c10::DeviceIndex index, uint64_t bytes) {
          vulkan_device(index).set_memory_budget(bytes);
        }));
  m.def("exchange_pinning_starts_device",
        [](bool starts) { return std::exchange(pinning_starts_device, starts); });
  m.def("launch_count", launch_count);
  m.def("cpu_fallbacks", fallback_counts);
  m.def("transferred_bytes", transferred_bytes);
}

}  // namespace torch_vk
