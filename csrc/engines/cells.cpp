#include "engines/cells.h"

namespace torch_vk {

void Cells::run_keyed(Keyed<void(Value, Value, Value)> formula, int64_t repeats) {
  specialize(formula.identity());
  constexpr uint32_t kThreads = 64;
  const int64_t cells = batches_ * rows_ * columns_;
  const Divisor rows = divisor(rows_);
  const Divisor columns = divisor(columns_);
  const Value count = index(cells);
  dispatch({ceil_div(cells, kThreads), kThreads, static_cast<double>(repeats)}, [&] {
    when(global_index() < count, [&] {
      const auto [strip, row] = rows.divmod(global_index());
      const auto [batch, column] = columns.divmod(strip);
      formula(batch, row, column);
    });
  });
}

}  // namespace torch_vk
