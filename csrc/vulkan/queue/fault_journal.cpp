#include "vulkan/queue/fault_journal.h"

#include <algorithm>
#include <cstring>

namespace torch_vk::vulkan {

FaultJournal::FaultJournal(const Context& context)
    : reports_(context, kMostLaunches * sizeof(Fault), Placement::kDownload) {
  std::memset(reports_.mapped(), 0, kMostLaunches * sizeof(Fault));
}

void FaultJournal::add(Page& page, Event event, Author author, std::span<const Access> accesses,
                       bool is_last) {
  page.entries.push_back({event, static_cast<uint32_t>(accesses.size()), author});
  page.accesses.insert(page.accesses.end(), accesses.begin(), accesses.end());
  for (Access& access : std::span(page.accesses).last(accesses.size())) {
    if (!access.writes) continue;
    const size_t block = find_unwritten(access);
    access.creates = block < unwritten_.size();
    if (access.creates && is_last) unwritten_[block] = {};
  }
  if (event == Event::kLaunch) {
    ++page.launches;
    ++opened_;
  }
}

void FaultJournal::add_allocation(Page* page, const Access& block) {
  // Blocks that were freed unwritten may have lain here.
  for (Access& other : unwritten_) {
    if (other.begin < block.end && block.begin < other.end) other = {};
  }
  unwritten_[allocations_++ % unwritten_.size()] = block;
  add_clearing(page, block);
}

void FaultJournal::add_host_write(Page* page, const Access& range) {
  if (const size_t block = find_unwritten(range); block < unwritten_.size()) unwritten_[block] = {};
  add_clearing(page, range);
}

bool FaultJournal::only_creates(std::span<const Access> accesses) const {
  return std::ranges::all_of(accesses, [&](const Access& it) {
    return !it.writes || it.begin == it.end || find_unwritten(it) < unwritten_.size();
  });
}

void FaultJournal::close(Page& page) {
  auto* const reports = reinterpret_cast<Fault*>(reports_.mapped());
  std::span<const Access> rest = page.accesses;
  auto cleared = page.cleared.begin();
  for (const auto& [event, access_count, author] : page.entries) {
    const std::span<const Access> own = rest.first(access_count);
    rest = rest.subspan(access_count);
    switch (event) {
      case Event::kLaunch: {
        Fault& report = reports[closed_++ % kMostLaunches];
        ledger_.note_launch(author, own, report);
        if (report.kind != 0) report = {};
        break;
      }
      case Event::kCopy:
        ledger_.note_copy(author, own[0], own[1]);
        break;
      case Event::kAbandoned:
        ledger_.note_abandoned(own);
        break;
      case Event::kCleared:
        ledger_.clear(*cleared++);
    }
  }
  page.entries.clear();
  page.accesses.clear();
  page.cleared.clear();
  page.launches = 0;
}

void FaultJournal::add_clearing(Page* page, const Access& range) {
  if (page == nullptr) return ledger_.clear(range);
  page->entries.push_back({Event::kCleared, 0, kNoAuthor});
  page->cleared.push_back(range);
}

size_t FaultJournal::find_unwritten(const Access& access) const {
  size_t block = 0;
  while (block < unwritten_.size() &&
         (access.begin < unwritten_[block].begin || access.begin >= unwritten_[block].end))
    ++block;
  return block;
}

}  // namespace torch_vk::vulkan
