#include "ops/attention/attention_softmax.h"

#include "backend/runtime/allocator.h"
#include "engines/rowwise/reduce.h"

namespace torch_vk::attention {

at::Tensor new_per_query(const Problem& problem) {
  return new_tensor(problem.per_query(1), compute_type(problem.query.scalar_type()), problem.query.device());
}

at::Tensor mean_gradients(const Problem& problem, const Saved& saved, const at::Tensor& of_logsumexp) {
  at::Tensor means = new_per_query(problem);
  Reduce reduce("attention_backward", saved.out, dim_set(3, 4));
  const Value left = reduce.input(saved.grad);
  const Value right = reduce.input(saved.out);
  const Value own = reduce.input(of_logsumexp.defined() ? of_logsumexp.unsqueeze(3) : of_logsumexp);
  const Output mean = reduce.output(means);
  reduce.run(
      Fold::sum(means.scalar_type()), [&] { return Values{left * right}; },
      [&](const Values& sum) { mean.store(own.defined() ? sum[0] - own : sum[0]); });
  return means;
}

std::pair<Value, Value> conclude(Value peak, Value total, Value blank) {
  return {select(total == 0, blank, 1 / total), select(total == 0, 0, peak + log(total))};
}

Totals::Totals(Sweep& sweep, const AttentionMma& tiles) : tiles_(tiles), totals_(sweep.new_running_lanes()) {
  if (sweep.in_runs()) errors_ = sweep.new_running_lanes();
  tiles.each_row([&](const Sweep::Row& row) {
    totals_.set(row.lane, 0);
    if (errors_) errors_->set(row.lane, 0);
  });
}

void Totals::add(const Sweep::Row& row, Value factor, const LocalArray& weights) const {
  const Value earlier = totals_[row.lane] * factor;
  const Value added = tiles_.share_of_sum(row, weights);
  totals_.set(row.lane, earlier + added);
  if (errors_) errors_->set(row.lane, (*errors_)[row.lane] * factor + add_error(earlier, added));
}

void Totals::finish(c10::function_ref<void(const Sweep::Row&, Value total)> use) const {
  if (errors_) {
    tiles_.each_row(
        [&](const Sweep::Row& row) { totals_.set(row.lane, totals_[row.lane] + (*errors_)[row.lane]); });
  }
  tiles_.share_lanes();
  tiles_.each_row([&](const Sweep::Row& row) { use(row, tiles_.merge(totals_, row, plus)); });
}

RunningSoftmax::RunningSoftmax(Sweep& sweep, const AttentionMma& tiles)
    : peaks(sweep.new_running_lanes()),
      factors(tiles.new_lanes()),
      totals(sweep, tiles),
      sweep_(sweep),
      tiles_(tiles),
      candidates_(tiles.new_lanes()) {
  tiles.each_row([&](const Sweep::Row& row) { peaks.set(row.lane, -kInfinity); });
}

void RunningSoftmax::advance(const LocalArray& pairs) const {
  tiles_.each_row([&](const Sweep::Row& row) {
    Variable best(peaks[row.lane]);
    sweep_.each_score(row, pairs, [&](const Sweep::Scored& it) {
      pairs.set(it.pair, it.score);
      best = tiles_.larger()(best, it.score);
    });
    candidates_.set(row.lane, best);
  });
  tiles_.share_lanes();
  tiles_.each_row([&](const Sweep::Row& row) {
    const Value peak = tiles_.merge(candidates_, row, tiles_.larger());
    const Value offset = offset_for(peak);
    const Value factor = tiles_.exp(peaks[row.lane] - offset);
    sweep_.each_pair(row,
                     [&](Value /*j*/, Value pair) { pairs.set(pair, tiles_.exp(pairs[pair] - offset)); });
    totals.add(row, factor, pairs);
    if (const Value kept = sweep_.kept(row); kept.defined())
      sweep_.each_pair(row,
                       [&](Value j, Value pair) { pairs.set(pair, sweep_.dropped(pairs[pair], kept, j)); });
    peaks.set(row.lane, peak);
    factors.set(row.lane, factor);
  });
  tiles_.rescale(factors);
}

}  // namespace torch_vk::attention
