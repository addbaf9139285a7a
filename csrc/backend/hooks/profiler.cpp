// Device time for PyTorch's profilers, from Vulkan timestamps.
#define FMT_HEADER_ONLY  // before PyTorch 2.14, Kineto's headers call fmt, which no library exports

#include <c10/util/Synchronized.h>
#include <kineto/libkineto.h>
#include <torch/csrc/profiler/stubs/base.h>

#include <chrono>

#include "backend/runtime/devices.h"
#include "backend/runtime/torch_versions.h"

#ifndef KINETO_NAMESPACE
#define KINETO_NAMESPACE libkineto
#endif
#include <kineto/output_base.h>

#if TORCH_VK_HAS_PROFILER_REGISTRY
#ifndef USE_KINETO
#define USE_KINETO
#endif
#include <torch/csrc/profiler/standalone/privateuse1_profiler.h>
#endif

// On Windows PyTorch exports nothing of Kineto, so these serve the events that this library makes. Those
// have no metadata.
void libkineto::GenericTraceActivity::log(ActivityLogger& logger) const {
  logger.handleGenericActivity(*this);
}
#if !TORCH_VK_KINETO_INLINES_METADATA
// NOLINTBEGIN(readability-const-return-type): Kineto's declarations
const std::string libkineto::GenericTraceActivity::getMetadataValue(const std::string& /*key*/) const {
  return {};
}
const std::string libkineto::GenericTraceActivity::metadataJson() const { return {}; }
// NOLINTEND(readability-const-return-type)
#endif

namespace torch_vk {
namespace {

using libkineto::ActivityType;

int64_t host_nanoseconds() {
  return std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
}

struct TracedCommand {
  vulkan::TimedCommand command;
  uint64_t operator_id;
};

auto* const traced_commands = new c10::Synchronized<std::vector<TracedCommand>>();

// The profiler's numbers for the operators that this thread is inside.
thread_local std::vector<uint64_t> open_operators;

void trace_command(vulkan::TimedCommand command) {
  const uint64_t id = open_operators.empty() ? 0 : open_operators.back();
  traced_commands->withLock([&](auto& all) { all.push_back({std::move(command), id}); });
}

// Puts a device's timestamps on the host's clock.
class DeviceClock {
 public:
  explicit DeviceClock(vulkan::Device& device) : device_(device), origin_(device.timestamp()) {
    // The host wakes up some time after each reading, so the earliest answer is the best.
    for (int attempt = 0; attempt < 4; ++attempt) {
      const int64_t elapsed = since_origin(device.timestamp());
      origin_on_host_ = std::min(origin_on_host_, host_nanoseconds() - elapsed);
    }
  }

  int64_t on_host(const vulkan::Timestamp& time) const { return origin_on_host_ + since_origin(time); }

 private:
  int64_t since_origin(const vulkan::Timestamp& time) const {
    return static_cast<int64_t>(device_.nanoseconds_between(origin_, time));
  }

  vulkan::Device& device_;
  vulkan::Timestamp origin_;
  int64_t origin_on_host_ = INT64_MAX;
};

// torch.profiler: each kernel and copy becomes an event, linked to the operator that recorded it.
class TraceSession final : public libkineto::IActivityProfilerSession {
 public:
  void start() override {
    traced_commands->withLock([](auto& all) { all.clear(); });
    vulkan::set_tracer(trace_command);
  }
  void stop() override { vulkan::set_tracer(nullptr); }

  void pushCorrelationId(uint64_t id) override { open_operators.push_back(id); }
  void popCorrelationId() override {
    if (!open_operators.empty()) open_operators.pop_back();
  }

  void processTrace(libkineto::ActivityLogger& /*logger*/) override {}  // Kineto calls the longer form

