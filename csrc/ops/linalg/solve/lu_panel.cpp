#include "ops/linalg/solve/lu_panel.h"

#include "ops/linalg/common/small_matrices.h"

namespace torch_vk::linalg {
namespace {

Value size_as_pivot(Value x) {
  const Value size = sum_of_parts(x);
  return select(isnan(size), kInfinity, size);
}

// Dependent rows should cancel to exact zeros, as they mostly do on the CPU: so the update is not fused, and
// equal elements give 1, which complex division does not promise.
Value multiplier_of(Value x, Value pivot) { return select(pivot == 0, x, select(x == pivot, 1, x / pivot)); }

class PivotLog {
 public:
  PivotLog(Launch& launch, const Pivoting& it)
      : exchanges(launch.scalar(it.exchanges, c10::kBool)),
        pivots_(launch.writes(it.pivots)),
        infos_(launch.writes(it.infos)),
        start_(launch.index(it.start)) {}

  // Always by the same thread of a launch.
  void note(Value batch, Value step, const Values& pivot) const {
    const Value column = start_ + step + 1;
    pivots_.store({batch, step}, start_ + pivot[1] + 1);
    when(column == 1 || infos_.load(batch) == 0,
         [&] { infos_.store(batch, select(pivot[0] == 0, column, 0)); });
  }

  const Value exchanges;

