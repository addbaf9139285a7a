#include "backend/operators/fallback.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/native/Resize.h>
#include <c10/util/Synchronized.h>
#include <c10/util/hash.h>
#include <torch/library.h>

#include <set>

#include "backend/runtime/devices.h"
#include "backend/runtime/generator.h"
#include "backend/runtime/graph.h"
#include "vulkan/base/settings.h"

namespace torch_vk {
namespace {

using Counts = std::map<std::string, int64_t>;

c10::Synchronized<Counts> counts;
c10::Synchronized<std::set<std::string>> warned_of;

// Applies `change` to each defined tensor in a tensor or a list.
c10::IValue map_tensors(const c10::IValue& value, c10::function_ref<at::Tensor(const at::Tensor&)> change) {
  if (value.isTensor()) return value.toTensor().defined() ? change(value.toTensor()) : value;
  if (!value.isTensorList() && !value.isOptionalTensorList()) return value;
  c10::impl::GenericList changed(value.toList().elementType());
  for (const c10::IValue& item : value.toListRef()) changed.push_back(map_tensors(item, change));
  return changed;
}

// Batch norm's schemas do not declare that they update the running statistics.
bool is_written(const c10::Argument& argument) {
  return (argument.alias_info() != nullptr && argument.alias_info()->isWrite()) ||
         argument.name() == "running_mean" || argument.name() == "running_var";
}

// The arguments of one call, on the CPU.
class HostCall {
 public:
  HostCall(std::string name, c10::Device device) : name_(std::move(name)), device_(device) {}

  c10::IValue to_host(const c10::Argument& argument, const c10::IValue& value) {
    if (value.isDevice() && value.toDevice().type() == kVk) return c10::Device(c10::kCPU);
    if (argument.name() == "layout" && value.isInt()) note_layout(value.toLayout());
    if (argument.name() == "generator") {
      // Seeded from the device's generator, so that its seed and state still decide the draws.
      const RandomStream stream = next_stream(value.toOptional<at::Generator>(), device_);
      return at::detail::createCPUGenerator(c10::twang_mix64(stream.seed ^ c10::twang_mix64(stream.offset)));
    }
    return map_tensors(value,
                       [&](const at::Tensor& tensor) { return twin_of(tensor, is_written(argument)); });
  }

  void write_back() const {
    for (const auto& [original, host, written] : twins_) {
      if (!written) continue;
      if (original.layout() == c10::kStrided && original.sizes() != host.sizes()) {
        original.resize_(host.sizes());
        if (host.is_non_overlapping_and_dense()) original.as_strided_(host.sizes(), host.strides());
      }
      original.copy_(host);
    }
  }

  // Of the CPU's kernel for these layouts.
  c10::DispatchKeySet keys() const { return keys_; }

  at::Tensor to_device(const at::Tensor& result) const {
    const auto twin =
        std::ranges::find_if(twins_, [&](const Twin& it) { return it.written && it.host.is_same(result); });
    return twin != twins_.end() ? twin->original : result.to(device_);
  }

 private:
  struct Twin {
    at::Tensor original;  // the stack may have held the only reference
    at::Tensor host;
    bool written;
  };

  at::Tensor twin_of(const at::Tensor& tensor, bool written) {
    // Indices, lengths and 0-dim tensors may stay on the CPU, as on CUDA.
    const bool may_differ =
        tensor.is_cpu() && !written && (tensor.dim() == 0 || c10::isIntegralType(tensor.scalar_type(), true));
    TORCH_CHECK(tensor.device() == device_ || may_differ, name_,
                ": Expected all tensors to be on the same device, but found ", device_, " and ",
                tensor.device());
    auto twin = std::ranges::find_if(twins_, [&](const Twin& it) { return it.original.is_same(tensor); });
    if (twin == twins_.end()) twin = twins_.insert(twin, {tensor, tensor.cpu(), false});
    twin->written |= written;
    note_layout(tensor.layout());
    return twin->host;
  }

  void note_layout(c10::Layout layout) {
    keys_ = keys_.add(c10::computeDispatchKey(std::nullopt, layout, c10::kCPU));
  }

  std::string name_;
  c10::Device device_;
  std::vector<Twin> twins_;
  c10::DispatchKeySet keys_{c10::DispatchKey::CPU};
};

c10::Device device_among(c10::ArrayRef<c10::IValue> arguments) {
  std::optional<c10::Device> found;
  for (const c10::IValue& value : arguments) {
    if (value.isDevice() && value.toDevice().type() == kVk && value.toDevice().has_index())
      found = value.toDevice();
    map_tensors(value, [&](const at::Tensor& tensor) {
      if (!found && tensor.is_privateuseone()) found = tensor.device();
      return tensor;
    });
  }
  return found.value_or(c10::Device(kVk, current_index()));
}

void warn_once_of(const std::string& name) {
  if (!warned_of.withLock([&](std::set<std::string>& all) { return all.insert(name).second; })) return;
  TORCH_WARN(name,
             " has no kernel on vk and falls back to the CPU, which is slow. torch.vk.cpu_fallbacks() counts "
             "such calls; TORCH_VK_FALLBACK=silent hides this warning.");
}

}  // namespace

std::map<std::string, int64_t> fallback_counts() {
  return counts.withLock([](const Counts& all) { return all; });
}

void run_on_cpu(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const c10::FunctionSchema& schema = op.schema();
  for (const c10::Argument& result : schema.returns()) {
    TORCH_CHECK_NOT_IMPLEMENTED(result.alias_info() == nullptr || result.alias_info()->isWrite(),
                                schema.name(), " returns a view, which the CPU cannot make of a vk tensor");
  }
  Graph::refuse("falls back to the CPU");
  enum Policy : uint8_t { kWarn, kError, kSilent };
  const size_t policy = vulkan::choice_setting("TORCH_VK_FALLBACK", {"warn", "error", "silent"});
  TORCH_CHECK_NOT_IMPLEMENTED(policy != kError, schema.name(),
                              " has no kernel on vk, and TORCH_VK_FALLBACK is 'error'");
  counts.withLock([&](Counts& all) { ++all[schema.name()]; });
  const std::vector<c10::IValue> arguments = torch::jit::pop(*stack, schema.arguments().size());
  HostCall call(schema.name(), device_among(arguments));
  for (size_t i = 0; i < arguments.size(); ++i)
    stack->push_back(call.to_host(schema.arguments()[i], arguments[i]));
  op.redispatchBoxed(call.keys(), stack);
  call.write_back();
  for (size_t i = stack->size() - schema.returns().size(); i < stack->size(); ++i) {
    (*stack)[i] = map_tensors((*stack)[i], [&](const at::Tensor& result) { return call.to_device(result); });
  }
  // Last, because PyTorch loses a Python kernel's exception if a warning is waiting to be shown.
  if (policy == kWarn) warn_once_of(schema.name());
}

TORCH_LIBRARY_IMPL(_, PrivateUse1, m) {
  m.fallback(torch::CppFunction::makeFromBoxedFunction<&run_on_cpu>());
}

}  // namespace torch_vk
