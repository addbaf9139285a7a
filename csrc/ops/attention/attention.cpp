// FlashAttention's method (Dao and others, 2022): softmax with a running peak, so that no score is stored.
#include "ops/attention/attention.h"

#include "backend/runtime/allocator.h"
#include "engines/attention/forms.h"
#include "engines/elementwise/map.h"
#include "engines/matmul/matmul.h"
#include "engines/rowwise/rows.h"
#include "ops/attention/attention_call.h"
#include "ops/attention/attention_softmax.h"

namespace torch_vk::attention {
namespace {

// Of (peak, total, sum).
Values at_common_peak(const Values& a, const Values& b) {
  const Value peak = maximum(a[0], b[0]);
  const Value first = exp(a[0] - offset_for(peak));
  const Value second = exp(b[0] - offset_for(peak));
  return {peak, a[1] * first + b[1] * second, a[2] * first + b[2] * second};
}

void merge_parts(const Problem& problem, const at::Tensor& part_sums, const at::Tensor& part_peaks,
                 const at::Tensor& part_totals, const at::Tensor& out, const at::Tensor& logsumexp,
                 const at::Tensor& peaks) {
  const ScalarType type = logsumexp.scalar_type();
  Reduce reduce("attention", part_sums, dim_set(0, 5));
  reduce.name_method("merge");
  const Values part{reduce.input(part_peaks), reduce.input(part_totals), reduce.input(part_sums)};
  const Array logs = reduce.writes(logsumexp.unsqueeze(0), 0);
  const Array largest = reduce.writes(peaks.defined() ? peaks.unsqueeze(0) : peaks, 0);
  const Value column = reduce.coordinate(-1);
  const Value blank = reduce.scalar(problem.blank, type);
  const Output y = reduce.output(out.unsqueeze(0));
  reduce.run(
      Fold({type, type, type}, at_common_peak), [&] { return Values(part); },
      [&](const Values& whole) {
        const std::pair row = conclude(whole[0], whole[1], blank);
        y.store(whole[2] * row.first);
        when(column == 0, [&] {
          logs.store({0}, row.second);
          if (largest.defined()) largest.store({0}, whole[0]);
        });
      });
}

// Gives the logsumexp. `all_peaks` may be absent.
at::Tensor forward_in(const Problem& problem, const Form& form, const at::Tensor& out,
                      const at::Tensor& all_peaks) {
  const at::Tensor logsumexp = new_per_query(problem);
  const int64_t parts = parts_of(problem, form);
  const at::Tensor part_sums = shares_of(problem, out, parts);
  const at::Tensor part_peaks = parts > 1             ? shares_of(problem, logsumexp, parts)
                                : all_peaks.defined() ? all_peaks.unsqueeze(0)
                                                      : all_peaks;
  // The totals of parts, or else the logsumexp.
  const at::Tensor part_totals = shares_of(problem, logsumexp, parts);
  Scaling scaling;
  Sweep::each("attention", problem, form, out.size(3), scaling, [&](Sweep& sweep) {
    const Features values = sweep.key_features(problem.value);
    const Array sums = sweep.writes(part_sums);
    const Array peaks = sweep.writes(part_peaks);
    const Array totals = sweep.writes(part_totals);
    const bool concludes = sweep.specialize(parts == 1);
    const Value blank = sweep.scalar(problem.blank, logsumexp.scalar_type());
    sweep.run([&](const AttentionMma& tiles) {
      const LocalArray pairs = tiles.new_pairs();
      const RunningSoftmax softmax(sweep, tiles);
      sweep.each_tile([&] {
        sweep.multiply_queries_by_keys(pairs);
        softmax.advance(pairs);
        sweep.accumulate(pairs, values);
      });
      softmax.totals.finish([&](const Sweep::Row& row, Value total) {
        if (peaks.defined()) sweep.store_for_row(peaks, row, softmax.peaks[row.lane]);
        if (!concludes) return sweep.store_for_row(totals, row, total);
        const auto [factor, logarithm] = conclude(softmax.peaks[row.lane], total, blank);
        softmax.factors.set(row.lane, factor);
        sweep.store_for_row(totals, row, logarithm);
      });
      if (concludes) tiles.rescale(softmax.factors);
      sweep.store_sums(sums);
    });
  });
  if (parts > 1) merge_parts(problem, part_sums, part_peaks, part_totals, out, logsumexp, all_peaks);
  return logsumexp.squeeze(3);
}

// Stores each query's weights with the largest near the top of float16's range, and gives what divides them.
at::Tensor weigh(const Problem& block, const at::Tensor& dots, const at::Tensor& weights,
                 const at::Tensor& logsumexp) {
  constexpr double kLargestWeight = 1 << 14;
  const ScalarType type = dots.scalar_type();
  const int64_t key_heads = block.key.size(1);
  at::Tensor factors =
      new_tensor({dots.size(0), key_heads, dots.size(2), block.group()}, type, dots.device());
  const auto grouped = [&](const at::Tensor& tensor) {
    return tensor.defined() ? tensor.unflatten(1, {key_heads, -1}) : tensor;
  };
  Rows rows("attention", grouped(dots), dim_set(4, 5));
  const Value dot = rows.input(grouped(dots));
  const Value given = rows.input(grouped(block.mask));
  const Value kept = rows.input(block.dropout > 0 ? grouped(dropout_factors(block)) : at::Tensor());
  const Value ahead = rows.specialize(block.causal) ? rows.offset({0, 0, 0, -1, 1}) : Value();
  const Value reach = rows.index(block.whole().first_query);
  const Value scale = rows.cast_scalar(block.scale(), type);
  const Value blank = rows.scalar(block.blank, type);
  const Value if_kept = rows.scalar(block.dropout < 1 ? 1 / (1 - block.dropout) : 0, type);
  const Output weight = rows.output(grouped(weights));
  const Output factor = rows.output(factors.transpose(2, 3).unsqueeze(4));
  const Output logarithm = rows.output(grouped(logsumexp));
  const auto score = [&] {
    Value biased = dot * scale;
    if (given.defined())
      biased = biased + convert(given.is_float() ? given : select(given, 0, -kInfinity), dot.type());
    return ahead.defined() ? select(ahead > reach, -kInfinity, biased) : biased;
  };
  rows.run([&] {
    const Value peak = rows.fold(Fold(dot.type(), maximum), [&] { return Values{score()}; })[0];
    const Value offset = offset_for(peak);
    const Value total = rows.sum(dot.type(), [&] {
      const Value relative = exp(score() - offset);
      weight.store(kept.defined() ? select(kept == 0, 0, relative * kLargestWeight)
                                  : relative * kLargestWeight);
      return relative;
    });
    rows.once([&] {
      const auto [inverse, log_total] = conclude(peak, total, blank);
      factor.store(inverse * if_kept * (1 / kLargestWeight));
      logarithm.store(log_total);
    });
  });
  return factors.flatten(0, 1).flatten(1);
}

// A sweep holds few columns of a row's sums, and would compute the scores of a wide head again for each few.
std::pair<at::Tensor, at::Tensor> forward_by_products(const Problem& problem) {
  const at::Tensor out = new_result(problem.query, problem.value, problem.dropout);
  const at::Tensor logsumexp = new_per_query(problem);
  const ScalarType dtype = out.scalar_type();
  const auto matrices = [&](const at::Tensor& tensor) { return by_key_head(tensor, problem.key.size(1)); };
  each_block(problem, [&](const Problem& block, const Cut& cut) {
    const at::Tensor dots = new_pair_matrix(block, logsumexp.scalar_type());
    Matmul("attention", out.device(), dtype)
        .run(matrices(block.query), matrices(block.key).transposed(), matrices(dots));
    const at::Tensor weights = new_pair_matrix(block, dtype);
    const at::Tensor row_factors = weigh(block, dots, weights, cut(logsumexp));
    Matmul matmul("attention", out.device(), dtype);
    const Array factors = matmul.reads(row_factors);
    matmul.run(matrices(weights), matrices(block.value), matrices(cut(out)),
               [&](Value batch, Value row, Value /*column*/, Value sum) {
                 return sum * factors.load({batch, row});
               });
  });
  return {out, logsumexp.squeeze(3)};
}

}  // namespace

// The last queries go first, since under a causal mask only they see all keys.
void each_block(const Problem& problem, c10::function_ref<void(const Problem&, const Cut&)> visit) {
  constexpr int64_t kPairsForElement = 2;  // of the queries and the keys, so that memory grows as they do
  const int64_t queries = problem.query.size(2);
  const int64_t pairs = kPairsForElement * (problem.query.numel() + problem.key.numel());
  const int64_t fitting = pairs / (problem.query.size(0) * problem.query.size(1) * problem.key.size(2));
  const int64_t length = std::max<int64_t>(fitting / tune::kSweepBlock, 1) * tune::kSweepBlock;
  for (int64_t first = (queries - 1) / length * length; first >= 0; first -= length) {
    const int64_t count = std::min(length, queries - first);
    visit(problem.block(first, count),
          [&](const at::Tensor& tensor) { return tensor.narrow(2, first, count); });
  }
}

std::pair<at::Tensor, at::Tensor> forward(const Problem& problem) {
  constexpr int64_t kWidestSweep = 256;
  problem.check();
  if (problem.value.size(3) > kWidestSweep && Launch("attention", problem.query.device()).plans_for_gpu())
    return forward_by_products(problem);
  const at::Tensor out = new_result(problem.query, problem.value, problem.dropout);
  return {out, forward_into(problem, out, {})};
}

at::Tensor forward_into(const Problem& problem, const at::Tensor& out, const at::Tensor& peaks) {
  const auto pass = [](const Problem& it, const Saved& /*saved*/, const Form& form) {
    const at::Tensor spare = new_result(it.query, it.value, it.dropout);
    return std::vector{spare, forward_in(it, form, spare, {})};
  };
  return forward_in(problem, choose_form("attention", problem.as_dense(), {}, pass), out, peaks);
}

at::Tensor dropout_factors(const Problem& problem) {
  at::Tensor factors = new_tensor(problem.per_query(problem.key.size(2)),
                                  compute_type(problem.query.scalar_type()), problem.query.device());
  Map map("attention_dropout", factors);
  const Dropout dropout(map, problem);
  const Values at{map.coordinate(0), map.coordinate(1), map.coordinate(2), map.coordinate(3)};
  const Output y = map.output(factors);
  map.run([&] { y.store(dropout.apply(1, dropout.kept(at[0], at[1], at[2], at[3], 1), 0)); });
  return factors;
}

}  // namespace torch_vk::attention
