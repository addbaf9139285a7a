// Each gradient has a sweep of its own, which computes the weights again. Those of keys and values sweep the
// transposed problem, so every sum has a fixed order.
#include "ops/attention/sparse_attention.h"

#include "backend/runtime/allocator.h"
#include "engines/attention/forms.h"
#include "ops/attention/attention.h"
#include "ops/attention/attention_softmax.h"

namespace torch_vk::attention {
namespace {

constexpr const char* kSparseBackward = "sparse_attention_backward";

// With a head of keys and values for each head of queries.
Problem ungrouped(Problem problem) {
  const int64_t group = problem.group();
  for (at::Tensor* shared : {&problem.key, &problem.value})
    *shared = shared->unsqueeze(2).expand({-1, -1, group, -1, -1}).flatten(1, 2);
  return problem;
}

// The heads that share a tile must share their lists.
Problem with_shared_lists(const Problem& problem) {
  if (!problem.blocks) return problem;
  const auto varies = [](const BlockList& it) {
    return it.counts.defined() && it.counts.dim() > 1 && it.counts.size(-2) > 1;
  };
  return varies(problem.blocks->partial) || varies(problem.blocks->whole) ? ungrouped(problem) : problem;
}

// What the sweeps of gradients read, beside their problem.
struct Terms {
  at::Tensor partners;  // the rows' vectors whose dot products with the values are the weights' gradients
  at::Tensor logsumexp, means;  // for each query
};

// The keys own the rows, and meet the queries, whose values are the result's gradient.
std::pair<Problem, Terms> transposed(const Problem& given, Terms terms,
                                     const std::optional<BlockMask>& by_keys) {
  Problem it = ungrouped(given);
  it.given_scale = given.scale();
  it.transposed = true;
  it.blocks = by_keys;
  std::swap(it.query, it.key);
  std::swap(it.value, terms.partners);
  if (std::optional<Sequences>& sequences = it.sequences) {
    std::swap(sequences->query_starts, sequences->key_starts);
    std::swap(sequences->most_queries, sequences->most_keys);
    std::swap(sequences->before, sequences->after);
  }
  return {it, terms};
}

// The weights of a sweep's pairs, and their scores' gradients.
class PairGradients {
 public:
  // The gradient is that of the rule's score, and is absent unless asked for.
  using Visitor = c10::function_ref<void(const Sweep::Row&, const Sweep::Scored&, Value weight, Value grad)>;

  PairGradients(Sweep& sweep, const Problem& problem, const Terms& terms, bool with_grads)
      : sweep_(sweep),
        transposed_(sweep.specialize(problem.transposed)),
        logsumexp_(sweep.reads(terms.logsumexp.unsqueeze(3))),
        means_(sweep.reads(with_grads ? terms.means : at::Tensor())) {
    if (with_grads) factors_.emplace(sweep.query_features(terms.partners), sweep.key_features(problem.value));
  }

  // `after_tile` follows the visits of each tile's pairs, whose dot products were in `pairs`.
  void sweep(const AttentionMma& tiles, const LocalArray& pairs, UserFormula::Results further, Visitor visit,
             Statements after_tile) const {
    const LocalArray weight_grads = factors_ ? tiles.new_pairs() : pairs;
    const Reader logsumexp = reader_of(logsumexp_);
    const Reader mean = factors_ ? reader_of(means_) : Reader();
    sweep_.each_tile([&] {
      sweep_.multiply_queries_by_keys(pairs);
      if (factors_) sweep_.multiply(factors_->first, factors_->second, weight_grads);
      tiles.each_row([&](const Sweep::Row& row) {
        const Value kept = sweep_.kept(row);
        const auto weigh = [&](const Sweep::Scored& it) {
          const Value weight = select(it.score == -kInfinity, 0, tiles.exp(it.score - logsumexp(row, it.j)));
          const Value grad =
              factors_ ? weight * (sweep_.dropped(weight_grads[it.pair], kept, it.j) - mean(row, it.j))
                       : Value();
          visit(row, it, sweep_.dropped(weight, kept, it.j), grad);
        };
        sweep_.each_score(row, pairs, weigh, further);
      });
      after_tile();
    });
  }

 private:
  using Reader = std::function<Value(const Sweep::Row&, Value j)>;

  Reader reader_of(const Array& for_queries) const {
    if (transposed_)
      return [&](const Sweep::Row& /*row*/, Value j) { return sweep_.read_for_key(for_queries, j); };
    return [lanes = sweep_.read_for_rows(for_queries)](const Sweep::Row& row, Value /*j*/) {
      return lanes[row.lane];
    };
  }

