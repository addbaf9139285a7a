#include "engines/matmul/groups.h"

#include <bit>

#include "backend/runtime/allocator.h"
#include "engines/core/cells.h"
#include "engines/matmul/matmul.h"

namespace torch_vk {
namespace group_tables {
namespace {

// The columns of a table of strips. A strip near the end starts early, and an axis cuts it to its own rows.
enum Column : uint8_t { kFirstRow, kAxisStart, kAxisSize, kGroup, kDepth, kColumns };

// Each group is cut into strips of up to `height` rows. Spare strips have no terms.
at::Tensor cut_into_strips(const char* name, const at::Tensor& ends, int64_t rows, int64_t height,
                           int64_t depth) {
  const int64_t strips = std::min(rows, rows / height + ends.size(0));
  at::Tensor table = new_tensor({strips, kColumns}, c10::kInt, ends.device());
  Cells cells(name, ends.device(), 1, strips);
  cells.name_method("strips");
  const Array bounds = cells.reads(ends);
  const Array out = cells.writes(table);
  const Divisor tall = cells.divisor(height);
  const Value all_rows = cells.index(rows);
  const Value terms = cells.index(depth);
  cells.will_reach(strips * height);
  cells.run(
      [&](Value /*only*/, Value strip) {
        const Value zero = strip * 0;
        Variable start(zero), earlier(zero), own_group(zero), begin(zero),
            end(zero);  // NOLINT(readability-isolate-declaration)
        loop(0, bounds.size(0), [&](Value group) {
          const Value stop = clamp(bounds.load(group), start, all_rows);
          when(strip >= earlier, [&] {
            own_group = group;
            begin = minimum(start + (strip - earlier) * tall.size, stop);
            end = minimum(begin + tall.size, stop);
          });
          earlier += tall.divmod(stop - start + tall.size - 1).first;
          start = stop;
        });
        const Value first = minimum(begin, all_rows - tall.size);
        out.store({strip, literal(kFirstRow)}, first);
        out.store({strip, literal(kAxisStart)}, first - begin);
        out.store({strip, literal(kAxisSize)}, end - begin);
        out.store({strip, literal(kGroup)}, own_group);
        out.store({strip, literal(kDepth)}, select(end > begin, terms, 0));
      },
      ends.size(0));
  return table;
}

}  // namespace
}  // namespace group_tables

void multiply_row_groups(const char* name, const at::Tensor& left, Matrices right, const at::Tensor& ends,
                         const at::Tensor& out) {
  using enum group_tables::Column;
  constexpr int64_t kTallestStrip = 128;
  const int64_t rows = left.size(0);
  if (out.numel() == 0 || ends.numel() == 0) return;
  if (left.size(1) == 0) return void(out.zero_());
  const auto usual = static_cast<int64_t>(std::bit_ceil<uint64_t>(ceil_div(rows, ends.size(0))));
  const int64_t height = std::min({usual, kTallestStrip, rows});
  const at::Tensor table = group_tables::cut_into_strips(name, ends, rows, height, left.size(1));
  const auto strips_of = [&](const at::Tensor& it) {
    Matrices strips(it, {{table.size(0), it.stride(0)}}, {{height, it.stride(0)}},
                    {{it.size(1), it.stride(1)}});
    strips.table = table;
    return strips;
  };
  Matrices inputs = strips_of(left);
  Matrices results = strips_of(out);
  results.rows = {{height, out.stride(0), 0, 1}};
  results.axes = {{0, height}};
  right.table = table.narrow(1, kGroup, 1);
  inputs.depths = right.depths = table.select(1, kDepth);
  Matmul(name, out.device(), left.scalar_type()).run(inputs, right, results);
}

void multiply_term_groups(const char* name, const at::Tensor& left, const at::Tensor& right,
                          const at::Tensor& ends, const at::Tensor& out) {
  const int64_t terms = std::min(left.size(1), right.size(0));
  const int64_t groups = ends.size(0);
  out.zero_();
  if (out.numel() == 0 || terms == 0) return;
  const at::Tensor table = new_tensor({groups, 2}, c10::kInt, out.device());
  Cells cells(name, out.device(), 1, groups);
  const Array bounds = cells.reads(ends);
  const Array spans = cells.writes(table);
  const Value all_terms = cells.index(terms);
  cells.run([&](Value /*only*/, Value group) {
    const Value begin = clamp(value_if(group > 0, [&] { return bounds.load(group - 1); }, 0), 0, all_terms);
    spans.store({group, 0}, minimum(begin, all_terms - 1));
    spans.store({group, 1}, clamp(bounds.load(group), begin, all_terms) - begin);
  });
  Matrices lefts(left, {{groups, left.stride(1)}}, {{left.size(0), left.stride(0)}},
                 {{terms, left.stride(1)}});
  Matrices rights(right, {{groups, right.stride(0)}}, {{terms, right.stride(0)}},
                  {{right.size(1), right.stride(1)}});
  lefts.table = rights.table = table;
  lefts.depths = rights.depths = table.select(1, 1);
  Matmul(name, out.device(), left.scalar_type()).run(lefts, rights, out);
}

}  // namespace torch_vk
