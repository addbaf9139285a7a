// FlashAttention's method (Dao and others, 2022): softmax with a running peak on the way forward, and
// weights computed again from the logsumexp on the way back.
#include "ops/nn/attention.h"

#include "backend/runtime/allocator.h"
#include "engines/attention/forms.h"
#include "engines/attention/sweep.h"
#include "engines/elementwise/map.h"
#include "engines/rowwise/reduce.h"

namespace torch_vk::attention {
namespace {

using Row = AttentionMma::Row;

at::Tensor new_per_query(const Problem& problem) {
  return new_tensor(problem.per_query(1), compute_type(problem.query.scalar_type()), problem.query.device());
}

// Keeps -inf from meeting itself in a row that has seen no key.
Value offset_for(Value peak) { return select(peak == -kInfinity, 0, peak); }

// The factor that normalizes a row's sums, and its logsumexp.
std::pair<Value, Value> conclude(Value peak, Value total, Value blank) {
  return {select(total == 0, blank, 1 / total), select(total == 0, 0, peak + log(total))};
}

// The sum of each row's weights so far. Each thread keeps that of its own pairs.
class Totals {
 public:
  Totals(Sweep& sweep, const AttentionMma& tiles) : tiles_(tiles), totals_(sweep.new_running_lanes()) {
    if (sweep.in_runs()) errors_ = sweep.new_running_lanes();
    tiles.each_row([&](const Row& row) {
      totals_.set(row.lane, 0);
      if (errors_) errors_->set(row.lane, 0);
    });
  }

  // Scales the total, and adds a weight for each pair.
  void add(const Row& row, Value factor, c10::function_ref<Value(Value other, Value pair)> weight) const {
    const Value earlier = totals_[row.lane] * factor;
    Variable added(convert(0, earlier.type()));
    tiles_.each_pair(row, [&](Value other, Value pair) { added += weight(other, pair); });
    totals_.set(row.lane, earlier + added);
    if (errors_) errors_->set(row.lane, (*errors_)[row.lane] * factor + add_error(earlier, added));
  }

  void finish(c10::function_ref<void(const Row&, Value total)> use) const {
    if (errors_)
      tiles_.each_row(
          [&](const Row& row) { totals_.set(row.lane, totals_[row.lane] + (*errors_)[row.lane]); });
    tiles_.share_lanes();
    tiles_.each_row([&](const Row& row) { use(row, tiles_.merge(totals_, row, plus)); });
  }

 private:
  const AttentionMma& tiles_;
  LocalArray totals_;
  std::optional<LocalArray> errors_;  // of a long sum's rounding
};

// Softmax over the tiles seen so far.
class RunningSoftmax {
 public:
  RunningSoftmax(Sweep& sweep, const AttentionMma& tiles)
      : peaks(sweep.new_running_lanes()),
        factors(tiles.new_lanes()),
        totals(sweep, tiles),
        sweep_(sweep),
        tiles_(tiles),
        candidates_(tiles.new_lanes()) {
    tiles.each_row([&](const Row& row) { peaks.set(row.lane, -kInfinity); });
  }

  // Turns a tile's dot products into weights, and brings the earlier sums to their scale.
  void advance(const LocalArray& pairs) const {
    tiles_.each_row([&](const Row& row) {
      Variable best(peaks[row.lane]);
      tiles_.each_pair(row, [&](Value other, Value pair) {
        const Value score = sweep_.score(row, other, pairs[pair]);
        pairs.set(pair, score);
        best = tiles_.larger()(best, score);
      });
      candidates_.set(row.lane, best);
    });
    tiles_.share_lanes();
    tiles_.each_row([&](const Row& row) {
      const Value peak = tiles_.merge(candidates_, row, tiles_.larger());
      const Value offset = offset_for(peak);
      const Value factor = tiles_.exp(peaks[row.lane] - offset);
      totals.add(row, factor, [&](Value other, Value pair) {
        const Value weight = tiles_.exp(pairs[pair] - offset);
        pairs.set(pair, sweep_.dropped(row, other, weight));
        return weight;
      });
      peaks.set(row.lane, peak);
      factors.set(row.lane, factor);
    });
    tiles_.rescale(factors);
  }

  const LocalArray peaks, factors;
  const Totals totals;

