// The current device, streams and events.
#include <c10/core/impl/DeviceGuardImplInterface.h>

#include "backend/runtime/devices.h"
#include "backend/runtime/faults.h"
#include "backend/runtime/graph.h"
#include "backend/runtime/streams.h"
#include "backend/runtime/sync_debug.h"

namespace torch_vk {
namespace {

struct Event {
  c10::DeviceIndex device;
  vulkan::Mark mark;
  vulkan::Timestamp time;  // only if it was asked for
};

c10::Stream stream_on(c10::Device device, c10::StreamId id) {
  return c10::Stream(c10::Stream::UNSAFE, {kVk, device.has_index() ? device.index() : current_index()}, id);
}

class Guard final : public c10::impl::DeviceGuardImplInterface {
 public:
  c10::DeviceType type() const override { return kVk; }
  c10::DeviceIndex deviceCount() const noexcept override {
    return static_cast<c10::DeviceIndex>(vulkan::Device::count());
  }
  c10::Device getDevice() const override { return {kVk, current_index()}; }

  void setDevice(c10::Device device) const override {
    if (!device.has_index() || device.index() == current_index()) return;
    check_device_index(device.index());
    set_current_index(device.index());
  }

  void uncheckedSetDevice(c10::Device device) const noexcept override {
    if (device.has_index()) set_current_index(device.index());
  }

  c10::Device exchangeDevice(c10::Device device) const override {
    const c10::Device before = getDevice();
    setDevice(device);
    return before;
  }

  c10::DeviceCapability getDeviceCapability(c10::Device /*device*/) const override {
    using enum c10::ScalarType;
    c10::DeviceCapability capability;
    capability.capability_data.capability_bits = 0;
    for (const auto dtype : {Bool,          Byte,          Char,        Short,           Int,
                             Long,          UInt16,        UInt32,      UInt64,          Half,
                             BFloat16,      Float,         Double,      ComplexHalf,     ComplexFloat,
                             ComplexDouble, Float8_e4m3fn, Float8_e5m2, Float8_e4m3fnuz, Float8_e5m2fnuz,
                             Float8_e8m0fnu}) {
      capability.capability_data.capability_bits |= uint64_t{1} << static_cast<int>(dtype);
    }
    return capability;
  }

  c10::Stream getDefaultStream(c10::Device device) const override {
    return stream_on(device, kDefaultStream);
  }

  c10::Stream getStream(c10::Device device) const override {
    return current_stream(getDefaultStream(device).device_index());
  }

  c10::Stream getNewStream(c10::Device device, int /*priority*/) const override {
    static std::atomic<c10::StreamId> last = 0;
    if (device.has_index()) check_device_index(device.index());
    return stream_on(device, ++last);
  }

  c10::Stream getStreamFromGlobalPool(c10::Device device, bool /*high_priority*/) const override {
    return getNewStream(device, 0);
  }

  c10::Stream exchangeStream(c10::Stream stream) const override {
    return exchange_stream(stream_on(stream.device(), stream.id()));
  }

  bool queryStream(const c10::Stream& stream) const override {
    vulkan::Device& device = vulkan_device(stream.device());
    return device.has_reached(mark_of(stream));
  }

  void synchronizeStream(const c10::Stream& stream) const override {
    announce_wait();
    Graph::refuse("waits for the device");
    vulkan::Device& device = vulkan_device(stream.device());
    device.flush();
    if (const vulkan::Mark mark = mark_of(stream); !device.has_reached(mark)) device.wait(mark);
    raise_fault(device);
  }

  // NOLINTNEXTLINE(modernize-use-override, clang-diagnostic-inconsistent-missing-override): not in 2.11
  bool isStreamCapturing(const c10::Stream& /*stream*/) const { return Graph::capturing() != nullptr; }

  void synchronizeDevice(c10::DeviceIndex index) const override { synchronize(index); }

  void record(void** event, const c10::Stream& stream, c10::DeviceIndex /*index*/,
              c10::EventFlag flag) const override {
    vulkan::Device& device = vulkan_device(stream.device());
    if (flag != c10::EventFlag::PYTORCH_DEFAULT) Graph::refuse("records a timed event");
    const vulkan::Timestamp time =
        flag == c10::EventFlag::PYTORCH_DEFAULT ? nullptr : device.timestamp(mark_of(stream).copy);
    const vulkan::Mark all = device.flush();
    const Event now{stream.device_index(), mark_of(stream).with({time ? all.batch : 0, 0}), time};
    if (*event == nullptr) *event = new Event();
    *static_cast<Event*>(*event) = now;
  }

  void destroyEvent(void* event, c10::DeviceIndex /*index*/) const noexcept override {
    delete static_cast<Event*>(event);
  }

  void block(void* event, const c10::Stream& stream) const override {
    const auto* const it = static_cast<Event*>(event);
    if (it != nullptr)
      it->device == stream.device_index() ? add_to_stream(stream, it->mark) : synchronizeEvent(event);
  }

  bool queryEvent(void* event) const override {
    const auto* const it = static_cast<Event*>(event);
    return it == nullptr || vulkan_device(it->device).has_reached(it->mark);
  }

  void synchronizeEvent(void* event) const override {
    if (event == nullptr) return;
    Graph::refuse("waits for an event");
    vulkan::Device& device = vulkan_device(static_cast<Event*>(event)->device);
    device.wait(static_cast<Event*>(event)->mark);
    raise_fault(device);
  }

  double elapsedTime(void* first, void* second, c10::DeviceIndex /*index*/) const override {
    const Event& from = *static_cast<Event*>(first);
    const Event& to = *static_cast<Event*>(second);
    TORCH_CHECK_VALUE(from.time && to.time, "elapsed_time: both events need enable_timing=True");
    TORCH_CHECK_VALUE(from.device == to.device,
                      "elapsed_time: the events were recorded on different devices");
    return vulkan_device(from.device).nanoseconds_between(from.time, to.time) / 1e6;
  }
};

C10_REGISTER_GUARD_IMPL(PrivateUse1, Guard);

}  // namespace
}  // namespace torch_vk