  void processTrace(libkineto::ActivityLogger& logger, libkineto::getLinkedActivityCallback find_operator,
                    int64_t start, int64_t /*end*/) override {
    std::map<c10::DeviceIndex, DeviceClock> clocks;
    for (const auto& [command, id] :
         traced_commands->withLock([](auto& all) { return std::exchange(all, {}); })) {
      const auto index = static_cast<c10::DeviceIndex>(command.device);
      if (!clocks.contains(index)) {
        clocks.emplace(index, vulkan_device(index));
        const std::string label = "vk:" + std::to_string(index);
        logger.handleDeviceInfo(
            {index, libkineto::kExceedMaxPid + index, vulkan_device(index).capabilities().name, label},
            start);
      }
      const bool is_copy = command.kernel.empty();
      buffer_->emplace_activity(buffer_->span,
                                is_copy ? ActivityType::GPU_MEMCPY : ActivityType::CONCURRENT_KERNEL,
                                is_copy ? "Memcpy" : "vk::" + command.kernel);
      libkineto::GenericTraceActivity& event = *buffer_->activities.back();
      event.device = command.device;
      event.startTime = clocks.at(index).on_host(command.begin);
      event.endTime = clocks.at(index).on_host(command.end);
      event.id = static_cast<int32_t>(id);
      event.linked = find_operator(event.id);
      event.log(logger);
    }
  }

  std::unique_ptr<libkineto::CpuTraceBuffer> getTraceBuffer() override { return std::move(buffer_); }
  std::unique_ptr<libkineto::DeviceInfo> getDeviceInfo() override { return nullptr; }
  std::vector<libkineto::ResourceInfo> getResourceInfos() override { return {}; }
  std::vector<std::string> errors() override { return {}; }

 private:
  std::unique_ptr<libkineto::CpuTraceBuffer> buffer_ = std::make_unique<libkineto::CpuTraceBuffer>();
};

class TraceSource final : public libkineto::IActivityProfiler {
 public:
  const std::string& name() const override { return name_; }
  const std::set<ActivityType>& availableActivities() const override { return activities_; }

  std::unique_ptr<libkineto::IActivityProfilerSession> configure(
      const std::set<ActivityType>& wanted, const libkineto::Config& /*config*/) override {
    return wanted.contains(ActivityType::CONCURRENT_KERNEL) ? std::make_unique<TraceSession>() : nullptr;
  }

  std::unique_ptr<libkineto::IActivityProfilerSession> configure(int64_t /*start*/, int64_t /*duration*/,
                                                                 const std::set<ActivityType>& wanted,
                                                                 const libkineto::Config& config) override {
    return configure(wanted, config);
  }

 private:
  std::string name_ = "vk";
  std::set<ActivityType> activities_{ActivityType::CONCURRENT_KERNEL, ActivityType::GPU_MEMCPY};
};

// torch.autograd.profiler: a timestamp before and after each operator.
class OperatorTimer final : public torch::profiler::impl::ProfilerStubs {
 public:
  using Handle = torch::profiler::impl::ProfilerVoidEventStub;

  void record(c10::DeviceIndex* device, Handle* event, int64_t* host_time) const override {
    if (device != nullptr) *device = current_index();
    if (host_time != nullptr) *host_time = host_nanoseconds();
    *event = std::make_shared<Reading>(Reading{current_index(), vulkan_device(-1).timestamp()});
  }

  float elapsed(const Handle* first, const Handle* second) const override {
    const auto& from = *static_cast<const Reading*>(first->get());
    const auto& to = *static_cast<const Reading*>(second->get());
    if (from.device != to.device) return 0;
    return static_cast<float>(vulkan_device(from.device).nanoseconds_between(from.time, to.time) / 1e3);
  }

  bool enabled() const override { return true; }
  void synchronize() const override { torch_vk::synchronize(-1); }
  void onEachDevice(std::function<void(int)> action) const override { action(current_index()); }

  // Markers for an outside tool, which Vulkan does not have.
  void mark(const char* /*name*/) const override {}
  void rangePush(const char* /*name*/) const override {}
  void rangePop() const override {}

 private:
  struct Reading {
    c10::DeviceIndex device;
    vulkan::Timestamp time;
  };
};

[[maybe_unused]] const bool profilers_registered = [] {
  [[maybe_unused]] const auto make_source = [] { return std::make_unique<TraceSource>(); };
#if TORCH_VK_HAS_PROFILER_REGISTRY
  torch::profiler::impl::PrivateUse1ProfilerRegistry::instance().registerFactory(make_source);
#elif !defined(_WIN32)
  libkineto::api().registerProfilerFactory(make_source);
#endif
  torch::profiler::impl::registerPrivateUse1Methods(new OperatorTimer());
  return true;
}();

}  // namespace
}  // namespace torch_vk
