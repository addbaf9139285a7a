#include "engines/core/loop_segments.h"

#include "backend/runtime/allocator.h"
#include "expr/code.h"

namespace torch_vk {
namespace {

constexpr double kMostBudgets = 2;  // a piece may stretch twice as far

}  // namespace

void SavedSums::move(const LocalArray& numbers, Value position) {
  saves_ ? own_.store(offset_, numbers[position]) : numbers.set(position, own_.load(offset_));
  offset_ += literal(code().signature.workgroup_size);
}

// By the default budget, so that the same work always takes the same launches and memory.
LoopSegments::LoopSegments(Launch& launch, const Grid& grid, int64_t steps, ScalarType type, int64_t carried,
                           bool shortest)
    : grid_(grid), carried_(carried) {
  const vulkan::Watchdog& watchdog = launch.capabilities().watchdog;
  const int64_t threads = std::min<int64_t>(grid.groups, watchdog.least_piece) * grid.workgroup_size;
  const double budgets = static_cast<double>(threads) * grid.thread_cost / watchdog.budget;
  const int64_t wanted =
      shortest || choices().short_segments ? steps : static_cast<int64_t>(std::ceil(budgets / kMostBudgets));
  length_ = std::max<int64_t>(steps / std::max<int64_t>(wanted, 1) / kUnit, 1) * kUnit;
  if (!launch.specialize(wanted > 1 && steps > length_)) return;
  count_ = ceil_div(steps, length_);
  length_ = ceil_div(steps, count_ * kUnit) * kUnit;
  grid_.thread_cost *= static_cast<double>(length_) / static_cast<double>(steps);
  if (launch.specialize(carried) > 0)
    memory_ =
        launch.pointer(new_tensor(grid.groups * grid.workgroup_size * carried, type, launch.device()), true);
}

bool LoopSegments::may_cut(const Launch& launch, double cost) {
  return choices().short_segments || cost > kMostBudgets * launch.capabilities().watchdog.budget;
}

void LoopSegments::dispatch(Launch& launch, Keyed<void()> formula) {
  if (!are_several()) return launch.dispatch(grid_, formula);
  for (int64_t segment = 0; segment < count_; ++segment) {
    Launch stage = launch;
    first_step_ = stage.index(segment * length_);
    end_step_ = stage.index((segment + 1) * length_);
    is_last_ = stage.scalar(segment + 1 == count_, c10::kBool);
    stage.dispatch(grid_, formula);
  }
}

std::pair<Value, Value> LoopSegments::share(Value origin, Value begin, Value end) const {
  if (!are_several()) return {begin, end};
  return {maximum(begin, origin + first_step_), minimum(end, origin + end_step_)};
}

void LoopSegments::in_first(Statements body) const { are_several() ? when(first_step_ == 0, body) : body(); }

void LoopSegments::carry_through(Carry carry, Statements loop) const {
  if (!are_several()) return loop();
  const auto move_all = [&](bool saves) {
    const Value room = literal(carried_ * grid_.workgroup_size);
    SavedSums saved(memory_.advanced(group_index() * room + thread_index()), saves);
    carry(saved);
  };
  when(first_step_ > 0, [&] { move_all(false); });
  loop();
  when(!is_last_, [&] {
    move_all(true);
    end_thread();
  });
}

}  // namespace torch_vk
