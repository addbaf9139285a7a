#include "engines/rowwise/rows.h"

#include <c10/util/accumulate.h>

#include <bit>

#include "tune/heuristics.h"

namespace torch_vk {

bool Rows::needs_stages() const {
  const tune::Heuristics& heuristics = tune::heuristics(*this);
  if (length() <= heuristics.longest_row) return false;
  const bool fills =
      c10::multiply_integers(shape_) / length() * heuristics.team_threads >= heuristics.threads_to_fill;
  return !fills || length() > heuristics.longest_of_many_rows || capabilities().cuts_long_loops;
}

bool Rows::crosses_memory(const at::TensorBase& input) const {
  const tune::Heuristics& heuristics = tune::heuristics(*this);
  if (!plans_for_gpu() || input.numel() <= heuristics.most_scattered) return false;
  const auto nearest = [&](bool along) {
    int64_t stride = INT64_MAX;
    for (int64_t dim = 0; dim < input.dim(); ++dim) {
      if (is_along(dim) == along && input.size(dim) > 1) stride = std::min(stride, input.stride(dim));
    }
    return stride;
  };
  return nearest(false) < nearest(true) && input.numel() / length() < heuristics.rows_to_fill;
}

// 0 if the row stays in memory. Each pass is written out for every round, so emulated arithmetic never holds
// one.
int Rows::rounds_to_hold(const Layout& layout, int64_t team_size) const {
  constexpr int64_t kMostRounds = 32;
  if (team_size == 1 || layout.length == 0 || is_small()) return 0;
  const tune::Heuristics& heuristics = tune::heuristics(*this);
  const auto rounds = static_cast<int64_t>(std::bit_ceil<uint64_t>(
      std::max(ceil_div(layout.along.count(), team_size), heuristics.steps_per_member)));
  int64_t bytes = 0;
  if (operands_.size() > layout.own.size()) return 0;
  for (size_t k = 0; k < operands_.size(); ++k) {
    if (!layout.own[k]) continue;
    const ScalarType dtype = operands_[k].pointer.dtype();
    if (emulates(dtype)) return 0;
    bytes +=
        rounds * std::max<int64_t>(layout.along.width() * static_cast<int64_t>(c10::elementSize(dtype)), 4);
  }
  return rounds <= kMostRounds && bytes <= heuristics.held_bytes ? static_cast<int>(rounds) : 0;
}

// Steps past the end repeat the last, so that no branch keeps a load from starting early.
void Rows::hold(int rounds) {
  held_rounds_ = rounds;
  held_.clear();
  // NOLINTNEXTLINE(custom-unkeyed-choice): within the formula
  for (size_t k = 0; k < operands_.size() && rounds > 0; ++k) {
    if (!layout_->own[k]) continue;
    const PackArray& packs = held_.try_emplace(k, operands_[k].pointer, rounds).first->second;
    unroll(rounds, [&](Value round) {
      packs[round].assign(
          layout_->along.load(minimum(teams_->position(round), steps_ - 1), {{&layout_->across, row_}}, k));
    });
  }
}

void Rows::run(Keyed<void()> unkeyed) {
  const Layout layout = lay_out(/*packed=*/true);
  const bool teams_pay = layout.along_memory || layout.rows < tune::heuristics(*this).rows_to_fill;
  const int64_t team_size = teams_pay ? Teams::size_for(*this, layout.along.count()) : 1;
  const Teams teams(*this, layout.rows, team_size);
  const int rounds = specialize(rounds_to_hold(layout, team_size));
  if (rounds > 0) specialize(layout.own.to_ullong());
  layout_ = &layout;
  teams_ = &teams;
  steps_ = index(layout.along.count());
  const auto formula = specialize(unkeyed);
  dispatch(teams.grid(layout.length / std::max(rounds, 1)), [&] {
    row_ = layout.across.coordinates(teams.job());
    Binding binding = bind_row(layout, row_);
    of_row_ = &binding;
    hold(rounds);
    formula();
  });
  layout_ = nullptr;
  of_row_ = nullptr;
  teams_ = nullptr;
}

Values Rows::fold(const Fold& fold, c10::function_ref<Values()> element) const {
  return fold.result(teams_->fold_own(
      fold, steps_, [&](Teams::Absorb absorb) { each([&] { absorb(fold.lift(element())); }); }));
}

Value Rows::sum(ScalarType dtype, c10::function_ref<Value()> element) const {
  return fold(Fold::sum(dtype), [&] { return Values{element()}; })[0];
}

void Rows::each(Statements body) const {
  if (held_rounds_ == 0)
    return teams_->each(0, steps_, [&](Value step) { visit(*layout_, row_, *of_row_, step, body); });
  unroll(held_rounds_, [&](Value round) {
    const auto held = [&](size_t strided) {
      return held_.contains(strided) ? std::optional(held_.at(strided)[round]) : std::nullopt;
    };
    const Value step = teams_->position(round);
    when(teams_->has_job() && step < steps_, [&] { visit(*layout_, row_, *of_row_, step, body, held); });
  });
}

void Rows::once(Statements body) const { when(teams_->is_leader(), body); }

}  // namespace torch_vk
