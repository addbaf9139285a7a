#include "engines/core/cells.h"

#include "tune/heuristics.h"

namespace torch_vk {

void Cells::run_keyed(Keyed<void(Value, Value, Value)> unkeyed, int64_t repeats) {
  const auto formula = specialize(unkeyed);
  const int64_t cells = batches_ * rows_ * columns_;
  const Divisor rows = divisor(rows_);
  const Divisor columns = divisor(columns_);
  const Value count = index(cells);
  dispatch({ceil_div(cells, tune::kCellThreads), tune::kCellThreads, static_cast<double>(repeats)}, [&] {
    when(global_index() < count, [&] {
      const auto [strip, row] = rows.divmod(global_index());
      const auto [batch, column] = columns.divmod(strip);
      formula(batch, row, column);
    });
  });
}

}  // namespace torch_vk
