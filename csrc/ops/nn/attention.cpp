// FlashAttention's method (Dao and others, 2022): softmax with a running peak on the way forward, and
// weights computed again from the logsumexp on the way back.
#include "ops/nn/attention.h"

#include "backend/allocator.h"
#include "engines/map.h"
#include "engines/reduce.h"
#include "ops/nn/attention_sweep.h"

namespace torch_vk::attention {
namespace {

// Keeps -inf from meeting itself in a row that has seen no key.
Value offset_for(Value peak) { return select(peak == -kInfinity, 0, peak); }

// The factor that normalizes a row's sums, and its logsumexp.
std::pair<Value, Value> conclude(Value peak, Value total, Value blank) {
  return {select(total == 0, blank, 1 / total), select(total == 0, 0, peak + log(total))};
}

// Softmax over the tiles seen so far. Each thread keeps the total of its own pairs.
class RunningSoftmax {
 public:
  RunningSoftmax(const Sweep& sweep, const Tiles& tiles)
      : peaks(tiles.new_lanes()),
        totals(tiles.new_lanes()),
        factors(tiles.new_lanes()),
        sweep_(sweep),
        tiles_(tiles),
        candidates_(tiles.new_lanes()) {
    tiles.each_row([&](Value /*row*/, Value lane) {
      peaks.set(lane, -kInfinity);
      totals.set(lane, 0);
    });
  }

  // Turns a tile's dot products into weights, and brings the earlier sums to their scale.
  void advance(const LocalArray& pairs) const {
    tiles_.each_row([&](Value row, Value lane) {
      Variable best(peaks[lane]);
      tiles_.each_pair(row, [&](Value other, Value pair) {
        const Value score = sweep_.score(row, other, pairs[pair]);
        pairs.set(pair, score);
        best = maximum(best, score);
      });
      candidates_.set(lane, best);
    });
    tiles_.barrier();
    tiles_.each_row([&](Value row, Value lane) {
      const Value peak = tiles_.merge(candidates_, row, maximum);
      const Value offset = offset_for(peak);
      const Value factor = exp(peaks[lane] - offset);
      Variable total(totals[lane] * factor);
      tiles_.each_pair(row, [&](Value other, Value pair) {
        const Value weight = exp(pairs[pair] - offset);
        total += weight;
        pairs.set(pair, sweep_.dropped(row, other, weight));
      });
      peaks.set(lane, peak);
      totals.set(lane, total);
      factors.set(lane, factor);
    });
    tiles_.rescale(factors);
  }

  const LocalArray peaks, totals, factors;

