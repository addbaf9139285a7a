// Matrix products whose threads read the factors straight from memory.
#include <bit>

#include "engines/core/team.h"
#include "engines/matmul/kernels.h"
#include "tune/heuristics.h"

namespace torch_vk::matmul {

constexpr int64_t kFewColumns = 4;
constexpr int64_t kLeastDepthForTeams = 64;
constexpr int64_t kSoftwareThreadsToFill = 256;
constexpr int64_t kNarrowResult = 16;
constexpr int64_t kLargeProductTerms = 1 << 18;
constexpr int kStripRows = 8;  // of one thread
constexpr int kWideStripColumns = 4;
namespace {

constexpr int kDotRun = 64;
constexpr int kStripThreads = 8;

Value sum_of_products(const Product& product, Value batch, Value row, Value column, Value begin, Value end) {
  const ScalarType type = product.sum_type();
  Variable sum(convert(0, type));
  loop(begin, end, [&](Value k) {
    const Value left = convert(product.left(batch, row, k), type);
    sum = multiply_add(left, convert(product.right(batch, k, column), type), sum);
  });
  return sum;
}

}  // namespace

Value dot_in_runs(const Product& product, Value batch, Value row, Value column, Value begin, Value end) {
  Variable sum(convert(0, product.sum_type()));
  loop(begin, end, kDotRun, [&](Value first) {
    sum += sum_of_products(product, batch, row, column, first, minimum(first + kDotRun, end));
  });
  return sum;
}

void multiply_by_dots(Launch& launch, const Product& product) {
  const Shape& shape = product.shape;
  const ScalarType type = launch.specialize(product.sum_type());
  // Neighbouring threads read neighbouring memory of the larger factor, along k or across it.
  const bool tall = shape.rows > shape.columns && shape.columns <= kFewColumns;
  const bool along_k = (tall ? product.left_view : product.right_view)->matrices().lies_along_rows();
  const bool teams_pay = along_k && shape.depth >= kLeastDepthForTeams && !launch.emulates(type);
  const int64_t team_size = teams_pay ? Teams::size_for(launch, shape.depth) : 1;
  // Teams that read the same line of it run side by side, so that it stays in the cache.
  const bool rows_first = team_size > 1 ? !tall : tall;
  const int64_t to_fill =
      launch.plans_for_gpu() ? tune::heuristics(launch).threads_to_fill : kSoftwareThreadsToFill;
  const int64_t longest =
      team_size > 1 ? std::min(team_size * kRunLength, longest_sum(launch)) : longest_sum(launch);
  const SplitK parts(launch, product, ceil_div(to_fill, shape.results() * team_size), longest);

  Launch stage = launch;
  const Teams teams(stage, product.shape.results() * parts.count(), team_size);
  const bool solo = stage.specialize(team_size == 1);
  const Value transposed = stage.scalar(rows_first, c10::kBool);
  const Divisor inner = stage.divisor(rows_first ? shape.rows : shape.columns);
  const Divisor outer = stage.divisor(rows_first ? shape.columns : shape.rows);
  const Divisor batches = stage.divisor(shape.batches);
  stage.dispatch(teams.grid(parts.length()), [&] {
    const auto [line, fast] = inner.divmod(teams.job());
    const auto [matrix, slow] = outer.divmod(line);
    const std::pair<Value, Value> part_and_batch = batches.divmod(matrix);
    const Value part = part_and_batch.first;
    const Value batch = part_and_batch.second;
    const Value row = select(transposed, fast, slow);
    const Value column = select(transposed, slow, fast);
    const Value begin = parts.begin(part);
    const Value end = parts.end(part, batch);
    const auto term = [&](Value k) {
      const Value left = convert(product.left(batch, row, k), type);
      return Values{left * convert(product.right(batch, k, column), type)};
    };
    const Value shared_sum = solo ? Value() : teams.fold(Fold(type, plus), begin, end, term)[0];
    when(teams.is_leader(), [&] {
      // Adding zero turns a sum of -0 into the 0 that the other kernels give.
      const Value sum = solo ? dot_in_runs(product, batch, row, column, begin, end) : shared_sum + 0;
      parts.store(part, batch, row, column, {sum});
    });
  });
  parts.merge(launch);
}

// A workgroup's threads share their rows, so a software renderer reads the left factor once for all its
// vector lanes, and has to gather only the right one.
void multiply_by_strips(Launch& launch, const Product& product) {
  const ScalarType type = launch.specialize(product.sum_type());
  // Wider strips run faster and compile slower.
  const bool large = product.shape.columns > kNarrowResult &&
                     product.shape.results() * product.shape.depth >= kLargeProductTerms;
  const int height = launch.specialize(product.shape.rows == 1 ? 1 : kStripRows);
  const int span =
      launch.specialize(large && c10::elementSize(type) == sizeof(float) ? kWideStripColumns : 1);
  const int width = kStripThreads * span;
  const int64_t strips =
      product.shape.batches * ceil_div(product.shape.rows, height) * ceil_div(product.shape.columns, width);
  const SplitK parts(launch, product, ceil_div(tune::heuristics(launch).tiles_to_fill, strips),
                     longest_sum(launch));
  Tiles tiles(launch, product, height, width, parts);
  const bool in_runs = launch.specialize(sums_in_runs(product.dtype, product.shape.depth));
  tiles.run(kStripThreads, 1, [&](const Tiles::Place& place) {
    // Places past the edge repeat the last row or column, which keeps branches out of the loop.
    const Value first_column = place.column + thread_index();
    Values rows;
    Values columns;
    for (int i = 0; i < height; ++i) rows.push_back(minimum(place.row + literal(i), tiles.rows() - 1));
    for (int j = 0; j < span; ++j) {
      columns.push_back(minimum(first_column + literal(j * kStripThreads), tiles.columns() - 1));
    }
    const Values zeros(rows.size() * span, convert(0, type));
    const auto sums_over = [&](Value begin, Value end) {
      Variables sums(zeros);
      loop(begin, end, [&](Value k) {
        Values rights;
        for (const Value& column : columns)
          rights.push_back(convert(product.right(place.batch, k, column), type));
        Values next = sums;
        auto* sum = next.begin();
        for (const Value& row : rows) {
          const Value left = convert(product.left(place.batch, row, k), type);
          for (const Value& right : rights) {
            *sum = multiply_add(left, right, *sum);
            ++sum;
          }
        }
        sums = next;
      });
      return Values(sums);
    };
    const Value end = parts.end(place.part, place.batch);
    Variables sums(in_runs ? zeros : sums_over(parts.begin(place.part), end));
    if (in_runs) {
      loop(parts.begin(place.part), end, kRunLength, [&](Value first) {
        Values run = sums_over(first, minimum(first + kRunLength, end));
        std::ranges::transform(Values(sums), run, run.begin(), plus);
        sums = run;
      });
    }

    // Rotating the sums keeps them in registers, and the epilogue in one copy.
    loop(0, minimum(tiles.rows() - place.row, literal(height)) * literal(span), [&](Value slot) {
      Values rest = sums;
      const Value column = first_column + (slot & literal(span - 1)) * kStripThreads;
      when(column < tiles.columns(), [&] {
        const Value row = place.row + (slot >> literal(std::countr_zero<unsigned>(span)));
        parts.store(place.part, place.batch, row, column, {rest[0]});
      });
      std::rotate(rest.begin(), rest.begin() + 1, rest.end());
      sums = rest;
    });
  });
}

}  // namespace torch_vk::matmul