 private:
  const Sweep& sweep_;
  const AttentionMma& tiles_;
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

std::vector<at::Tensor> forward_in(const Problem& problem, const Form& form) {
  const at::Tensor& query = problem.query;
  const int64_t width = problem.value.size(3);
  // The CPU's fused kernel, which takes these cases, keeps the query's layout.
  const bool keeps_layout = width == query.size(3) && query.stride(3) == 1 && problem.dropout == 0;
  const at::Tensor out = keeps_layout ? at::empty_like(query) : query.new_empty(problem.per_query(width));
  const at::Tensor logsumexp = new_per_query(problem);

  Sweep sweep("attention", problem, form, Sweep::kQueries, width);
  const at::Tensor part_sums = sweep.share_of(out);
  const at::Tensor part_peaks = sweep.share_of(logsumexp);
  const at::Tensor part_totals = sweep.parts() > 1 ? sweep.share_of(logsumexp) : at::Tensor();
  const Features values = sweep.features(problem.value);
  const Array sums = sweep.writes(part_sums);
  const Array peaks = sweep.writes(part_peaks);
  const Array totals = sweep.writes(part_totals);
  const Value blank = sweep.scalar(problem.blank, logsumexp.scalar_type());
  sweep.run([&](const AttentionMma& tiles) {
    const LocalArray pairs = tiles.new_pairs();
    const RunningSoftmax softmax(sweep, tiles);
    sweep.each_tile([&] {
      sweep.multiply_queries_by_keys(pairs);
      softmax.advance(pairs);
      sweep.accumulate(pairs, values);
    });
    softmax.totals.finish([&](const Row& row, Value total) {
      if (totals.defined()) {
        sweep.store_for_row(peaks, row, softmax.peaks[row.lane]);
        sweep.store_for_row(totals, row, total);
      } else {
        const auto [factor, logarithm] = conclude(softmax.peaks[row.lane], total, blank);
        softmax.factors.set(row.lane, factor);
        sweep.store_for_row(peaks, row, logarithm);
      }
    });
    if (!totals.defined()) tiles.rescale(softmax.factors);
    sweep.store_sums(sums, {});
  });
  if (sweep.parts() > 1) merge_parts(problem, part_sums, part_peaks, part_totals, out, logsumexp);
  return {out, logsumexp.squeeze(3)};
}

// Beside a mask such as finfo.min, rounding swallows the logarithm within a logsumexp, and a query's weights
// no longer add up to 1. All gradients are linear in its weights times its `grad`, so dividing that puts them
// right.
at::Tensor renormalized_grad(const Problem& problem, const Form& form, const Saved& saved) {
  const at::Tensor totals = new_per_query(problem);
  Sweep sweep("attention_backward", problem, form, Sweep::kQueries, 0);
  const at::Tensor shares = sweep.share_of(totals);
  const Array logs = sweep.reads(saved.logsumexp.unsqueeze(3));
  const Array sums = sweep.writes(shares);
  sweep.run([&](const AttentionMma& tiles) {
    const LocalArray pairs = tiles.new_pairs();
    const Sweep::PerQuery logsumexp(sweep, logs);
    const Totals weights(sweep, tiles);
    sweep.each_tile([&] {
      sweep.multiply_queries_by_keys(pairs);
      tiles.each_row([&](const Row& row) {
        weights.add(row, 1, [&](Value other, Value pair) {
          return tiles.exp(sweep.score(row, other, pairs[pair]) - logsumexp.at(row, other));
        });
      });
    });
    weights.finish([&](const Row& row, Value total) { sweep.store_for_row(sums, row, total); });
  });

  const at::Tensor result = saved.grad.new_empty(saved.grad.sizes());
  Map map("attention_backward", result);
  const Value grad = map.input(saved.grad);
  const Value total = map.input(sweep.parts() == 1 ? totals : shares.sum(0));
  const Output y = map.output(result);
  map.run([&] { y.store(select(total == 0, grad, grad / total)); });
  return result;
}

// For each query, the average of the weights' gradients under the weights.
at::Tensor mean_gradients(const Problem& problem, const Saved& saved) {
  at::Tensor means = new_per_query(problem);
  Reduce reduce("attention_backward", saved.out, dim_set(3, 4));
  const Value left = reduce.input(saved.grad);
  const Value right = reduce.input(saved.out);
  const Output mean = reduce.output(means);
  reduce.run(
      Fold::sum(means.scalar_type()), [&] { return Values{left * right}; },
      [&](const Values& sum) { mean.store(sum[0]); });
  return means;
}

// Without `means`, this is the gradient of the values. `of_scores` may be absent.
at::Tensor gradient(const Problem& problem, Form form, Sweep::Side side, const Saved& saved,
                    const at::Tensor& means, const at::Tensor& of_scores = {}) {
  at::Tensor result = at::empty_like(!means.defined()       ? problem.value
                                     : side == Sweep::kKeys ? problem.key
                                                            : problem.query);
  // The keys' gradient holds most in registers, and would spill if it kept wide heads there too.
  constexpr int64_t kWidestKeptHead = 128;
  if (side == Sweep::kKeys && means.defined() && result.size(3) > kWidestKeptHead) form.config.keeps = false;
  Sweep sweep("attention_backward", problem, form, side, result.size(3));
  const at::Tensor shares = sweep.share_of(result);
  const Features values = sweep.features(problem.value);
  const Features grads = sweep.features(saved.grad);
  const Array logs = sweep.reads(saved.logsumexp.unsqueeze(3));
  const Array averages = sweep.reads(means);
  const Array score_grads = sweep.writes(of_scores);
  const Array sums = sweep.writes(shares);
  sweep.run([&](const AttentionMma& tiles) {
    const bool of_values = !averages.defined();
    const LocalArray pairs = tiles.new_pairs();
    const LocalArray weight_grads = tiles.new_pairs();
    const Sweep::PerQuery logsumexp(sweep, logs);
    const Sweep::PerQuery mean(sweep, averages);
    const auto weigh = [&](const Row& row, Value other, Value pair) {
      const Value weight = tiles.exp(sweep.score(row, other, pairs[pair]) - logsumexp.at(row, other));
      if (of_values) return sweep.dropped(row, other, weight);
      const Value score_grad = weight * (sweep.dropped(row, other, weight_grads[pair]) - mean.at(row, other));
      sweep.store_for_pair(score_grads, row, other, score_grad);
      return score_grad;
    };
    sweep.each_tile([&] {
      sweep.multiply_queries_by_keys(pairs);
      if (!of_values) sweep.multiply(grads, values, weight_grads);
      tiles.each_row([&](const Row& row) {
        tiles.each_pair(row, [&](Value other, Value pair) { pairs.set(pair, weigh(row, other, pair)); });
      });
      sweep.accumulate(pairs, of_values ? grads : sweep.vectors_of(sweep.others()));
    });
    sweep.store_sums(sums, of_values ? Value() : sweep.scale());
  });
  return sweep.parts() == 1 ? result : result.copy_(shares.sum(0));
}

std::vector<at::Tensor> backward_in(const Problem& problem, const Form& form, Saved saved,
                                    std::array<bool, 4> wanted) {
  if (problem.mask.defined() && problem.mask.is_floating_point())
    saved.grad = renormalized_grad(problem, form, saved);
  const at::Tensor means =
      wanted[0] || wanted[1] || wanted[3] ? mean_gradients(problem, saved) : at::Tensor();
  std::vector<at::Tensor> grads(4);
  if (wanted[3]) {
    const at::Tensor of_scores = means.new_zeros(problem.per_query(problem.key.size(2)));
    grads[0] = gradient(problem, form, Sweep::kQueries, saved, means, of_scores);
    grads[3] = of_scores.sum_to_size(problem.mask.sizes()).to(problem.mask.dtype());
  } else if (wanted[0]) {
    grads[0] = gradient(problem, form, Sweep::kQueries, saved, means);
  }
  if (wanted[1]) grads[1] = gradient(problem, form, Sweep::kKeys, saved, means);
  if (wanted[2]) grads[2] = gradient(problem, form, Sweep::kKeys, saved, {});
  return grads;
}

}  // namespace

std::pair<at::Tensor, at::Tensor> forward(const Problem& problem) {
  problem.check();
  const auto pass = [](const Problem& it, const Saved& /*saved*/, const Form& form) {
    return forward_in(it, form);
  };
  const std::vector<at::Tensor> results = forward_in(problem, choose_form("attention", problem, {}, pass));
  return {results[0], results[1]};
}

std::array<at::Tensor, 4> backward(const Problem& problem, const Saved& saved, std::array<bool, 4> wanted) {
  problem.check();
  TORCH_CHECK(saved.out.sizes().equals(problem.per_query(problem.value.size(3))) &&
                  saved.grad.sizes() == saved.out.sizes() &&
                  saved.logsumexp.sizes() == saved.out.sizes().slice(0, 3),
              "attention_backward: the gradient and the saved results do not fit the query");
  const auto pass = [](const Problem& it, const Saved& its, const Form& form) {
    return backward_in(it, form, its, {true, true, true, false});
  };
  const std::vector<at::Tensor> grads =
      backward_in(problem, choose_form("attention_backward", problem, saved, pass), saved, wanted);
  return {wanted[0] ? grads[0] : at::Tensor(), grads[1], grads[2], grads[3]};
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
