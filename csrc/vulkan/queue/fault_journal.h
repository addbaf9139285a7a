// Remembers what unfinished commands touch and who asked for them, and gives each launch an error word
// of its own. So a fault is traced after the event, and nothing waits to find out whether there is one.
#pragma once

#include <array>
#include <vector>

#include "vulkan/adapter/context.h"
#include "vulkan/queue/fault_ledger.h"

namespace torch_vk::vulkan {

class FaultJournal {
 public:
  static constexpr uint64_t kMostLaunches = 1 << 17;

  enum class Event : uint8_t { kLaunch, kCopy, kAbandoned, kCleared };

  // The events of one batch.
  struct Page {
    struct Entry {
      Event event;
      uint32_t access_count;
      Author author;
    };

    std::vector<Entry> entries;
    std::vector<Access> accesses;  // of the commands
    std::vector<Access> cleared;
    uint64_t launches = 0;
  };

  explicit FaultJournal(const Context& context);

  uint64_t open_launches() const { return opened_ - closed_; }
  // Where the next launch reports.
  uint64_t next_report() const { return reports_.address() + opened_ % kMostLaunches * sizeof(Fault); }

  // A copy's accesses are its target and its source. Each piece of a command is added, and the last says so.
  void add(Page& page, Event event, Author author, std::span<const Access> accesses, bool is_last = true);
  // Without a page, no command is unfinished.
  void add_allocation(Page* page, const Access& block);
  void add_host_write(Page* page, const Access& range);

  // Whether all writes go to blocks that have held nothing yet.
  bool only_creates(std::span<const Access> accesses) const;

  // Once its batch has finished, and after all earlier pages. Leaves it blank.
  void close(Page& page);

  FaultLedger& ledger() { return ledger_; }

 private:
  void add_clearing(Page* page, const Access& range);
  size_t find_unwritten(const Access& access) const;

  Buffer reports_;  // a ring
  uint64_t opened_ = 0;
  uint64_t closed_ = 0;
  std::array<Access, 8> unwritten_{};  // among the latest blocks
  size_t allocations_ = 0;
  FaultLedger ledger_;
};

}  // namespace torch_vk::vulkan
