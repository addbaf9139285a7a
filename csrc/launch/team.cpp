#include "launch/team.h"

#include <bit>

namespace torch_vk {
namespace {

constexpr int kTeamWorkgroup = 128;

}  // namespace

int64_t Teams::size_for(const Launch& launch, int64_t length) {
  if (!launch.plans_for_gpu()) return 1;
  return std::clamp<int64_t>(static_cast<int64_t>(std::bit_ceil<uint64_t>(length)) / 4, 2, kTeamWorkgroup);
}

Teams::Teams(Launch& launch, int64_t jobs, int64_t size)
    : host_jobs_(jobs),
      host_size_(size),
      solo_(launch.option(size == 1)),
      jobs_(launch.index(jobs)),
      log_size_(launch.scalar(std::countr_zero<uint64_t>(size), c10::kInt)) {}

Grid Teams::grid(int64_t elements_per_job) const {
  return {ceil_div(host_jobs_ * host_size_, kTeamWorkgroup), kTeamWorkgroup,
          static_cast<double>(ceil_div(elements_per_job, host_size_))};
}

Value Teams::own_job() const { return solo_ ? global_index() : global_index() >> log_size_; }

Value Teams::member() const { return solo_ ? 0 : thread_index() & ((1 << log_size_) - 1); }

Value Teams::job() const { return minimum(own_job(), jobs_ - 1); }

Value Teams::is_leader() const { return own_job() < jobs_ && member() == 0; }

void Teams::each(Value begin, Value end, c10::function_ref<void(Value)> body) const {
  loop(begin + member(), select(own_job() < jobs_, end, 0), solo_ ? 1 : 1 << log_size_, body);
}

Values Teams::fold(const Fold& fold, Value begin, Value end,
                   c10::function_ref<Values(Value)> state_at) const {
  const Value me = member();
  Variables state(fold.zeros());
  each(begin, end, [&](Value i) { fold.absorb(state, i != begin + me, state_at(i)); });
  if (solo_) return state;

  std::vector<Scratch> shared;
  for (const ScalarType type : fold.state()) shared.emplace_back(Scratch::kWorkgroup, type, kTeamWorkgroup);
  const Value thread = thread_index();
  const auto publish = [&] {
    const Values mine = state;
    for (size_t i = 0; i < shared.size(); ++i) shared[i].set(thread, mine[i]);
  };
  const auto state_of = [&](Value other) {
    Values theirs;
    for (const Scratch& part : shared) theirs.push_back(part[other]);
    return theirs;
  };

  publish();
  barrier();
  loop(0, log_size_, [&](Value level) {
    const Value distance = 1 << (log_size_ - 1 - level);
    when(me < distance && me + distance < end - begin, [&] {
      state = fold.combine(state, state_of(thread + distance));
      publish();
    });
    barrier();
  });
  const Values merged = state_of(thread - me);
  barrier();
  return merged;
}

}  // namespace torch_vk
