// torch.distributed on vk tensors: they travel through the host, on the group's backend for the CPU.
#include <ATen/core/LegacyTypeDispatch.h>
#include <torch/library.h>

#include <torch/csrc/distributed/c10d/Work.hpp>

#include "backend/runtime/devices.h"

namespace torch_vk {
namespace {

// The tensors of one collective, and their stand-ins on the host.
class HostMirror {
 public:
  enum class Use : uint8_t { kRead, kWrite, kUpdate };

  c10::IValue add(const c10::IValue& value, Use use) {
    return replace(value, [&](const at::Tensor& tensor) {
      const at::Tensor host = at::empty(tensor.sizes(), tensor.options().device(c10::kCPU));
      if (use != Use::kWrite) host.copy_(tensor);
      pairs_.push_back({tensor, host, use != Use::kRead});
      return host;
    });
  }

  c10::IValue originals(const c10::IValue& value) const {
    return replace(value, [&](const at::Tensor& tensor) {
      const auto pair = std::ranges::find_if(pairs_, [&](const Pair& it) { return it.host.is_same(tensor); });
      return pair != pairs_.end() ? pair->device : tensor;
    });
  }

  // Both wait() and the future lead here, in either order and on any thread.
  void write_back() {
    const std::scoped_lock lock(mutex_);
    if (std::exchange(written_back_, true)) return;
    const at::AutoDispatchBelowADInplaceOrView untracked;
    for (const Pair& pair : pairs_) {
      if (pair.written) pair.device.copy_(pair.host);
    }
  }

 private:
  struct Pair {
    at::Tensor device, host;
    bool written;
  };

  static c10::IValue replace(const c10::IValue& value,
                             c10::function_ref<at::Tensor(const at::Tensor&)> change) {
    if (value.isTensor()) return value.toTensor().defined() ? change(value.toTensor()) : value;
    if (!value.isList()) return value;
    c10::impl::GenericList changed(value.toList().elementType());
    for (const c10::IValue& item : value.toListRef()) changed.push_back(replace(item, change));
    return changed;
  }

  std::vector<Pair> pairs_;
  std::mutex mutex_;
  bool written_back_ = false;
};

// Stays asynchronous, so that two ranks may both send before they receive.
class MirroredWork final : public c10d::Work {
 public:
  MirroredWork(c10::intrusive_ptr<c10d::Work> on_host, std::shared_ptr<HostMirror> mirror)
      : on_host_(std::move(on_host)), mirror_(std::move(mirror)) {}

  bool wait(std::chrono::milliseconds timeout) override {
    const bool finished = on_host_->wait(timeout);
    if (finished) mirror_->write_back();
    return finished;
  }

  bool isCompleted() override {
    const bool completed = on_host_->isCompleted();
    if (completed && on_host_->isSuccess()) mirror_->write_back();
    return completed;
  }

  c10::intrusive_ptr<c10::ivalue::Future> getFuture() override {
    const c10::intrusive_ptr<c10::ivalue::Future> future = on_host_->getFuture();
    const auto finish = [mirror = mirror_](c10::ivalue::Future& done) {
      const c10::IValue value = done.value();  // raises what the collective raised
      mirror->write_back();
      return mirror->originals(value);
    };
    return future->then(finish, future->elementType());
  }

  std::vector<at::Tensor> result() override {
    const c10::IValue value = on_host_->result();
    mirror_->write_back();
    return mirror_->originals(value).toTensorVector();
  }

  bool isSuccess() const override { return on_host_->isSuccess(); }
  std::exception_ptr exception() const override { return on_host_->exception(); }
  int sourceRank() const override { return on_host_->sourceRank(); }
  void abort() override { on_host_->abort(); }

 private:
  c10::intrusive_ptr<c10d::Work> on_host_;
  std::shared_ptr<HostMirror> mirror_;
};

// The schemas declare no writes. The first argument is the one that receives.
HostMirror::Use use_of(const c10::FunctionSchema& schema, size_t position) {
  if (position > 0 || schema.name() == "c10d::send") return HostMirror::Use::kRead;
  const bool only_receives = schema.arguments()[0].name().starts_with("output");
  return only_receives ? HostMirror::Use::kWrite : HostMirror::Use::kUpdate;
}

void run_collective_on_host(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const c10::FunctionSchema& schema = op.schema();
  const auto mirror = std::make_shared<HostMirror>();
  {
    const at::AutoDispatchBelowADInplaceOrView untracked;
    for (size_t i = 0; i < schema.arguments().size(); ++i) {
      c10::IValue& argument = torch::jit::peek(*stack, i, schema.arguments().size());
      argument = mirror->add(argument, use_of(schema, i));
    }
  }
  op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), stack);
  if (schema.returns().size() == 2) stack->end()[-2] = mirror->originals(stack->end()[-2]);
  if (auto on_host = stack->back().toCustomClass<c10d::Work>()) {
    stack->back() =
        c10::intrusive_ptr<c10d::Work>(c10::make_intrusive<MirroredWork>(std::move(on_host), mirror));
  } else {
    mirror->write_back();  // a backend that finishes at once need not return any work
  }
}

class IgnoreWarnings final : public c10::WarningHandler {
  void process(const c10::Warning& /*warning*/) override {}
};

}  // namespace

TORCH_LIBRARY_IMPL(c10d, PrivateUse1, m) {
  // These replace PyTorch's own kernels, which would hand Gloo addresses that the host cannot read.
  IgnoreWarnings ignore;
  const c10::WarningUtils::WarningHandlerGuard about_replacing(&ignore);
  c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    const auto op = name.name.starts_with("c10d::") ? dispatcher.findSchema(name) : std::nullopt;
    if (op && op->hasKernelForDispatchKey(c10::DispatchKey::PrivateUse1) && !op->schema().returns().empty()) {
      m.impl(c10::toString(name).c_str(),
             torch::CppFunction::makeFromBoxedFunction<&run_collective_on_host>());
    }
  }
}

}  // namespace torch_vk
