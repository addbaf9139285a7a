// Storages between processes, for torch_vk/_patches/processes.py.
#include "backend/runtime/sharing.h"

#include <torch/csrc/Exceptions.h>
#include <torch/csrc/utils/pybind.h>

#include "python/parts.h"

namespace torch_vk {

void bind_sharing(pybind11::module_& m) {
  using torch::wrap_pybind_function;
  m.def("is_shared", is_shared);
  m.def("share", torch::wrap_pybind_function_no_gil(share));
  m.def("forbid_writes", wrap_pybind_function(forbid_writes));
  m.def("export_storage", wrap_pybind_function([](const c10::Storage& storage) {
          const vulkan::SharedHandle it = export_storage(storage);
          return pybind11::make_tuple(it.file, it.memory_type, pybind11::bytes(it.origin));
        }));
  m.def("import_storage",
        torch::wrap_pybind_function_no_gil(
            [](c10::DeviceIndex index, size_t bytes, int file, uint32_t type, const std::string& origin) {
              return import_storage(index, {file, type, origin}, bytes);
            }));
}

}  // namespace torch_vk
