#include "ops/linalg/common/slices.h"

#include <bit>

namespace torch_vk::linalg {

void Slice::each(c10::function_ref<void(Value, Value)> body) const {
  team.each(0, count, [&](Value own) { body(own, first + own); });
}

// Each sum is cut into interleaved strands, which are then joined in pairs.
void Slice::add_up(c10::function_ref<Value(Value, Value)> element) const {
  team.each(0, strands * sum_count, [&](Value slot) {
    const Value strand = slot / sum_count;
    const Value sum = slot - strand * sum_count;
    Variable total(element(sum, strand));
    loop(strand + strands, addends, strands, [&](Value addend) { total += element(sum, addend); });
    sums.set(slot, total);
  });
  Variable left(strands);
  loop_while([&] { return left > 1; },
             [&] {
               left = left >> 1;
               const Value half = left * sum_count;
               team.each(0, half, [&](Value slot) { sums.set(slot, sums[slot] + sums[slot + half]); });
             });
}

void Slices::run(const Work& work, Keyed<void(const Slice&)> unkeyed) {
  constexpr int64_t kLeastMembers = 2 * kSlice;
  constexpr int kVectorSlots = 3 * kSlice;
  const int64_t members =
      std::clamp<int64_t>(std::bit_ceil<uint64_t>(std::max({work.results, work.sums, work.addends})),
                          kLeastMembers, tune::kScratchThreads);
  const int64_t slices = ceil_div(work.length, kSlice);
  const auto formula = specialize(unkeyed);
  const TeamScratch team(*this, like_.size(0) * slices,
                         {kVectorSlots + members, static_cast<int64_t>(like_.itemsize()), members});
  const Divisor per_matrix = divisor(slices);
  const Value length = index(work.length);
  const ScalarType dtype = specialize(like_.scalar_type());
  const Value sums = index(work.sums);
  const Value addends = index(work.addends);
  const int64_t most_strands = std::min(members / std::max<int64_t>(work.sums, 1), work.addends);
  const Value strands = index(static_cast<int64_t>(std::bit_floor<uint64_t>(most_strands)));
  dispatch(team.grid(work.results * kSlice), [&] {
    const TeamScratch::ScratchArray scratch = team.new_array(dtype);
    const auto [batch, number] = per_matrix.divmod(team.job());
    const Value first = number * kSlice;
    const std::array vectors{scratch, scratch.from(kSlice), scratch.from(2 * kSlice)};
    const Value count = minimum(length - first, kSlice);
    formula({team, scratch.from(kVectorSlots), vectors, batch, number, first, count, sums, addends, strands});
  });
}

}  // namespace torch_vk::linalg
