// Attention's gradients in five products, a block of queries at a time. A sweep computes the weights again
// from the logsumexp, and stores them and the scores' gradients. Three plain products turn those into the
// rest, so every sum has a fixed order.
#include "backend/runtime/allocator.h"
#include "engines/attention/forms.h"
#include "engines/elementwise/map.h"
#include "engines/matmul/matmul.h"
#include "ops/attention/attention.h"
#include "ops/attention/attention_softmax.h"

namespace torch_vk::attention {
namespace {

using Row = Sweep::Row;

constexpr const char* kBackward = "attention_backward";

// Beside a mask such as finfo.min, rounding swallows the logarithm within a logsumexp, and a query's weights
// no longer add up to 1. All gradients are linear in its weights times its `grad`, so dividing that puts them
// right.
at::Tensor renormalized_grad(const Problem& problem, const Form& form, const Saved& saved, Scaling& scaling) {
  const at::Tensor totals = new_per_query(problem);
  const at::Tensor shares = shares_of(problem, totals, parts_of(problem, form));
  Sweep::each(kBackward, problem, form, 0, scaling, [&](Sweep& sweep) {
    const Array logs = sweep.reads(saved.logsumexp.unsqueeze(3));
    const Array sums = sweep.writes(shares);
    sweep.run([&](const AttentionMma& tiles) {
      const LocalArray pairs = tiles.new_pairs();
      const LocalArray logsumexp = sweep.read_for_rows(logs);
      const Totals weights(sweep, tiles);
      sweep.each_tile([&] {
        sweep.multiply_queries_by_keys(pairs);
        tiles.each_row([&](const Row& row) {
          sweep.each_score(row, pairs, [&](const Sweep::Scored& it) {
            pairs.set(it.pair, tiles.exp(it.score - logsumexp[row.lane]));
          });
          weights.add(row, 1, pairs);
        });
      });
      weights.finish([&](const Row& row, Value total) { sweep.store_for_row(sums, row, total); });
    });
  });

  const at::Tensor result = saved.grad.new_empty(saved.grad.sizes());
  Map map(kBackward, result);
  const Value grad = map.input(saved.grad);
  const Value total = map.input(shares.size(0) == 1 ? totals : shares.sum(0));
  const Output y = map.output(result);
  map.run([&] { y.store(select(total == 0, grad, grad / total)); });
  return result;
}

// A block's matrices of pairs. The last is for the mask's gradient, and may be absent.
struct Pairs {
  at::Tensor weights, score_grads, precise_score_grads;
};

void store_pairs(const Problem& block, const Form& form, const Saved& saved, const at::Tensor& means,
                 const Pairs& stored, Scaling& scaling) {
  Sweep::each(kBackward, block, form, 0, scaling, [&](Sweep& sweep) {
    const Features values = sweep.key_features(block.value);
    const Features grads = sweep.query_features(saved.grad);
    const Array logs = sweep.reads(saved.logsumexp.unsqueeze(3));
    const Array averages = sweep.reads(means);
    const Array weights_out = sweep.writes_pairs(stored.weights);
    const std::array grads_out{sweep.writes_pairs(stored.score_grads),
                               sweep.writes_pairs(stored.precise_score_grads)};
    sweep.run([&](const AttentionMma& tiles) {
      const LocalArray weights = tiles.new_pairs();
      const LocalArray gradients = tiles.new_pairs();
      const LocalArray logsumexp = sweep.read_for_rows(logs);
      const LocalArray mean = sweep.read_for_rows(averages);
      sweep.each_tile([&] {
        sweep.multiply_queries_by_keys(weights);
        sweep.multiply(grads, values, gradients);
        tiles.each_row([&](const Row& row) {
          const Value kept = sweep.kept(row);
          sweep.each_score(row, weights, [&](const Sweep::Scored& it) {
            const Value weight = tiles.exp(it.score - logsumexp[row.lane]);
            gradients.set(it.pair, weight * (sweep.dropped(gradients[it.pair], kept, it.j) - mean[row.lane]));
            weights.set(it.pair, sweep.dropped(weight, kept, it.j));
          });
          sweep.store_pairs(weights_out, row, [&](Value pair) { return weights[pair]; });
          for (const Array& out : grads_out)
            sweep.store_pairs(out, row, [&](Value pair) { return gradients[pair]; });
        });
      });
      sweep.each_hidden_tile([&] {
        tiles.each_row([&](const Row& row) {
          for (const Array& out : {weights_out, grads_out[0], grads_out[1]})
            sweep.store_pairs(out, row, [](Value /*pair*/) { return Value(0); });
        });
      });
    });
  });
}

// The gradient of the keys or the values, to which each block adds.
class KeyGradient {
 public:
  KeyGradient(const at::Tensor& like, bool wanted, double scale)
      : result_(wanted ? at::empty_like(like) : at::Tensor()), scale_(scale) {}

  // Blocks come with ever fewer keys. Those that `later` ones will not see are finished.
  void add(const at::Tensor& pairs, const at::Tensor& vectors, int64_t later) {
    if (!result_.defined()) return;
    const int64_t keys = pairs.size(3);
    const bool adds = sums_.defined();
    if (!adds) {
      result_.narrow(2, keys, result_.size(2) - keys).zero_();
      sums_ = new_tensor({result_.size(0), result_.size(1), later, result_.size(3)},
                         compute_type(result_.scalar_type()), result_.device());
    }
    multiply(pairs, vectors, 0, later, sums_, adds, 1);
    multiply(pairs, vectors, later, keys - later, result_, adds, scale_);
  }