 private:
  Array pivots_, infos_;
  Value start_;
};

void eliminate_in_scratch(const at::Tensor& panel, const at::Tensor& factors, const Pivoting& pivoting) {
  SmallMatrices matrices("lu_factor", panel);
  const Array out = matrices.writes(factors);
  const PivotLog log(matrices, pivoting);
  matrices.run(
      [&](const SmallMatrix& a) {
        loop(0, minimum(a.rows, a.columns), [&](Value j) {
          Variables search({size_as_pivot(a(j, j)), j});
          loop(j + 1, select(log.exchanges, a.rows, 0),
               [&](Value row) { search = first_greatest(search, {size_as_pivot(a(row, j)), row}); });
          const Values best = search;
          a.team.once([&] { log.note(a.batch, j, best); });
          a.team.each(0, a.columns, [&](Value column) {
            const Value moved = a(j, column);
            a.set(j, column, a(best[1], column));
            a.set(best[1], column, moved);
          });
          a.team.each(j + 1, a.rows, [&](Value row) {
            const Value multiplier = multiplier_of(a(row, j), a(j, j));
            a.set(row, j, multiplier);
            loop(j + 1, a.columns,
                 [&](Value column) { a.set(row, column, a(row, column) - multiplier * a(j, column)); });
          });
        });
        a.each_element([&](Value row, Value column) { out.store({a.batch, row, column}, a(row, column)); });
      },
      pivoting.pivots.size(1) / 2);
}

// The panel between two launches. Each strip of its rows has put forward a pivot for the next column.
struct Progress {
  at::Tensor panel;
  c10::SmallVector<at::Tensor, 4> candidates;
};

// Every team picks the pivot from the candidates, and then eliminates in its own strip. It writes to another
// copy, as all read the two rows that are exchanged. Step -1 only copies, and finds the first candidates.
void eliminate_column(const Progress& from, const Progress& to, int64_t step, const Fold& search,
                      int64_t team_size, const Pivoting& pivoting) {
  const int64_t strip_count = to.candidates[0].size(1);
  const int64_t strip_height = ceil_div(from.panel.size(1), strip_count);
  Launch launch("lu_factor", from.panel.device());
  const Teams team(launch, from.panel.size(0) * strip_count, team_size);
  const Array a = launch.reads(from.panel);
  const Array out = launch.writes(to.panel);
  const StateArray candidates(launch, from.candidates, false);
  const StateArray next_candidates(launch, to.candidates, true);
  const PivotLog log(launch, pivoting);
  const Divisor strips = launch.divisor(strip_count);
  const Value height = launch.index(strip_height);
  const Value j = launch.index(step);
  launch.dispatch(team.grid(strip_height * from.panel.size(2) / 4), [&] {
    const std::pair<Value, Value> place = strips.divmod(team.job());
    const Value batch = place.first;
    const Values best = team.fold(search, 0, select(j < 0, 0, strips.size),
                                  [&](Value strip) { return candidates.load(batch * strips.size + strip); });
    when(j >= 0 && place.second == 0 && team.is_leader(), [&] { log.note(batch, j, best); });

    const Value pivot_row = select(j < 0, j, best[1]);
    const Value begin = place.second * height;
    const Values found = team.fold(search, begin, minimum(begin + height, a.size(1)), [&](Value row) {
      const Value source = select(row == j, pivot_row, select(row == pivot_row, j, row));
      const Value below = j >= 0 && row > j;
      const Value multiplier = value_if(
          below, [&] { return multiplier_of(a.load({batch, source, j}), a.load({batch, pivot_row, j})); }, 0);
      Variable next(multiplier);
      loop(0, a.size(2), [&](Value column) {
        Variable x(select(below && column == j, multiplier, a.load({batch, source, column})));
        when(below && column > j, [&] { x = x - multiplier * a.load({batch, pivot_row, column}); });
        out.store({batch, row, column}, x);
        next = select(column == j + 1, x, next);
      });
      const Value eligible = select(log.exchanges, row > j, row == j + 1);
      return search.lift({select(eligible, size_as_pivot(next), -1), row});
    });
    when(team.is_leader(), [&] { next_candidates.store(team.job(), found); });
  });
}

}  // namespace

void factor_panel(const at::Tensor& panel, const at::Tensor& factors, const Pivoting& pivoting) {
  if (SmallMatrices::hold(panel)) return eliminate_in_scratch(panel, factors, pivoting);
  const int64_t rows = panel.size(1);
  const int64_t columns = panel.size(2);
  const Launch launch("lu_factor", panel.device());
  const int64_t team_size = launch.plans_for_gpu() ? tune::heuristics(launch).team_threads : 1;
  // Reading all candidates must cost a team less than its own rows do.
  const int64_t strips = ceil_div(rows, std::max(team_size, static_cast<int64_t>(std::sqrt(rows) / 2)));
  const Fold search({c10::toRealValueType(panel.scalar_type()), c10::kInt}, first_greatest);
  const auto new_progress = [&] {
    return Progress{new_matrices(panel, rows, columns),
                    state_tensors(search, {panel.size(0), strips}, panel.device())};
  };
  Progress from = new_progress();
  Progress to = new_progress();
  for (int64_t step = -1; step < columns; ++step) {
    eliminate_column({step < 0 ? panel : from.panel, from.candidates},
                     {step + 1 == columns ? factors : to.panel, to.candidates}, step, search, team_size,
                     pivoting);
    std::swap(from, to);
  }
}

void exchange(const Array& a, const Array& pivots, Value batch, Value column, Value first, Value undo) {
  loop(0, pivots.size(1), [&](Value step) {
    const Value i = select(undo, pivots.size(1) - 1 - step, step);
    const Value other = pivots.load({batch, i}) - 1;
    const Value valid = other >= 0 && other < a.size(1);
    fault_unless(valid, "pivots must lie between 1 and the number of rows");
    when(valid, [&] { swap_elements(a, {batch, first + i, column}, {batch, other, column}); });
  });
}

void exchange_rows(const char* name, const at::Tensor& matrices, const at::Tensor& pivots, int64_t start,
                   bool undo) {
  Cells cells(name, matrices.device(), matrices.size(0), matrices.size(2));
  const Array a = cells.writes(bits(matrices));
  const Array pivot = cells.reads(pivots);
  const Value first = cells.index(start);
  const Value backwards = cells.scalar(undo, c10::kBool);
  cells.run([&](Value batch, Value column) { exchange(a, pivot, batch, column, first, backwards); },
            pivots.size(1));
}

}  // namespace torch_vk::linalg
