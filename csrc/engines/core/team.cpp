#include "engines/core/team.h"

#include <bit>

#include "expr/code.h"
#include "tune/heuristics.h"

namespace torch_vk {
namespace {

// The values of the thread whose number differs in the one bit `distance`, which all threads must agree on.
Values swapped(const Values& own, Value distance) {
  Variables theirs(own);
  const auto through_memory = [&] {
    std::vector<LocalArray> shared;
    for (const Value& part : own)
      shared.emplace_back(LocalArray::kWorkgroup, part.type(), code().signature.workgroup_size)
          .set(thread_index(), part);
    barrier();
    Values read;
    for (const LocalArray& part : shared) read.push_back(part[thread_index() ^ distance]);
    theirs = read;
    barrier();
  };
  const auto within_subgroup = [&] {
    Values read;
    for (const Value& part : own) read.push_back(swap_with_neighbour(part, distance));
    theirs = read;
  };
  if (const int width = code().capabilities.native.shuffle_width; width > 1) {
    when(distance < literal(width), within_subgroup, through_memory);
  } else {
    through_memory();
  }
  return theirs;
}

}  // namespace

Seating::Seating(Launch& launch, int64_t jobs, int64_t size, uint32_t workgroup_size, bool solo,
                 bool interleaved)
    : host_jobs_(jobs),
      host_size_(size),
      workgroup_size_(workgroup_size),
      solo_(launch.specialize(solo)),
      jobs_(launch.index(jobs)),
      log_size_(launch.scalar(std::countr_zero<uint64_t>(size), c10::kInt)) {
  if (launch.specialize(interleaved && !solo))
    log_teams_ = launch.scalar(std::countr_zero<uint64_t>(workgroup_size / size), c10::kInt);
}

Grid Seating::grid(int64_t steps_per_job) const {
  return {ceil_div(host_jobs_ * host_size_, workgroup_size_), workgroup_size_,
          static_cast<double>(ceil_div(steps_per_job, host_size_))};
}

Value Seating::team() const {
  return log_teams_.defined() ? thread_index() & ((1 << log_teams_) - 1) : thread_index() >> log_size_;
}

Value Seating::own_job() const {
  if (log_teams_.defined()) return (group_index() << log_teams_) + team();
  return solo_ ? global_index() : global_index() >> log_size_;
}

Value Seating::member() const {
  if (log_teams_.defined()) return thread_index() >> log_teams_;
  return solo_ ? 0 : thread_index() & ((1 << log_size_) - 1);
}

void Seating::each(Value begin, Value end, c10::function_ref<void(Value)> body) const {
  loop(begin + member(), select(has_job(), end, 0), solo_ ? 1 : 1 << log_size_, body);
}

int64_t Teams::size_for(const Launch& launch, int64_t length) {
  if (!launch.plans_for_gpu()) return 1;
  const tune::Heuristics& heuristics = tune::heuristics(launch);
  return std::clamp<int64_t>(
      static_cast<int64_t>(std::bit_ceil<uint64_t>(length)) / heuristics.steps_per_member, 2,
      heuristics.team_threads);
}

Teams::Teams(Launch& launch, int64_t jobs, int64_t size)
    : Seating(launch, jobs, size, tune::heuristics(launch).team_threads, size == 1) {}

Values Teams::fold(const Fold& fold, Value begin, Value end,
                   c10::function_ref<Values(Value)> state_at) const {
  return fold_own(fold, end - begin,
                  [&](Absorb absorb) { each(begin, end, [&](Value i) { absorb(state_at(i)); }); });
}

Values Teams::fold_own(const Fold& fold, Value members, c10::function_ref<void(Absorb)> visit) const {
  Variables state(fold.zeros());
  Variable started(false);
  visit([&](const Values& next) {
    fold.absorb(state, started, next);
    started = true;
  });
  return is_solo() ? state : merge(fold, state, members);
}

Teams::Scanned Teams::scan(const Fold& fold, const Values& own, Value members) const {
  Variables before(own);
  const Values total = merge(fold, own, members, &before);
  return {before, total};
}

// Both threads of a pair merge in the same order, so the result is the same for any size of subgroup.
Values Teams::merge(const Fold& fold, const Values& own, Value members_with_elements,
                    Variables* before) const {
  const Value me = member();
  Variables state(own);
  loop(0, log_size(), [&](Value level) {
    const Value distance = 1 << level;
    const Value is_upper = (me & distance) != 0;
    const Values mine = state;
    const Values theirs = swapped(mine, distance);
    Values lower;
    Values upper;
    for (size_t i = 0; i < mine.size(); ++i) {
      lower.push_back(select(is_upper, theirs[i], mine[i]));
      upper.push_back(select(is_upper, mine[i], theirs[i]));
    }
    if (before != nullptr) {
      when(is_upper, [&] {
        when((me & (distance - 1)) == 0, [&] { *before = theirs; },
             [&] { *before = fold.combine(theirs, *before); });
      });
    }
    state = lower;
    const Value first_of_upper = (me & -distance) | distance;
    when(first_of_upper < members_with_elements, [&] { state = fold.combine(lower, upper); });
  });
  return state;
}

}  // namespace torch_vk
