// Hinge losses over all pairs of a right and a wrong class.
#include <ATen/core/Reduction.h>
#include <ATen/native/LossMulti.h>

#include "backend/operators/registration.h"
#include "engines/elementwise/map.h"
#include "engines/rowwise/reduce.h"

namespace torch_vk::margin_loss_ops {
namespace {

using at::Tensor;
using Weight = std::optional<Tensor>;

Value hinge(Value margin, Value right, Value wrong) {
  const Value excess = margin - right + wrong;
  return select(excess > 0, excess, 0);
}

// Scores as [sample, class], with the factors by which their losses count.
struct Batch {
  Batch(const char* name, const Tensor& self, const Tensor& target, int64_t reduction)
      : scores(at::atleast_2d(self)), reduction(reduction) {
    check_dtype(name, self.scalar_type(), kFloats);
    TORCH_CHECK(target.scalar_type() == c10::kLong, name, ": expected scalar type Long but found ",
                target.scalar_type());
  }

  ScalarType type() const { return compute_type(scores.scalar_type()); }
  int64_t divisor() const { return reduction == at::Reduction::Mean ? scores.numel() : scores.size(1); }
  Tensor new_losses() const { return scores.new_empty({scores.size(0), 1}, type()); }

  Tensor total(const Tensor& losses, bool batched) const {
    return (reduction == at::Reduction::None && batched ? losses.squeeze(1) : losses.sum())
        .to(scores.dtype());
  }

  Tensor scores;
  int64_t reduction;
};

// A batch with one right class for each sample.
struct SingleLabel {
  SingleLabel(const char* name, const Tensor& self, const Tensor& target, const c10::Scalar& p,
              c10::Scalar margin, const Weight& weight, int64_t reduction)
      : batch(name, self, target, reduction), margin(std::move(margin)), squares(p.toInt() == 2) {
    int64_t samples = 0;
    int64_t classes = 0;
    at::native::multi_margin_loss_shape_check(samples, classes, self.dim(), self, target, weight);
    TORCH_CHECK(p.toInt() == 1 || squares, "multi_margin_loss: only p == 1 and p == 2 supported");
    labels = target.reshape({samples, 1});
    if (weight && weight->defined()) weights = weight->reshape(-1);
  }

  Batch batch;
  c10::Scalar margin;
  bool squares;
  Tensor labels, weights;
};

// A SingleLabel within a kernel that goes through its scores.
class Terms {
 public:
  Terms(Iteration& iteration, const SingleLabel& it)
      : squares_(iteration.specialize(it.squares)),
        scores_(iteration.reads(it.batch.scores, 1)),
        weights_(iteration.reads(it.weights)),
        score_(iteration.input(it.batch.scores)),
        label_(iteration.input(it.labels)),
        class_(iteration.coordinate(1)),
        margin_(iteration.cast_scalar(it.margin, it.batch.type())),
        divisor_(iteration.scalar(it.batch.divisor(), it.batch.type())) {}

  Value is_right() const { return class_ == right(); }
  Value loss() const { return squares_ ? square(excess()) : excess(); }
  Value slope() const { return squares_ ? 2 * excess() : excess() > 0; }
  // Of all the sample's terms.
  Value factor() const { return (weights_.defined() ? weights_.load(right()) : 1) / divisor_; }

 private:
  Value right() const { return check_index(label_, scores_.size(0)).index; }
  Value excess() const { return select(is_right(), 0, hinge(margin_, scores_.load(right()), score_)); }

  bool squares_;
  Array scores_, weights_;
  Value score_, label_, class_, margin_, divisor_;
};

// For each sample, the sum of its losses or of their slopes, times its factor.
Tensor sum_terms(const SingleLabel& it, bool of_slopes) {
  Reduce reduce("multi_margin_loss", it.batch.scores, dim_set(1, 2));
  const Terms terms(reduce, it);
  Tensor sums = it.batch.new_losses();
  const Output y = reduce.output(sums);
  reduce.specialize(of_slopes);
  reduce.run(
      Fold::sum(it.batch.type()), [&] { return Values{of_slopes ? terms.slope() : terms.loss()}; },
      [&](const Values& sum) { y.store(sum[0] * terms.factor()); });
  return sums;
}

Tensor multi_margin(const Tensor& self, const Tensor& target, const c10::Scalar& p, const c10::Scalar& margin,
                    const Weight& weight, int64_t reduction) {
  const SingleLabel it("multi_margin_loss", self, target, p, margin, weight, reduction);
  return it.batch.total(sum_terms(it, /*of_slopes=*/false), target.dim() > 0);
}

Tensor multi_margin_backward(const Tensor& grad_output, const Tensor& self, const Tensor& target,
                             const c10::Scalar& p, const c10::Scalar& margin, const Weight& weight,
                             int64_t reduction) {
  const SingleLabel it("multi_margin_loss_backward", self, target, p, margin, weight, reduction);
  Tensor grad_input = self.new_empty(self.sizes());
  Map map("multi_margin_loss", it.batch.scores);
  const Terms terms(map, it);
  const Value slopes = map.input(sum_terms(it, /*of_slopes=*/true));
  const Value grad = map.input(grad_output.unsqueeze(-1));
  const Output y = map.output(grad_input);
  map.run([&] { y.store(select(terms.is_right(), -slopes, terms.slope() * terms.factor()) * grad); });
  return grad_input;
}

// Each sample's list of right classes, which ends at the first -1 and may name one several times.
struct LabelLists {
  LabelLists(const Tensor& self, const Tensor& target) {
    int64_t samples = 0;
    int64_t classes = 0;
    at::native::multilabel_margin_loss_shape_check(samples, classes, self.dim(), self, target);
    const Tensor ends = at::atleast_2d(target) == -1;
    labels = at::atleast_2d(target).masked_fill(ends, 0);
    listed = ends.logical_not().cumprod(1);
    is_right = at::zeros_like(labels).scatter_add_(1, labels, listed) > 0;
    // Lists are mostly short. With many classes, that is worth a wait to find out.
    constexpr int64_t kMostUncounted = 128;
    if (classes <= kMostUncounted || samples == 0) return;
    const auto longest = listed.sum(1).max().item<int64_t>();
    labels = labels.narrow(1, 0, longest);
    listed = listed.narrow(1, 0, longest);
  }