  const at::Tensor& result() const { return result_; }

 private:
  void multiply(const at::Tensor& pairs, const at::Tensor& vectors, int64_t first, int64_t count,
                const at::Tensor& into, bool adds, double scale) const {
    if (count == 0) return;
    const int64_t heads = result_.size(1);
    Matmul matmul(kBackward, into.device(), pairs.scalar_type());
    const Array earlier = matmul.reads(adds ? sums_.narrow(2, first, count).flatten(0, 1) : at::Tensor());
    const Value factor = matmul.cast_scalar(scale, sums_.scalar_type());
    matmul.run(by_key_head(pairs.narrow(3, first, count), heads).transposed(), by_key_head(vectors, heads),
               by_key_head(into.narrow(2, first, count), heads),
               [&](Value batch, Value row, Value column, Value sum) {
                 return (earlier.defined() ? earlier.load({batch, row, column}) + sum : sum) * factor;
               });
  }

  at::Tensor result_, sums_;
  double scale_;
};

void store_query_gradient(const Problem& block, const at::Tensor& score_grads, const at::Tensor& result) {
  const int64_t heads = block.key.size(1);
  Matmul matmul(kBackward, result.device(), score_grads.scalar_type());
  const Value scale = matmul.cast_scalar(block.scale(), compute_type(result.scalar_type()));
  matmul.run(by_key_head(score_grads, heads), by_key_head(block.key, heads), by_key_head(result, heads),
             [&](Value /*batch*/, Value /*row*/, Value /*column*/, Value sum) { return sum * scale; });
}

// Off the matrix units, rounding the pairs would gain little.
Pairs new_pairs(const Problem& block, const Form& form, const at::Tensor& of_mask) {
  const ScalarType dtype = block.query.scalar_type();
  const ScalarType stored = form.kind == Form::kOnUnits ? dtype : compute_type(dtype);
  const at::Tensor weights = new_pair_matrix(block, stored);
  if (of_mask.defined() && of_mask.scalar_type() == stored)
    return {weights, of_mask.narrow(3, 0, block.key.size(2)), {}};
  return {weights, new_pair_matrix(block, stored), of_mask};
}

}  // namespace

std::array<at::Tensor, 4> backward(const Problem& problem, const Saved& given, std::array<bool, 4> wanted) {
  problem.check();
  TORCH_CHECK(given.out.sizes().equals(problem.per_query(problem.value.size(3))) &&
                  given.grad.sizes() == given.out.sizes() &&
                  given.logsumexp.sizes() == given.out.sizes().slice(0, 3),
              "attention_backward: the gradient and the saved results do not fit the query");
  const auto in_block = [](const Saved& saved, const Cut& cut) {
    return Saved{cut(saved.grad), cut(saved.out), cut(saved.logsumexp)};
  };
  // The products have their own trials.
  const auto sweeps_alone = [&](const Problem& it, const Saved& saved, const Form& form) {
    const Pairs pairs = new_pairs(it, form, {});
    Scaling scaling;
    store_pairs(it, form, saved, mean_gradients(it, saved), pairs, scaling);
    return std::vector{pairs.weights, pairs.score_grads};
  };

  Saved saved = given;
  std::optional<Form> form;
  at::Tensor means;
  Scaling scaling;
  const at::Tensor query_grad = wanted[0] ? at::empty_like(problem.query) : at::Tensor();
  KeyGradient key_grad(problem.key, wanted[1], problem.scale());
  KeyGradient value_grad(problem.value, wanted[2], 1);
  const ScalarType type = compute_type(problem.query.scalar_type());
  const at::Tensor score_grads = wanted[3] ? new_pair_matrix(problem, type).zero_() : at::Tensor();
  each_block(problem, [&](const Problem& block, const Cut& cut) {
    if (!form) {
      form = choose_form(kBackward, block, in_block(saved, cut), sweeps_alone);
      if (problem.mask.defined() && problem.mask.is_floating_point())
        saved.grad = renormalized_grad(problem, *form, saved, scaling);
      means = mean_gradients(problem, saved);
    }
    Pairs pairs = new_pairs(block, *form, wanted[3] ? cut(score_grads) : at::Tensor());
    store_pairs(block, *form, in_block(saved, cut), cut(means), pairs, scaling);
    if (wanted[0]) store_query_gradient(block, pairs.score_grads, cut(query_grad));
    const int64_t first = block.whole().first_query;
    const int64_t later =
        problem.causal || first == 0 ? std::min(first, block.key.size(2)) : block.key.size(2);
    value_grad.add(pairs.weights, cut(saved.grad), later);
    pairs.weights.reset();  // before the first block makes room for the keys' sums
    key_grad.add(pairs.score_grads, block.query, later);
  });
  return {query_grad, key_grad.result(), value_grad.result(),
          wanted[3] ? score_grads.sum_to_size(problem.mask.sizes()).to(problem.mask.dtype()).contiguous()
                    : at::Tensor()};
}

}  // namespace torch_vk::attention
