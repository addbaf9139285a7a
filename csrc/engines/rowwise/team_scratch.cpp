#include "engines/rowwise/team_scratch.h"

#include <bit>

#include "tune/heuristics.h"

namespace torch_vk {

int64_t TeamScratch::most_slots(const Launch& launch, int64_t slot_bytes) {
  const int64_t bytes = std::min<int64_t>(launch.capabilities().max_shared_bytes, tune::kMostScratchBytes);
  return static_cast<int64_t>(std::bit_floor<uint64_t>(bytes / slot_bytes));
}

TeamScratch::TeamScratch(Launch& launch, int64_t jobs, const Demand& demand, bool interleaved)
    : solo_(launch.specialize(!launch.plans_for_gpu())),
      interleaved_(launch.specialize(interleaved)),
      jobs_(launch.index(jobs)) {
  constexpr int64_t kLeastCapacity = 1024;
  constexpr int64_t kNeighbours = 8;
  const int64_t most = most_slots(launch, demand.slot_bytes);
  TORCH_INTERNAL_ASSERT(demand.slots <= most);
  // An odd pitch spreads the teams over the banks.
  const int64_t pitch = interleaved && demand.slots < most ? demand.slots | 1 : demand.slots;
  const int64_t wanted = solo_ ? kNeighbours
                               : std::max(tune::kScratchThreads / std::max<int64_t>(demand.members, 1),
                                          interleaved ? kNeighbours : 1);
  const auto teams = static_cast<int64_t>(std::bit_floor<uint64_t>(std::min(wanted, most / pitch)));
  capacity_ = launch.specialize(solo_ ? most
                                      : std::clamp<int64_t>(std::bit_ceil<uint64_t>(teams * pitch),
                                                            std::min(kLeastCapacity, most), most));
  threads_ = solo_ ? teams : tune::kScratchThreads;
  groups_ = ceil_div(jobs, teams);
  host_members_ = threads_ / teams;
  pitch_ = launch.scalar(pitch, c10::kInt);
  log_teams_ = launch.scalar(std::countr_zero<uint64_t>(teams), c10::kInt);
  log_members_ = launch.scalar(std::countr_zero<uint64_t>(host_members_), c10::kInt);
}

Grid TeamScratch::grid(int64_t steps_per_job) const {
  return {groups_, threads_, static_cast<double>(ceil_div(steps_per_job, host_members_))};
}

Value TeamScratch::own_team() const {
  return interleaved_ ? thread_index() & ((1 << log_teams_) - 1) : thread_index() >> log_members_;
}

TeamScratch::ScratchArray TeamScratch::new_array(ScalarType type) const {
  return {{LocalArray::kWorkgroup, type, capacity_}, own_team() * pitch_};
}

void TeamScratch::each(Value begin, Value end, c10::function_ref<void(Value)> body) const {
  const Value members = solo_ ? 1 : 1 << log_members_;
  const Value member = solo_          ? 0
                       : interleaved_ ? thread_index() >> log_teams_
                                      : thread_index() & (members - 1);
  loop(begin + member, select(own_job() < jobs_, end, 0), members, body);
  meet();
}

void TeamScratch::meet() const {
  if (!solo_) barrier();
}

void RowsInScratch::run(int64_t pieces, const TeamScratch::Demand& demand, int64_t steps,
                        Keyed<void(const TeamScratch&, Value piece)> formula) {
  const Layout layout = lay_out(/*packed=*/false);
  specialize(formula.identity());
  const TeamScratch teams(*this, layout.rows * pieces, demand, !layout.along_memory);
  const Divisor rows = divisor(layout.rows);
  dispatch(teams.grid(steps), [&] {
    const auto [piece, row] = rows.divmod(teams.job());
    const Binding binding = bind_row(layout, layout.across.coordinates(row));
    formula(teams, piece);
  });
}

}  // namespace torch_vk
