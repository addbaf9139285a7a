// Records which lines allocate and free, for torch.vk.memory._snapshot().
#include <pybind11/stl.h>
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/profiler/combined_traceback.h>

#include <chrono>
#include <deque>
#include <mutex>

#include "backend/runtime/allocator.h"
#include "backend/runtime/devices.h"
#include "backend/runtime/streams.h"
#include "python/parts.h"

namespace torch_vk {
namespace memory_history {
namespace {

namespace py = pybind11;
using Stack = std::shared_ptr<torch::CapturedTraceback>;

struct Settings {
  size_t most_events = 0;
  bool with_allocations = false;  // which events have a stack
  bool with_frees = false;
  bool with_cpp = false;
};

struct Event {
  const char* action;
  uint64_t address, size;
  int64_t stream, microseconds;
  Stack stack;
};

struct History {
  std::deque<Event> events;
  std::map<uint64_t, Stack> live;
  std::map<uint64_t, uint64_t> segments;
  int64_t segment_changes = 0;
};

struct State {
  std::mutex mutex;
  Settings settings;
  std::array<History, vulkan::Device::kMost> devices;
};

auto* const state = new State();

void add(c10::DeviceIndex index, const char* action, uint64_t address, uint64_t size, Stack stack) {
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  std::deque<Event>& events = state->devices.at(index).events;
  events.push_back({action, address, size, current_stream(index).id(),
                    std::chrono::duration_cast<std::chrono::microseconds>(now).count(), std::move(stack)});
  while (events.size() > state->settings.most_events) events.pop_front();
}

void note_segments(c10::DeviceIndex index, const Stack& stack) {
  History& history = state->devices.at(index);
  const vulkan::Gauge count = vulkan_device(index).memory_stats().segments;
  if (std::exchange(history.segment_changes, count.added + count.removed) == count.added + count.removed)
    return;
  const std::map<uint64_t, uint64_t> before =
      std::exchange(history.segments, vulkan_device(index).memory_map().segments);
  const auto add_missing = [&](const char* action, const auto& some, const auto& others) {
    for (const auto& [address, size] : some) {
      if (const auto found = others.find(address); found == others.end() || found->second != size)
        add(index, action, address, size, stack);
    }
  };
  add_missing("segment_free", before, history.segments);
  add_missing("segment_alloc", history.segments, before);
}

void observe(c10::DeviceIndex index, uint64_t address, int64_t size) {
  std::unique_lock lock(state->mutex);
  const Settings settings = state->settings;
  lock.unlock();  // a stack takes Python's lock
  const Stack stack = (size > 0 ? settings.with_allocations : settings.with_frees)
                          ? torch::CapturedTraceback::gather(true, true, settings.with_cpp)
                          : nullptr;
  lock.lock();
  note_segments(index, stack);
  if (size > 0) {
    state->devices.at(index).live[address] = stack;
    return add(index, "alloc", address, size, stack);
  }
  state->devices.at(index).live.erase(address);
  for (const char* action : {"free_requested", "free_completed"}) add(index, action, address, -size, stack);
}

void record(bool enabled, const Settings& settings, bool clears) {
  set_memory_observer(enabled ? observe : nullptr);
  const std::scoped_lock lock(state->mutex);
  state->settings = settings;
  for (c10::DeviceIndex index = 0; index < vulkan::Device::kMost; ++index) {
    History& history = state->devices.at(index);
    if (enabled && vulkan::Device::is_started(index))
      history.segments = vulkan_device(index).memory_map().segments;
    if (!enabled) history.live.clear();
    if (!enabled || clears) history.events.clear();
  }
}

// The segments; the blocks and the events, each with the number of its stack; the stacks, as numbers of
// frames; and the frames.
py::tuple snapshot(c10::DeviceIndex index) {
  const vulkan::MemoryMap map = vulkan_device(index).memory_map();
  std::unique_lock lock(state->mutex);
  note_segments(index, nullptr);
  History history = state->devices.at(index);
  lock.unlock();

  std::vector<torch::CapturedTraceback*> stacks;
  const auto number_of = [&](const Stack& stack) {
    return stack ? py::cast((stacks.push_back(stack.get()), stacks.size() - 1)) : py::none();
  };
  py::list blocks;
  py::list events;
  py::list frames;
  for (const auto& [address, it] : map.blocks)
    blocks.append(py::make_tuple(address, it.size, it.asked, number_of(history.live[address])));
  for (const Event& it : history.events)
    events.append(
        py::make_tuple(it.action, it.address, it.size, it.stream, it.microseconds, number_of(it.stack)));
  const torch::SymbolizedTracebacks named = torch::symbolize(stacks);
  for (const auto& it : named.all_frames) frames.append(py::make_tuple(it.filename, it.lineno, it.funcname));
  return py::make_tuple(map.segments, blocks, events, named.tracebacks, frames);
}

}  // namespace
}  // namespace memory_history

void bind_memory_history(pybind11::module_& module) {
  module.def("record_memory_history", [](bool enabled, size_t most_events, bool with_allocations,
                                         bool with_frees, bool with_cpp, bool clears) {
    memory_history::record(enabled, {most_events, with_allocations, with_frees, with_cpp}, clears);
  });
  module.def("memory_snapshot", torch::wrap_pybind_function(memory_history::snapshot));
}

}  // namespace torch_vk