  Tensor labels, listed;  // [sample, place in its list]
  Tensor is_right;        // [sample, class]
};

// Goes through [sample, place in its list, class].
class LabelPairs : public Reduce {
 public:
  LabelPairs(const Batch& batch, const LabelLists& lists, c10::IntArrayRef summed)
      : Reduce("multilabel_margin_loss", batch.scores.unsqueeze(1).expand({-1, lists.labels.size(1), -1}),
               dim_set(summed, 3)),
        score_(input(batch.scores.unsqueeze(1))),
        is_right_(input(lists.is_right.unsqueeze(1))),
        right_score_(input(batch.scores.gather(1, lists.labels).unsqueeze(2))),
        listed_(input(lists.listed.to(c10::kBool).unsqueeze(2))) {}

  Value excess() const { return select(listed_ && !is_right_, hinge(1, right_score_, score_), 0); }

 private:
  Value score_, is_right_, right_score_, listed_;
};

std::tuple<Tensor, Tensor> multilabel_margin(const Tensor& self, const Tensor& target, int64_t reduction) {
  const Batch batch("multilabel_margin_loss", self, target, reduction);
  const LabelLists lists(self, target);
  const Tensor losses = batch.new_losses();
  LabelPairs pairs(batch, lists, {1, 2});
  const Value divisor = pairs.scalar(batch.divisor(), batch.type());
  const Output loss = pairs.output(losses.unsqueeze(2));
  pairs.run(
      Fold::sum(batch.type()), [&] { return Values{pairs.excess()}; },
      [&](const Values& sum) { loss.store(sum[0] / divisor); });
  return {batch.total(losses, self.dim() > 1), lists.is_right.to(self.dtype()).reshape(target.sizes())};
}

// How many pairs along a dim of LabelPairs have a loss.
Tensor count_violations(const Batch& batch, const LabelLists& lists, int64_t dim) {
  Tensor counts =
      at::empty((dim == 1 ? lists.is_right : lists.labels).sizes(), lists.labels.options().dtype(c10::kInt));
  LabelPairs pairs(batch, lists, dim);
  const Output count = pairs.output(counts.unsqueeze(dim));
  pairs.run(
      Fold::sum(c10::kInt), [&] { return Values{pairs.excess() > 0}; },
      [&](const Values& sum) { count.store(sum[0]); });
  return counts;
}

Tensor multilabel_margin_backward(const Tensor& grad_output, const Tensor& self, const Tensor& target,
                                  int64_t reduction, const Tensor& /*is_target*/) {
  const Batch batch("multilabel_margin_loss_backward", self, target, reduction);
  const LabelLists lists(self, target);
  const Tensor slopes = count_violations(batch, lists, 1)
                            .scatter_add_(1, lists.labels, count_violations(batch, lists, 2).neg_());
  Tensor grad_input = self.new_empty(self.sizes());
  Map map("multilabel_margin_loss", slopes);
  const Value slope = map.input(slopes);
  const Value divisor = map.scalar(batch.divisor(), batch.type());
  const Value grad = map.input(grad_output.reshape({-1, 1}));
  const Output y = map.output(grad_input);
  map.run([&] { y.store(slope / divisor * grad); });
  return grad_input;
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  unstructured(m, "multi_margin_loss", multi_margin);
  unstructured(m, "multi_margin_loss_backward", multi_margin_backward);
  unstructured(m, "multilabel_margin_loss_forward", multilabel_margin);
  unstructured(m, "multilabel_margin_loss_backward", multilabel_margin_backward);
}

}  // namespace torch_vk::margin_loss_ops
