#include "engines/rowwise/reduce.h"

#include "tune/heuristics.h"

namespace torch_vk {

int64_t RowIteration::length() const {
  int64_t count = 1;
  for (size_t dim = 0; dim < shape_.size(); ++dim) count *= along_[dim] ? shape_[dim] : 1;
  return count;
}

bool RowIteration::runs_along_memory() const {
  const Dims all = coalesce(DimSet().set(), /*by_output=*/false);
  return all.origins.empty() || along_[all.origins[0]];
}

at::Tensor RowIteration::kept(const at::Tensor& per_row) const {
  if (!per_row.defined() || static_cast<size_t>(per_row.dim()) == shape_.size() || per_row.dim() == 0)
    return per_row;
  c10::DimVector sizes(shape_);
  c10::DimVector strides(shape_.size());
  int64_t own = 0;
  for (size_t dim = 0; dim < shape_.size(); ++dim) {
    sizes[dim] = along_[dim] ? 1 : per_row.size(own);
    strides[dim] = along_[dim] ? 0 : per_row.stride(own++);
  }
  return per_row.as_strided(sizes, strides);
}

RowIteration::Layout RowIteration::lay_out(bool packed) {
  const Dims across = coalesce(~along_, /*by_output=*/false);
  const Dims along = coalesce(along_, /*by_output=*/false);
  const size_t least_rank = is_small() ? 2 : 1;
  // The loop over a pack would count against such a driver's limit.
  packed &= !is_small() && !capabilities().cuts_long_loops;
  const Walk across_walk(*this, across, least_rank);
  std::bitset<64> own;
  std::bitset<64> per_row;
  for (size_t k = 0; k < std::min(operands_.size(), own.size()) && !along.origins.empty(); ++k) {
    const auto moves = [&](int64_t dim) { return operands_[k].moves_along(dim); };
    own[k] = !operands_[k].is_output && moves(along.origins[0]) &&
             (across.origins.empty() || std::ranges::any_of(across.origins, moves));
    per_row[k] = !is_small() && operands_[k].pointer.defined() && !operands_[k].is_output &&
                 std::ranges::none_of(along.origins, moves);
  }
  specialize(per_row.to_ullong());
  return {across.count,
          along.count,
          runs_along_memory(),
          own,
          per_row,
          across_walk,
          Packs(*this, along, across, packed, least_rank)};
}

void Reduce::run(const Fold& fold, Keyed<Values()> unkeyed_element,
                 Keyed<void(const Values&)> unkeyed_finish) {
  const Layout layout = lay_out(/*packed=*/true);
  if (layout.rows == 0) return;
  fold.add_to_key(*this);
  const auto element = specialize(unkeyed_element);
  const auto finish = specialize(unkeyed_finish);

  // Each stage cuts what is left of a row into parts, and leaves one state for each, as [part][row].
  c10::SmallVector<at::Tensor, 4> earlier;
  int64_t left = layout.along.count();
  const tune::Heuristics& heuristics = tune::heuristics(*this);
  do {
    const bool few = layout.rows < heuristics.rows_to_fill && left > heuristics.least_per_thread &&
                     layout.rows * left <= heuristics.most_scattered;
    const bool teams_pay =
        earlier.empty() ? layout.along_memory || few : layout.rows < heuristics.threads_to_fill;
    const int64_t team_size = teams_pay ? Teams::size_for(*this, left) : 1;
    const int width = earlier.empty() ? layout.along.width() : 1;
    // Threads that load one element at a time must be more to keep memory busy.
    const int64_t to_fill = heuristics.threads_to_fill * (plans_for_gpu() && width == 1 ? 2 : 1);
    const int64_t per_thread = std::clamp<int64_t>(layout.rows * left * width / to_fill,
                                                   heuristics.least_per_thread, heuristics.most_per_thread);
    const int64_t part_length = team_size * (per_thread / width);
    const int64_t parts = std::max<int64_t>(ceil_div(left, part_length), 1);
    auto partial = parts > 1 ? state_tensors(fold, parts * layout.rows, device()) : decltype(earlier)();

    Launch stage = *this;  // NOLINT(cppcoreguidelines-slicing): each stage adds to the same arguments
    const StateArray source(stage, earlier, false);
    const StateArray sink(stage, partial, true);
    const Teams teams(stage, parts * layout.rows, team_size);
    const Divisor rows = stage.divisor(layout.rows);
    const Value step = stage.index(part_length);
    const Value end = stage.index(left);
    stage.dispatch(teams.grid(std::min(left, part_length) * width), [&] {
      const Value job = teams.job();
      const auto [part, row_number] = rows.divmod(job);
      const Value row = row_number;
      const Values at = layout.across.coordinates(row);
      const Value begin = part * step;
      const Value stop = minimum(begin + step, end);
      Binding of_row = bind_row(layout, at);
      const Values state = teams.fold_own(fold, stop - begin, [&](Teams::Absorb absorb) {
        teams.each(begin, stop, [&](Value i) {
          if (source.defined()) return absorb(source.load(i * rows.size + row));
          visit(layout, at, of_row, i, [&] { absorb(fold.lift(element())); });
        });
      });
      when(teams.is_leader(), [&] {
        if (sink.defined()) return sink.store(job, state);
        const Binding binding = bind_row(layout, at);
        finish(fold.result(state));
      });
    });
    earlier = std::move(partial);
    left = parts;
  } while (left > 1);
}

}  // namespace torch_vk
