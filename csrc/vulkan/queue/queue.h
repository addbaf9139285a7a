// A device's in-order queue. Commands are recorded into batches, which are numbered by the
// timeline value that they signal. Nothing here waits unless asked to, or far ahead of the device.
// Copies may also run on a second queue. A command on either waits for those on the other that conflict with
// it.
#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>

#include "vulkan/adapter/context.h"
#include "vulkan/base/errors.h"
#include "vulkan/queue/copy_queue.h"
#include "vulkan/queue/dispatch.h"
#include "vulkan/queue/fault_journal.h"
#include "vulkan/queue/hazards.h"
#include "vulkan/queue/mark.h"
#include "vulkan/queue/query_pool.h"
#include "vulkan/queue/timeline.h"

namespace torch_vk::vulkan {

class Pipeline {
 public:
  vk::UniquePipeline handle;
  std::string name;
  mutable std::atomic<double> speedup = 1;  // over its cost, as timing has shown
};

// Must be idle when it is destroyed.
class Queue {
 public:
  explicit Queue(const Context& context);

  void launch(const Dispatch& dispatch);

  // Returns the number of the batch that holds the copy.
  uint64_t copy(Location to, Location from, uint64_t size, Author author = kNoAuthor);

  // On the second queue, if there is one.
  Mark copy_beside(Location to, Location from, uint64_t size, Author author);

  // Vulkan shows a shared buffer's contents only to the process that has taken it.
  enum class Owner : uint8_t { kThisProcess, kOthers };
  void change_owner(std::span<const vk::Buffer> buffers, Owner owner);

  // Submits what is recorded. Returns the number of the last batch.
  uint64_t flush();

  // Of all work so far. These two submit nothing.
  Mark latest();
  // Of the unfinished work that conflicts with the host making this access now.
  Mark last_conflict(const Access& access);

  bool is_done(uint64_t batch);
  bool has_reached(const Mark& mark);
  void wait(const Mark& mark, Interruptible interruptible = Interruptible::kYes);
  bool has_long_work();
  void wait(uint64_t batch, Interruptible interruptible = Interruptible::kYes);
  // Not interruptible, as an operator may be half queued.
  void while_idle(const std::function<void()>& action);

  bool blocks_host(const Access& access) {
    const Mark mark = last_conflict(access);
    return mark.batch > 0 || mark.copy > 0;
  }

  // What the range has held so far no longer counts.
  void note_allocation(const Access& block);
  void note_host_write(const Access& range);

  // The first fault of finished work that `reader` must raise, if any. Waits for the queue if there is one.
  std::optional<Fault> take_fault(Author reader, const Access& range);
  std::optional<Fault> take_unheard_fault();

  Timestamp timestamp(uint64_t after_copy = 0);
  double nanoseconds_between(const Timestamp& from, const Timestamp& to);

  void refuse_if_lost() const { timeline_.refuse_if_lost(); }
  uint64_t launch_count() const { return launches_; }
  uint64_t command_count() const { return commands_; }

 private:
  struct TimedPiece {
    const Pipeline* pipeline;
    double cost;
    Timestamp begin, end;
  };

  struct Batch {
    vk::UniqueCommandPool pool;
    vk::CommandBuffer commands;
    std::optional<Buffer> spilled;  // arguments too long for push constants
    uint64_t spilled_bytes = 0;
    FaultJournal::Page page;
    std::optional<TimedPiece> timed;
    uint32_t command_count = 0;
    double cost = 0;
    uint64_t number = 0;
    uint64_t awaited_copy = 0;
  };

  // Runs `action` under the lock, unless the device has been lost.
  template <class Action>
  auto guarded(const Action& action);

  double budget() const { return context_.capabilities.watchdog.budget; }
  bool fills_a_batch(double cost) const;
  // So that the next command's timestamps enclose it alone.
  void set_apart_if(bool timed);
  void record_piece(const Dispatch& dispatch, uint64_t first, uint64_t groups, double cost);
  void keep_pace(const Dispatch& dispatch, double cost_left);
  uint64_t copy_piece() const;
  uint64_t last_batch_in_conflict(std::span<const Access> accesses);
  // What is recorded from now on starts after that copy.
  void follow_copy(uint64_t copy);
  void follow_copies(std::span<const Access> accesses);
  void drain();
  FaultJournal::Page* latest_page();
  Batch& open_batch();
  Batch& begin_command(Barrier barrier);
  void end_command(double cost, const std::string& kernel = {});
  uint64_t spill(std::span<const uint32_t> arguments);
  void submit();
  void retire_finished();

  const Context& context_;
  const vk::Device device_;
  const vk::Queue queue_;
  Timeline timeline_;
  FaultJournal journal_;
  QueryPool queries_;

  std::mutex mutex_;
  std::unique_ptr<Batch> recording_;
  std::deque<std::unique_ptr<Batch>> in_flight_;
  std::vector<std::unique_ptr<Batch>> spare_;
  std::optional<CopyQueue> copies_;  // from its first use
  uint64_t followed_copy_ = 0;
  Hazards hazards_;
  Timestamp command_began_;  // only while tracing
  const Pipeline* bound_ = nullptr;
  const Dispatch* unfinished_ = nullptr;  // if the last command was a piece of it, and more will follow
  uint64_t submitted_ = 0;
  uint32_t batch_length_;

  std::atomic<uint64_t> launches_ = 0;
  std::atomic<uint64_t> commands_ = 0;
  std::atomic<uint64_t> pace_ = 0;  // the batch that must finish before more is recorded
};

}  // namespace torch_vk::vulkan
