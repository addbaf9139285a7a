#include "engines/matmul/matrices.h"

namespace torch_vk {
namespace {

void merge_digits(Digits& digits) {
  Digits merged;
  for (const Digit& digit : digits) {
    if (digit.size == 1) continue;
    if (!merged.empty() && digit.axis < 0 && merged.back().axis < 0 &&
        merged.back().stride == digit.stride * digit.size) {
      merged.back() = {merged.back().size * digit.size, digit.stride};
    } else {
      merged.push_back(digit);
    }
  }
  digits = merged.empty() ? Digits{{1, 0}} : merged;
}

}  // namespace

int64_t count_of(const Digits& digits) {
  int64_t count = 1;
  for (const Digit& digit : digits) count *= digit.size;
  return count;
}

Matrices::Matrices(const at::Tensor& plain)
    : tensor(plain),
      batch{plain.dim() == 3 ? Digit{plain.size(0), plain.stride(0)} : Digit{1, 0}},
      rows{Digit{plain.size(-2), plain.stride(-2)}},
      columns{Digit{plain.size(-1), plain.stride(-1)}} {}

Matrices Matrices::coded(at::Tensor codes, int64_t depth, int64_t group, at::Tensor scales_and_zeros) {
  Matrices factor(std::move(scales_and_zeros), {{1, 0}}, {{depth, 1}}, {{codes.size(0), depth}});
  factor.codes = std::move(codes);
  factor.group = group;
  return factor;
}

Matrices Matrices::transposed() const {
  Matrices other = *this;
  std::swap(other.rows, other.columns);
  return other;
}

void Matrices::simplify() {
  const auto each_digit = [&](const auto& visit) {
    for (Digits* digits : {&batch, &rows, &columns}) std::ranges::for_each(*digits, visit);
  };
  for (auto axis = static_cast<int>(axes.size()); axis-- > 0;) {
    int64_t lowest = axes[axis].start;
    int64_t highest = lowest;
    each_digit([&](const Digit& it) {
      if (it.axis == axis) (it.step < 0 ? lowest : highest) += (it.size - 1) * it.step;
    });
    if (lowest < 0 || highest >= axes[axis].size) continue;
    axes.erase(axes.begin() + axis);
    each_digit([&](Digit& it) { it.axis = it.axis == axis ? -1 : it.axis - (it.axis > axis ? 1 : 0); });
  }
  for (Digits* digits : {&batch, &rows, &columns}) merge_digits(*digits);
}

bool Matrices::lies_along_rows() const {
  const auto distance = [](const Digit& it) {
    return it.size == 1 || it.stride == 0 ? INT64_MAX : std::abs(it.stride);
  };
  return distance(columns.back()) <= distance(rows.back());
}

Packing Matrices::packing(int width) const {
  if (codes.defined()) return {.possible = true, .aligned = true};
  const Digit& fastest = columns.back();
  const bool ragged = fastest.size % width != 0;
  if (fastest.stride != 1 || fastest.axis >= 0 || fastest.size < width) return {};
  // What a ragged pack reads past its row must be the next row's, at the latest.
  if (ragged && (columns.size() > 1 || rows.size() > 1 || !axes.empty() ||
                 (rows[0].size > 1 && rows[0].stride < width)))
    return {};

  const auto size = static_cast<int64_t>(tensor.itemsize());
  int64_t offsets = reinterpret_cast<intptr_t>(tensor.const_data_ptr()) + origin * size;
  for (const Digits* digits : {&batch, &rows, &columns}) {
    for (const Digit& digit : *digits)
      offsets |= &digit == &fastest || digit.size == 1 ? 0 : digit.stride * size;
  }
  const bool aligned = offsets % (width * size) == 0;
  return aligned || offsets % 4 == 0 ? Packing{true, aligned, ragged} : Packing();
}

}  // namespace torch_vk
