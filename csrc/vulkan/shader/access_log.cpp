#include "vulkan/shader/access_log.h"

#include <algorithm>
#include <map>
#include <unordered_map>
#include <vector>

namespace torch_vk::vulkan {
namespace {

using Hazard = std::optional<std::string>;
using enum LogRecord::Kind;

std::string by(const LogRecord& it) {
  return " by thread " + std::to_string(it.thread) + " of workgroup " + std::to_string(it.group);
}

std::string element_of(const LogRecord& it, uint64_t element) {
  return "v" + std::to_string(it.detail) + "[" + std::to_string(static_cast<int64_t>(element)) + "]";
}

Hazard check_tensor_access(const LogRecord& it, std::span<const Access> declared) {
  const std::string what = it.kind == kWrite ? "write" : "read";
  if (it.place % it.detail != 0) return "a misaligned " + what + by(it);
  const auto allows = [&](const Access& range) {
    // A tensor's last pack is read whole. Every block has room for that.
    constexpr uint64_t kPackBytes = 16;
    const uint64_t end =
        it.kind == kRead && it.count == it.detail ? round_up(range.end, kPackBytes) : range.end;
    return range.begin <= it.place && it.place < range.end && it.place + it.count <= end &&
           (range.writes || it.kind == kRead);
  };
  if (std::ranges::none_of(declared, allows)) return "a " + what + " outside the declared ranges" + by(it);
  return std::nullopt;
}

class Workgroup {
 public:
  explicit Workgroup(uint32_t threads) : threads_(threads) {}

  void add(const LogRecord& it) {
    Thread& thread = threads_.at(it.thread);
    if (it.kind == kBarrier) {
      thread.barriers.push_back(it.detail);
      thread.subgroup_barriers = 0;
    } else if (it.kind == kSubgroupBarrier) {
      thread.subgroup = it.place;
      ++thread.subgroup_barriers;
    } else {
      const Touch touch{&it, thread.subgroup_barriers};
      for (uint64_t element = it.place; element < it.place + it.count; ++element)
        touches_[thread.barriers.size() << 44 | uint64_t{it.detail} << 24 | element].push_back(touch);
    }
  }

  bool diverges() const {
    return std::ranges::any_of(threads_,
                               [&](const Thread& it) { return it.barriers != threads_[0].barriers; });
  }

  Hazard find_race() const {
    for (const auto& [key, touches] : touches_) {
      for (const Touch& write : touches) {
        if (!write.writes()) continue;
        const auto other = std::ranges::find_if(touches, [&](const Touch& it) { return race(write, it); });
        if (other == touches.end()) continue;
        return "a race on " + element_of(*write.record, key & 0xFFFFFF) + ": a write" + by(*write.record) +
               ", and " + (other->writes() ? "another" : "a read") + " by thread " +
               std::to_string(other->record->thread);
      }
    }
    return std::nullopt;
  }

 private:
  struct Thread {
    std::vector<uint32_t> barriers;
    uint32_t subgroup_barriers = 0;  // since the last of those
    std::optional<uint64_t> subgroup;
  };

  struct Touch {
    const LogRecord* record;
    uint32_t subgroup_barriers;

    bool writes() const { return record->kind == kSharedWrite || record->kind == kMatrixWrite; }
    bool of_matrix() const { return record->kind == kMatrixRead || record->kind == kMatrixWrite; }
  };

  // Of two touches of one element, between the same barriers of the workgroup.
  bool race(const Touch& one, const Touch& other) const {
    const bool same_thread =
        one.record->thread == other.record->thread && !one.of_matrix() && !other.of_matrix();
    const std::optional<uint64_t> subgroup = threads_[one.record->thread].subgroup;
    const bool ordered = subgroup && subgroup == threads_[other.record->thread].subgroup &&
                         one.subgroup_barriers != other.subgroup_barriers;
    return one.record != other.record && !same_thread && !ordered;
  }

  std::vector<Thread> threads_;
  // By the count of barriers before, the array and the element.
  std::unordered_map<uint64_t, std::vector<Touch>> touches_;
};

}  // namespace

Hazard find_hazard(std::span<const LogRecord> log, bool whole, uint32_t threads,
                   std::span<const Access> declared) {
  std::map<uint32_t, std::vector<const LogRecord*>> by_group;
  for (const LogRecord& it : log) {
    if (it.kind == kOutsideArray)
      return "an access to " + element_of(it, it.place) + ", outside it," + by(it);
    if (it.kind != kRead && it.kind != kWrite) {
      by_group[it.group].push_back(&it);
    } else if (Hazard hazard = check_tensor_access(it, declared)) {
      return hazard;
    }
  }
  for (const auto& [number, records] : by_group) {
    Workgroup group(threads);
    for (const LogRecord* it : records) group.add(*it);
    if (whole && group.diverges()) return "a divergent barrier in workgroup " + std::to_string(number);
    if (Hazard hazard = group.find_race()) return hazard;
  }
  return std::nullopt;
}

}  // namespace torch_vk::vulkan
