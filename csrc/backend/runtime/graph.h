// A graph: the commands of a stretch of a program, captured in place of running, and queued again at will.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/record_function.h>

#include <mutex>
#include <set>
#include <variant>

#include "backend/runtime/generator.h"
#include "vulkan/device.h"

namespace torch_vk {

class Graph {
 public:
  Graph() = default;
  ~Graph() { reset(); }
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;

  static vulkan::PoolId new_pool();

  // Takes the work of this thread and of its backward passes, on the current device. Other threads run on.
  void begin_capture(std::optional<vulkan::PoolId> pool);
  void end_capture();
  void replay();
  void reset();

  vulkan::PoolId pool() const;
  // One line for each command.
  std::string describe() const;

  // The graph that takes this thread's work, if any.
  static Graph* capturing();
  // The same, for work on this device.
  static Graph* capturing(c10::DeviceIndex device);
  // Raises during a capture, and names the operator. `action` is a phrase such as "waits for the device".
  static void refuse(const char* action);

  // The graphs that use this memory, which a storage has left, raise from now on.
  static void note_move(c10::DeviceIndex device, const vulkan::Access& range);

  // `streams` are the words among the arguments where a RandomStream starts.
  void add_launch(const vulkan::Dispatch& dispatch, c10::ArrayRef<size_t> streams);
  void add_copy(uint64_t to, uint64_t from, uint64_t size);
  // Each replay calls `transfer`: with a pinned tensor as it is then, and with any other as it is now.
  void add_upload(const at::Tensor& to, const at::Tensor& from,
                  void (*transfer)(const at::Tensor& to, const at::Tensor& from));
  // `own` is the generator's stream outside the capture.
  RandomStream& stream_of(const at::Generator& generator, const RandomStream& own);
  // For a CPU tensor without dims, which becomes an argument of kernels. A replay raises once it has changed.
  void freeze_number(const at::Tensor& number);

 private:
  struct Launched {
    struct Patch {
      size_t word;
      std::shared_ptr<const CapturedDraws> draws;
      uint64_t offset;
    };

    const vulkan::Pipeline* pipeline;
    std::vector<uint32_t> arguments;
    std::vector<vulkan::Access> accesses;
    uint64_t groups;
    double group_cost;
    std::optional<std::array<uint32_t, 2>> plain;
    std::vector<Patch> patches;
  };

  struct Copied {
    uint64_t to, from, size;
  };

  struct Uploaded {
    at::Tensor to, from;
    void (*transfer)(const at::Tensor&, const at::Tensor&);
  };

  enum class State : uint8_t { kEmpty, kCapturing, kSpoilt, kReady };

  void stop_capturing();
  void hold(uint64_t address);
  bool uses(const vulkan::Access& range);

  State state_ = State::kEmpty;
  std::atomic<bool> lost_a_tensor_ = false;
  c10::DeviceIndex device_ = 0;
  vulkan::PoolId pool_ = vulkan::kCommonPool;
  at::CallbackHandle observer_ = 0;
  std::mutex mutex_;
  std::vector<std::variant<Launched, Copied, Uploaded>> commands_;
  std::set<uint64_t> held_;  // addresses outside the pool
  std::vector<std::shared_ptr<CapturedDraws>> draws_;
  std::vector<std::pair<c10::VariableVersion, uint32_t>> frozen_;  // host tensors, and their versions then
  std::vector<std::pair<at::Tensor, std::string>> numbers_;        // and their bytes then
};

// While one lives, this thread's work runs at once. For work that the program has not asked for.
class Uncaptured {
 public:
  Uncaptured();
  ~Uncaptured();
  Uncaptured(const Uncaptured&) = delete;
  Uncaptured& operator=(const Uncaptured&) = delete;
};

// Queues the copy, or captures it. The ranges must not overlap.
void copy_bytes(c10::DeviceIndex device, uint64_t to, uint64_t from, uint64_t size);

}  // namespace torch_vk
