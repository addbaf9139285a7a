// Launches users' own kernels: a formula that Python writes, or a whole shader.
#include <ATen/record_function.h>
#include <pybind11/functional.h>
#include <pybind11/stl.h>
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/utils/pybind.h>

#include "backend/runtime/devices.h"
#include "launch/interned.h"
#include "launch/launch.h"
#include "python/parts.h"
#include "vulkan/shader/compiler.h"

namespace torch_vk {
namespace user_kernels {
namespace {

namespace py = pybind11;
using Number = std::variant<int64_t, double>;
using Use = std::pair<at::Tensor, bool>;  // and whether it is written

at::Tensor whole_storage(const at::Tensor& tensor) {
  at::Tensor whole = at::detail::make_tensor<c10::TensorImpl>(
      c10::Storage(tensor.storage()), c10::DispatchKeySet(c10::DispatchKey::PrivateUse1), tensor.dtype());
  whole.unsafeGetTensorImpl()->set_sizes_contiguous(
      {static_cast<int64_t>(tensor.storage().nbytes() / tensor.itemsize())});
  return whole;
}

py::dict traits_of(c10::DeviceIndex index) {
  using namespace py::literals;  // NOLINT(google-build-using-namespace)
  const vulkan::Capabilities& it = vulkan_device(index).capabilities();
  return py::dict("plans_for_gpu"_a = plans_for_gpu(it), "shared_bytes"_a = it.max_shared_bytes,
                  "push_bytes"_a = it.max_push_bytes, "most_threads"_a = it.max_workgroup_size,
                  "most_groups"_a = it.max_groups, "shuffle_width"_a = it.native.shuffle_width,
                  "native_float64"_a = it.native.float64, "float64"_a = it.features.float64,
                  "int64"_a = it.features.int64, "float16"_a = it.features.float16,
                  "narrow_storage"_a = it.features.narrow_storage, "subgroups"_a = it.features.subgroups,
                  "atomic64"_a = it.features.atomic64, "float_atomics"_a = it.features.float_atomics);
}

// The formula gets the workgroup's three coordinates and their counts; for each tensor its address, and its
// storage's address and bytes; and the numbers. `identity` stands for the formula, and `threads` are those of
// a software renderer's plan and of a GPU's.
void launch_formula(const std::string& name, int64_t identity, c10::DeviceIndex index,
                    const std::array<uint32_t, 2>& threads, const std::array<int64_t, 3>& counts,
                    double repeats, const std::vector<Use>& tensors,
                    const std::vector<std::pair<Number, ScalarType>>& numbers, const py::function& formula) {
  HANDLE_TH_ERRORS
  const py::gil_scoped_release unlocked;
  RECORD_FUNCTION(name, c10::ArrayRef<const c10::IValue>{});
  Launch launch(interned(name), {kVk, index});
  launch.specialize(identity);
  std::vector<std::tuple<Pointer, Value, Value>> storages;
  storages.reserve(tensors.size());
  for (const auto& [tensor, writes] : tensors) {
    const at::Tensor whole = whole_storage(tensor);
    const Pointer start = launch.pointer(whole, writes);
    const Value skipped = launch.index(tensor.storage_offset() * static_cast<int64_t>(tensor.itemsize()));
    storages.emplace_back(start, skipped, launch.index(static_cast<int64_t>(whole.nbytes())));
  }
  std::vector<Value> scalars;
  scalars.reserve(numbers.size());
  for (const auto& [number, dtype] : numbers) {
    scalars.push_back(launch.cast_scalar(std::visit([](auto it) { return at::Scalar(it); }, number), dtype));
  }
  const Divisor across = launch.divisor(counts[0]);
  const Divisor down = launch.divisor(counts[1]);
  const Value deep = launch.index(counts[2]);
  launch.dispatch({counts[0] * counts[1] * counts[2],
                   threads.at(launch.specialize(launch.plans_for_gpu()) ? 1 : 0), repeats},
                  [&] {
                    const auto [row, x] = across.divmod(group_index());
                    const auto [z, y] = down.divmod(row);
                    std::vector<std::array<Value, 3>> addresses;
                    addresses.reserve(storages.size());
                    for (const auto& [start, skipped, bytes] : storages)
                      addresses.push_back({start.base() + skipped, start.base(), convert(bytes, c10::kLong)});
                    const py::gil_scoped_acquire locked;
                    formula(std::array{x, y, z}, std::array{across.size, down.size, deep}, addresses,
                            scalars);
                  });
  END_HANDLE_TH_ERRORS_PYBIND
}

class ShaderLaunch : public Launch {
 public:
  using Launch::Launch;

  // Each tensor's address goes to its place among the words.
  void run(const vulkan::Pipeline* pipeline, std::vector<uint32_t> words,
           const std::map<size_t, Use>& tensors, const std::array<uint32_t, 3>& groups, double group_cost) {
    for (const auto& [place, use] : tensors) {
      const uint64_t address = access(use.first, use.second);
      words.at(place) = static_cast<uint32_t>(address);
      words.at(place + 1) = static_cast<uint32_t>(address >> 32);
    }
    submit({.pipeline = pipeline,
            .arguments = words,
            .accesses = {},
            .groups = groups[0],
            .group_cost = group_cost * groups[1] * groups[2],
            .plain = std::array{groups[1], groups[2]}});
  }
};

struct Shader {
  c10::Device device;
  const vulkan::Pipeline* pipeline;
};

}  // namespace
}  // namespace user_kernels

void bind_user_kernels(pybind11::module_& module) {
  using namespace user_kernels;  // NOLINT(google-build-using-namespace)
  module.def("traits", torch::wrap_pybind_function(traits_of));
  module.def("launch_formula", launch_formula);
  module.def("disassemble", vulkan::disassemble_glsl);
  pybind11::class_<Shader>(module, "Shader")
      .def(pybind11::init([](c10::DeviceIndex index, const std::string& name, const std::string& source) {
        return Shader{{kVk, index}, vulkan_device(index).plain_pipeline(name, source)};
      }))
      .def("launch",
           torch::wrap_pybind_function_no_gil([](const Shader& shader, const std::vector<uint32_t>& words,
                                                 const std::map<size_t, Use>& tensors,
                                                 const std::array<uint32_t, 3>& groups, double cost) {
             RECORD_FUNCTION("compile_shader", c10::ArrayRef<const c10::IValue>{});
             ShaderLaunch("compile_shader", shader.device).run(shader.pipeline, words, tensors, groups, cost);
           }));
}

}  // namespace torch_vk
