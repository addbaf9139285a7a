#include "vulkan/queue/fault_ledger.h"

#include <algorithm>

namespace torch_vk::vulkan {

void FaultLedger::note_launch(Author author, std::span<const Access> accesses, const Fault& report) {
  if (report.kind == 0 && taints_.empty()) return;
  std::shared_ptr<Incident> incident = report.kind != 0 ? open_incident(author, report) : nullptr;
  for (const Access& access : accesses) {
    if (!incident) incident = inherited(author, access);
  }
  for (const Access& access : accesses) {
    if (access.writes) write(author, access, incident);
  }
}

void FaultLedger::note_copy(Author author, const Access& to, const Access& from) {
  if (!taints_.empty()) write(author, to, inherited(author, from));
}

void FaultLedger::note_abandoned(std::span<const Access> accesses) {
  const Fault fault{static_cast<uint32_t>(FaultKind::kInterrupted), 0, 0, 0};
  const auto incident = std::make_shared<Incident>(Incident{fault, kNoAuthor});
  for (const Access& access : accesses) {
    if (access.writes) write(kNoAuthor, access, incident);
  }
}

void FaultLedger::clear(const Access& range) {
  const auto found = taints_in(range);
  if (found.empty()) return;
  const auto [first_begin, first] = found.front();
  const Taint last = found.back().second;
  taints_.erase(found.begin(), found.end());
  if (first_begin < range.begin)
    taints_.emplace(first_begin, Taint{range.begin, first.incident, first.lasting});
  if (last.end > range.end) taints_.emplace(range.end, last);
}

bool FaultLedger::concerns(Author reader, const Access& range) const {
  return std::ranges::any_of(owed_, [&](const auto& it) { return it->is_owed_to(reader); }) ||
         std::ranges::any_of(taints_in(range), [&](const auto& it) { return it.second.concerns(reader); });
}

std::optional<Fault> FaultLedger::tell(Author reader, const Access& range) {
  std::vector<std::shared_ptr<Incident>> news;
  std::ranges::copy_if(owed_, std::back_inserter(news),
                       [&](const auto& it) { return it->is_owed_to(reader); });
  std::erase_if(owed_, [&](const auto& it) { return it->is_owed_to(reader); });
  for (const auto& [begin, taint] : taints_in(range)) {
    if (taint.concerns(reader)) news.push_back(taint.incident);
  }
  for (const auto& incident : news) incident->told.insert(reader);
  return news.empty() ? std::nullopt : std::optional(news.front()->fault);
}

std::optional<Fault> FaultLedger::take_unheard() {
  const auto unheard = std::ranges::find_if(owed_, [](const auto& it) { return it->told.empty(); });
  if (unheard == owed_.end()) return std::nullopt;
  const Fault fault = (*unheard)->fault;
  owed_.erase(unheard);
  return fault;
}

std::ranges::subrange<FaultLedger::Taints::const_iterator> FaultLedger::taints_in(const Access& range) const {
  if (taints_.empty() || range.begin == range.end) return {taints_.end(), taints_.end()};
  auto first = taints_.upper_bound(range.begin);
  if (first != taints_.begin() && std::prev(first)->second.end > range.begin) --first;
  return {first, taints_.lower_bound(range.end)};
}

// A loop that repeats a mistake and never reads makes one incident.
std::shared_ptr<FaultLedger::Incident> FaultLedger::open_incident(Author author, const Fault& report) {
  const auto same = std::ranges::find_if(owed_, [&](const auto& it) {
    return it->author == author && it->fault.message == report.message && it->told.empty();
  });
  return same != owed_.end() ? *same
                             : owed_.emplace_back(std::make_shared<Incident>(Incident{report, author}));
}

// An author who knows of a fault, and writes to its result, is taken to replace it.
std::shared_ptr<FaultLedger::Incident> FaultLedger::inherited(Author author, const Access& access) const {
  for (const auto& [begin, taint] : taints_in(access)) {
    if (access.writes ? !taint.incident->told.contains(author) : taint.concerns(author))
      return taint.incident;
  }
  return nullptr;
}

void FaultLedger::write(Author author, const Access& range, const std::shared_ptr<Incident>& incident) {
  if (!incident || range.begin == range.end) return clear(range);
  const auto lasts_over_range = [&](const auto& it) {
    return it.second.lasting && it.first <= range.begin && it.second.end >= range.end;
  };
  const bool lasting = range.creates || incident->told.contains(author) ||
                       std::ranges::any_of(taints_in(range), lasts_over_range);
  clear(range);
  taints_.emplace(range.begin, Taint{range.end, incident, lasting});
}

}  // namespace torch_vk::vulkan