 private:
  const Sweep& sweep_;
  const Tiles& tiles_;
  const LocalArray candidates_;
};

void merge_parts(const Problem& problem, const at::Tensor& part_sums, const at::Tensor& part_peaks,
                 const at::Tensor& part_totals, const at::Tensor& out, const at::Tensor& logsumexp) {
  Map map("attention", out.unsqueeze(0));
  const Array sums = map.reads(part_sums, 0);
  const Array peaks = map.reads(part_peaks, 0);
  const Array totals = map.reads(part_totals, 0);
  const Array logs = map.writes(logsumexp.unsqueeze(0), 0);
  const Value column = map.coordinate(-1);
  const Value blank = map.scalar(problem.blank, logsumexp.scalar_type());
  const Output y = map.output(out);
  map.run(
      [&] {
        Variable peak(peaks.load({0}));
        loop(1, peaks.size(0), [&](Value part) { peak = maximum(peak, peaks.load(part)); });
        Variable sum(convert(0, blank.type()));
        Variable total(convert(0, blank.type()));
        loop(0, peaks.size(0), [&](Value part) {
          const Value weight = exp(peaks.load(part) - offset_for(peak));
          sum += weight * sums.load(part);
          total += weight * totals.load(part);
        });
        const std::pair row = conclude(peak, total, blank);
        y.store(sum * row.first);
        when(column == 0, [&] { logs.store({0}, row.second); });
      },
      part_sums.size(0));
}

// For each query, the average of the weights' gradients under the weights.
at::Tensor mean_gradients(const Problem& problem, const at::Tensor& grad, const at::Tensor& out) {
  at::Tensor means = new_tensor(problem.per_query(1), compute_type(out.scalar_type()), out.device());
  Reduce reduce("attention_backward", out, dim_set(3, 4));
  const Value left = reduce.input(grad);
  const Value right = reduce.input(out);
  const Output mean = reduce.output(means);
  reduce.run(
      Fold::sum(means.scalar_type()), [&] { return Values{left * right}; },
      [&](const Values& sum) { mean.store(sum[0]); });
  return means;
}

// Without `means`, this is the gradient of the values.
at::Tensor gradient(const Problem& problem, Sweep::Side side, const at::Tensor& of, const at::Tensor& grad,
                    const at::Tensor& logsumexp, const at::Tensor& means) {
  at::Tensor result = at::empty_like(of);
  Sweep sweep("attention_backward", problem, side, of.size(3));
  const at::Tensor shares = sweep.share_of(result);
  const Array values = sweep.reads(problem.value);
  const Array grads = sweep.reads(grad);
  const Array logs = sweep.reads(logsumexp);
  const Array mean = sweep.reads(means);
  const Array sums = sweep.writes(shares);
  sweep.run([&](const Tiles& tiles) {
    const LocalArray pairs = tiles.new_pairs();
    const LocalArray weight_grads = tiles.new_pairs();
    const auto weigh = [&](Value row, Value other, Value pair) {
      const Value weight = exp(sweep.score(row, other, pairs[pair]) - sweep.of_query(logs, row, other));
      if (!mean.defined()) return sweep.dropped(row, other, weight);
      return weight * (sweep.dropped(row, other, weight_grads[pair]) - sweep.of_query(mean, row, other)) *
             sweep.scale();
    };
    sweep.each_tile([&] {
      sweep.multiply_queries_by_keys(tiles, pairs);
      if (mean.defined()) sweep.multiply(tiles, grads, values, weight_grads);
      tiles.each_row([&](Value row, Value /*lane*/) {
        tiles.each_pair(row, [&](Value other, Value pair) { pairs.set(pair, weigh(row, other, pair)); });
      });
      sweep.accumulate(tiles, pairs,
                       !mean.defined()        ? grads
                       : side == Sweep::kKeys ? sweep.queries()
                                              : sweep.keys());
    });
    sweep.store_sums(tiles, sums);
  });
  return sweep.parts() == 1 ? result : result.copy_(shares.sum(0));
}

}  // namespace

void Problem::check() const {
  check_dtype("attention", query.scalar_type(), kFloats);
  TORCH_CHECK(query.dtype() == key.dtype() && query.dtype() == value.dtype(),
              "attention: expected query, key and value to have the same dtype");
  TORCH_CHECK(query.dim() == 4 && key.dim() == 4 && value.dim() == 4 && query.numel() > 0 &&
                  key.numel() > 0 && value.numel() > 0 &&
                  key.sizes().slice(0, 3) == value.sizes().slice(0, 3) && query.size(0) == key.size(0) &&
                  query.size(1) % key.size(1) == 0 && query.size(3) == key.size(3),
              "attention: query, key and value of shapes ", query.sizes(), ", ", key.sizes(), " and ",
              value.sizes(), " are empty or do not fit together");
  TORCH_CHECK(dropout >= 0 && dropout <= 1,
              "attention: dropout probability has to be between 0 and 1, but got ", dropout);
}

std::pair<at::Tensor, at::Tensor> forward(const Problem& problem) {
  problem.check();
  const at::Tensor& query = problem.query;
  const int64_t width = problem.value.size(3);
  // The CPU's fused kernel, which takes these cases, keeps the query's layout.
  const bool keeps_layout = width == query.size(3) && query.stride(3) == 1 && problem.dropout == 0;
  const at::Tensor out = keeps_layout ? at::empty_like(query) : query.new_empty(problem.per_query(width));
  const at::Tensor logsumexp =
      new_tensor(problem.per_query(1), compute_type(query.scalar_type()), query.device());

  Sweep sweep("attention", problem, Sweep::kQueries, width);
  const at::Tensor part_sums = sweep.share_of(out);
  const at::Tensor part_peaks = sweep.share_of(logsumexp);
  const at::Tensor part_totals = sweep.parts() > 1 ? sweep.share_of(logsumexp) : at::Tensor();
  const Array values = sweep.reads(problem.value);
  const Array sums = sweep.writes(part_sums);
  const Array peaks = sweep.writes(part_peaks);
  const Array totals = sweep.writes(part_totals);
  const Value blank = sweep.scalar(problem.blank, logsumexp.scalar_type());
  sweep.run([&](const Tiles& tiles) {
    const LocalArray pairs = tiles.new_pairs();
    const RunningSoftmax softmax(sweep, tiles);
    sweep.each_tile([&] {
      sweep.multiply_queries_by_keys(tiles, pairs);
      softmax.advance(pairs);
      sweep.accumulate(tiles, pairs, values);
    });
    tiles.barrier();
    tiles.each_row([&](Value row, Value lane) {
      const Value total = tiles.merge(softmax.totals, row, plus);
      if (totals.defined()) {
        sweep.store_for_row(tiles, peaks, row, softmax.peaks[lane]);
        sweep.store_for_row(tiles, totals, row, total);
      } else {
        const auto [factor, logarithm] = conclude(softmax.peaks[lane], total, blank);
        softmax.factors.set(lane, factor);
        sweep.store_for_row(tiles, peaks, row, logarithm);
      }
    });
    if (!totals.defined()) tiles.rescale(softmax.factors);
    sweep.store_sums(tiles, sums);
  });
  if (sweep.parts() > 1) merge_parts(problem, part_sums, part_peaks, part_totals, out, logsumexp);
  return {out, logsumexp.squeeze(3)};
}

std::array<at::Tensor, 3> backward(const Problem& problem, const at::Tensor& grad, const at::Tensor& out,
                                   const at::Tensor& logsumexp, std::array<bool, 3> wanted) {
  problem.check();
  TORCH_CHECK(out.sizes().equals(problem.per_query(problem.value.size(3))) && grad.sizes() == out.sizes() &&
                  logsumexp.sizes() == out.sizes().slice(0, 3),
              "attention_backward: the gradient and the saved results do not fit the query");
  const at::Tensor logs = logsumexp.unsqueeze(3);
  const at::Tensor means = wanted[0] || wanted[1] ? mean_gradients(problem, grad, out) : at::Tensor();
  return {wanted[0] ? gradient(problem, Sweep::kQueries, problem.query, grad, logs, means) : at::Tensor(),
          wanted[1] ? gradient(problem, Sweep::kKeys, problem.key, grad, logs, means) : at::Tensor(),
          wanted[2] ? gradient(problem, Sweep::kKeys, problem.value, grad, logs, {}) : at::Tensor()};
}

at::Tensor dropout_factors(const Problem& problem) {
  at::Tensor factors = new_tensor(problem.per_query(problem.key.size(2)),
                                  compute_type(problem.query.scalar_type()), problem.query.device());
  Map map("attention_dropout", factors);
  const Dropout dropout(map, problem);
  const Value position = map.position();
  const Output y = map.output(factors);
  map.run([&] { y.store(dropout.apply(1, [&] { return position; })); });
  return factors;
}

}  // namespace torch_vk::attention
