#include "tune/tuner.h"

#include <atomic>
#include <chrono>
#include <mutex>
#include <system_error>

#include "backend/runtime/devices.h"
#include "tune/heuristics.h"

namespace torch_vk::tune {
namespace {

constexpr int kTimedRuns = 3;
// A challenger must be this much faster than the default, so that noise does not decide.
constexpr double kMargin = 0.97;

std::mutex timings_mutex;
Timings timings;
std::atomic<size_t> most_candidates;

bool compiles(c10::function_ref<void(uint32_t)> trial, uint32_t candidate) try {
  trial(candidate);
  return true;
} catch (const std::system_error&) {
  return false;  // the driver refused it
}

// The least of each candidate's runs, for as many candidates as there is time for. One that the driver
// refuses takes for ever, as does one that spills more than the default.
std::vector<double> race(const Launch& launch, const Candidates& candidates,
                         c10::function_ref<void(uint32_t)> trial) {
  using Clock = std::chrono::steady_clock;
  vulkan::Device& device = vulkan_device(launch.device());
  device.wait(device.flush());
  const Trial uncounted;
  const auto deadline = Clock::now() + std::chrono::duration<double>(heuristics(launch).tuning_seconds);
  std::vector<double> seconds;
  Clock::duration slowest{};
  uint64_t most_scratch = UINT64_MAX;
  for (const uint32_t candidate : candidates) {
    const auto began = Clock::now();
    if (slowest.count() > 0 && began + slowest > deadline && !choices().tunes_in_full) break;
    Trial::take_scratch_bytes();
    const bool compiled = compiles(trial, candidate);
    const uint64_t scratch = Trial::take_scratch_bytes();
    if (compiled && seconds.empty()) most_scratch = scratch;
    if (!compiled || scratch > most_scratch) {
      seconds.push_back(kInfinity);
      continue;
    }
    device.wait(device.flush());
    double least = kInfinity;
    for (int run = 0; run < kTimedRuns && (run == 0 || Clock::now() < deadline || choices().tunes_in_full);
         ++run) {
      const vulkan::Timestamp start = device.timestamp();
      trial(candidate);
      least = std::min(least, 1e-9 * device.nanoseconds_between(start, device.timestamp()));
    }
    seconds.push_back(least);
    slowest = std::max(slowest, Clock::now() - began);
  }
  return seconds;
}

uint32_t find_winner(const Launch& launch, const TuningKey& shapes, const Candidates& candidates,
                     c10::function_ref<void(uint32_t)> trial) try {
  const std::vector<double> seconds = race(launch, candidates, trial);
  const auto best = std::ranges::min_element(seconds);
  const bool measured = *best > 0 && *best < kInfinity;
  const uint32_t winner = candidates[measured && *best < kMargin * seconds[0] ? best - seconds.begin() : 0];
  (measured ? save : remember)(launch, shapes, winner);
  const std::scoped_lock lock(timings_mutex);
  timings.emplace_back(shapes.name, seconds);
  return winner;
} catch (const c10::OutOfMemoryError&) {
  remember(launch, shapes, candidates[0]);
  return candidates[0];
}

}  // namespace

uint32_t choose(const Launch& launch, const TuningKey& shapes, const Candidates& candidates, double work,
                c10::function_ref<void(uint32_t)> trial) {
  const Choices& given = choices();
  if (given.candidate >= 0) {
    most_candidates = std::max(most_candidates.load(), candidates.size());
    return candidates[given.candidate % candidates.size()];
  }
  if (!given.tunes || work < heuristics(launch).heavy_work || candidates.size() == 1 ||
      !launch.capabilities().has_timestamps) {
    return candidates[0];
  }
  const auto known = given.tunes_in_full ? std::nullopt : recall(launch, shapes);
  const uint32_t winner = known ? *known : find_winner(launch, shapes, candidates, trial);
  return std::ranges::count(candidates, winner) > 0 ? winner : candidates[0];
}

size_t take_candidate_count() { return most_candidates.exchange(0); }

Timings take_timings() {
  const std::scoped_lock lock(timings_mutex);
  return std::exchange(timings, {});
}

}  // namespace torch_vk::tune
