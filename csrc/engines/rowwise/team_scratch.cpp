#include "engines/rowwise/team_scratch.h"

#include <bit>

#include "tune/heuristics.h"

namespace torch_vk {

int64_t TeamScratch::most_slots(const Launch& launch, int64_t slot_bytes) {
  const int64_t bytes = std::min<int64_t>(launch.capabilities().max_shared_bytes, tune::kMostScratchBytes);
  return static_cast<int64_t>(std::bit_floor<uint64_t>(bytes / slot_bytes));
}

TeamScratch::Sizes TeamScratch::sizes_for(const Launch& launch, const Demand& demand, bool interleaved) {
  constexpr int64_t kLeastCapacity = 1024;
  constexpr int64_t kNeighbours = 8;
  const int64_t most = most_slots(launch, demand.slot_bytes);
  TORCH_INTERNAL_ASSERT(demand.slots <= most);
  // An odd pitch spreads the teams over the banks.
  const int64_t pitch = interleaved && demand.slots < most ? demand.slots | 1 : demand.slots;
  const int64_t wanted = launch.plans_for_gpu()
                             ? std::max(tune::kScratchThreads / std::max<int64_t>(demand.members, 1),
                                        interleaved ? kNeighbours : 1)
                             : kNeighbours;
  const auto teams = static_cast<int64_t>(std::bit_floor<uint64_t>(std::min(wanted, most / pitch)));
  if (!launch.plans_for_gpu()) return {pitch, teams, teams, most};
  return {pitch, teams, tune::kScratchThreads,
          std::clamp<int64_t>(std::bit_ceil<uint64_t>(teams * pitch), std::min(kLeastCapacity, most), most)};
}

TeamScratch::TeamScratch(Launch& launch, int64_t jobs, const Demand& demand, bool interleaved)
    : TeamScratch(launch, jobs, sizes_for(launch, demand, interleaved), interleaved,
                  !launch.plans_for_gpu()) {}

TeamScratch::TeamScratch(Launch& launch, int64_t jobs, const Sizes& sizes, bool interleaved, bool solo)
    : seating_(launch, jobs, sizes.threads / sizes.teams, sizes.threads, solo, interleaved),
      capacity_(launch.specialize(sizes.capacity)),
      pitch_(launch.scalar(sizes.pitch, c10::kInt)) {}

TeamScratch::ScratchArray TeamScratch::new_array(ScalarType type) const {
  return {{LocalArray::kWorkgroup, type, capacity_}, seating_.team() * pitch_};
}

void TeamScratch::each(Value begin, Value end, c10::function_ref<void(Value)> body) const {
  seating_.each(begin, end, body);
  meet();
}

void TeamScratch::meet() const {
  if (!seating_.is_solo()) barrier();
}

void RowsInScratch::run(int64_t pieces, const TeamScratch::Demand& demand, int64_t steps,
                        Keyed<void(const TeamScratch&, Value piece)> unkeyed) {
  const Layout layout = lay_out(/*packed=*/false);
  const auto formula = specialize(unkeyed);
  const TeamScratch teams(*this, layout.rows * pieces, demand, !layout.along_memory);
  const Divisor rows = divisor(layout.rows);
  dispatch(teams.grid(steps), [&] {
    const auto [piece, row] = rows.divmod(teams.job());
    const Binding binding = bind_row(layout, layout.across.coordinates(row));
    formula(teams, piece);
  });
}

}  // namespace torch_vk