  Sweep& sweep_;
  bool transposed_;
  Array logsumexp_, means_;
  std::optional<std::pair<Features, Features>> factors_;
};

// A pair that takes no part adds nothing, whatever the rule makes of it.
Value through_rule(const Sweep::Scored& it, Value grad, Value slope) {
  return select(it.score == -kInfinity, 0, grad * convert(slope, grad.type()));
}

enum class Summed : uint8_t { kKeysByScoreGradients, kValuesByWeights };

// `result` may have fewer heads than the rows have, and then gets their sums.
void sweep_gradient(const Problem& problem, const Terms& terms, const Form& form, Summed summed,
                    const at::Tensor& result, Scaling& scaling) {
  if (!result.defined()) return;
  const int64_t parts = parts_of(problem, form);
  const bool direct = parts == 1 && result.size(1) == problem.query.size(1);
  c10::DimVector sizes = problem.per_query(result.size(3));
  sizes.insert(sizes.begin(), parts);
  const at::Tensor shares =
      direct ? result.unsqueeze(0) : new_tensor(sizes, terms.logsumexp.scalar_type(), result.device());
  if (problem.sequences) shares.zero_();
  Sweep::each(kSparseBackward, problem, form, result.size(3), scaling, [&](Sweep& sweep) {
    const bool by_grads = sweep.specialize(summed == Summed::kKeysByScoreGradients);
    const bool ruled = sweep.specialize(by_grads && problem.rule);
    const PairGradients gradients(sweep, problem, terms, by_grads);
    const Features vectors = sweep.key_features(by_grads ? problem.key : problem.value);
    const Array sums = sweep.writes(shares);
    sweep.run([&](const AttentionMma& tiles) {
      const LocalArray pairs = tiles.new_pairs();
      const auto visit = [&](const Sweep::Row& /*row*/, const Sweep::Scored& it, Value weight, Value grad) {
        pairs.set(it.pair, by_grads
                               ? through_rule(it, grad, ruled ? it.further[0] * sweep.scale() : sweep.scale())
                               : weight);
      };
      gradients.sweep(tiles, pairs, std::vector<size_t>(ruled ? 1 : 0, kSlope), visit, [&] {
        tiles.share_lanes();
        sweep.accumulate(pairs, vectors);
      });
      sweep.store_sums(sums);
    });
  });
  if (!direct) result.copy_(shares.unflatten(2, {result.size(1), -1}).sum(at::IntArrayRef{0, 3}));
}

void sweep_gradients(const Problem& problem, const Terms& terms, const Form& form,
                     const SparseGradients& grads) {
  {
    Scaling scaling;
    sweep_gradient(problem, terms, form, Summed::kKeysByScoreGradients, grads.query, scaling);
  }
  if (!grads.key.defined() && !grads.value.defined()) return;
  const auto [by_keys, its_terms] = transposed(problem, terms, grads.by_keys);
  Scaling scaling;
  sweep_gradient(by_keys, its_terms, form, Summed::kKeysByScoreGradients, grads.key, scaling);
  sweep_gradient(by_keys, its_terms, form, Summed::kValuesByWeights, grads.value, scaling);
}

// A block of queries at a time, each pair stores what it adds to an element, and where.
void add_learned(const Problem& problem, const Terms& terms, const Form& form, const at::Tensor& sums,
                 size_t number) {
  Scaling scaling;
  each_block(problem, [&](const Problem& block, const Cut& cut) {
    const c10::DimVector pairs = block.per_query(block.key.size(2));
    const at::Tensor added = sums.new_zeros(pairs);
    const at::Tensor offsets = sums.new_zeros(pairs, sums.numel() > INT32_MAX ? c10::kLong : c10::kInt);
    Sweep::each(kSparseBackward, block, form, 0, scaling, [&](Sweep& sweep) {
      const size_t first = sweep.specialize(kLearned + 2 * number);
      const PairGradients gradients(sweep, block,
                                    {cut(terms.partners), cut(terms.logsumexp), cut(terms.means)}, true);
      const Array added_out = sweep.writes(added);
      const Array offsets_out = sweep.writes(offsets);
      sweep.run([&](const AttentionMma& tiles) {
        const auto visit = [&](const Sweep::Row& row, const Sweep::Scored& it, Value /*weight*/, Value grad) {
          sweep.store_pair(offsets_out, row, it.j, it.further[0]);
          sweep.store_pair(added_out, row, it.j, through_rule(it, grad, it.further[1]));
        };
        gradients.sweep(tiles, tiles.new_pairs(), {first, first + 1}, visit, [] {});
      });
    });
    sums.view(-1).index_add_(0, offsets.view(-1), added.view(-1));
  });
}

}  // namespace

std::pair<at::Tensor, at::Tensor> sparse_forward(const Problem& problem, const at::Tensor& out) {
  problem.check();
  const at::Tensor peaks = problem.rule ? new_per_query(problem) : at::Tensor();
  const at::Tensor logsumexp = forward_into(with_shared_lists(problem), out, peaks);
  return {logsumexp, peaks.defined() ? peaks.squeeze(3) : peaks};
}

void sparse_backward(const Problem& given, const Saved& saved, const SparseGradients& grads) {
  given.check();
  const Problem problem = with_shared_lists(given);
  const auto pass = [](Problem it, const Saved& its_saved, const Form& form) {
    it.causal = false;
    const SparseGradients spare{
        .query = at::empty_like(it.query), .key = at::empty_like(it.key), .value = at::empty_like(it.value)};
    sweep_gradients(it, {its_saved.grad, its_saved.logsumexp, mean_gradients(it, its_saved)}, form, spare);
    return std::vector{spare.query, spare.key, spare.value};
  };
  const Problem dense = problem.as_dense();
  const auto cut = [&](const at::Tensor& it) { return it.narrow(2, 0, dense.query.size(2)); };
  const Form form =
      choose_form(kSparseBackward, dense, {cut(saved.grad), cut(saved.out), cut(saved.logsumexp)}, pass);
  const Terms terms{saved.grad, saved.logsumexp, mean_gradients(problem, saved, grads.of_logsumexp)};
  sweep_gradients(problem, terms, form, grads);
  for (size_t number = 0; number < grads.learned.size(); ++number) {
    if (const std::optional<at::Tensor>& sums = grads.learned[number])
      add_learned(problem, terms, form, *sums, number);
  }
}

}  // namespace torch_vk::attention
