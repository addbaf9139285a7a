#include "ops/linalg/common/small_matrices.h"

#include <bit>

namespace torch_vk::linalg {
namespace {

int64_t most_elements(const at::Tensor& matrices) {
  return TeamScratch::most_slots(Launch("linalg", matrices.device()),
                                 static_cast<int64_t>(matrices.itemsize()));
}

}  // namespace

void SmallMatrix::each_element(c10::function_ref<void(Value, Value)> body) const {
  team.each(0, rows * columns, [&](Value i) {
    const Value column = i / rows;
    body(i - column * rows, column);
  });
}

bool SmallMatrices::hold(const at::Tensor& matrices) {
  // One thread may do all the work, which takes a loop round for each element and every second column.
  constexpr int64_t kMostInShortLoops = 2048;
  const int64_t elements = matrices.size(1) * matrices.size(2);
  const bool cuts_long_loops = Launch("linalg", matrices.device()).capabilities().cuts_long_loops;
  return elements <= most_elements(matrices) && (!cuts_long_loops || elements <= kMostInShortLoops);
}

void SmallMatrices::run(Keyed<void(const SmallMatrix&)> unkeyed, int64_t steps_per_element) {
  const int64_t height = matrices_.size(1);
  const int64_t width = matrices_.size(2);
  // An odd pitch spreads a row over the banks.
  const int64_t padded = (height | 1) * width <= most_elements(matrices_) ? height | 1 : height;
  const auto formula = specialize(unkeyed);
  const TeamScratch team(*this, matrices_.size(0),
                         {padded * width, static_cast<int64_t>(matrices_.itemsize()),
                          static_cast<int64_t>(std::bit_ceil<uint64_t>(height))});
  const Array given = reads(matrices_);
  const Values sizes{scalar(height, c10::kInt), scalar(width, c10::kInt), scalar(padded, c10::kInt)};
  dispatch(team.grid(height * width * steps_per_element), [&] {
    const SmallMatrix block{team,    team.new_array(given.pointer().dtype()), team.job(), sizes[0], sizes[1],
                            sizes[2]};
    block.each_element(
        [&](Value row, Value column) { block.set(row, column, given.load({block.batch, row, column})); });
    formula(block);
  });
}

}  // namespace torch_vk::linalg
