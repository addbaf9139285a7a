// Hinge losses over all pairs of a right and a wrong class.
#include <ATen/core/Reduction.h>
#include <ATen/native/LossMulti.h>

#include "backend/registration.h"
#include "engines/rows.h"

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

// One right class for each sample.
class SingleLabel : public Rows {
 public:
  SingleLabel(const Batch& batch, const Tensor& self, const Tensor& target, const c10::Scalar& p,
              const c10::Scalar& margin, const Weight& weight)
      : Rows("multi_margin_loss", batch.scores, dim_set(1, 2)) {
    int64_t samples = 0;
    int64_t classes = 0;
    at::native::multi_margin_loss_shape_check(samples, classes, self.dim(), self, target, weight);
    TORCH_CHECK(p.toInt() == 1 || p.toInt() == 2, "multi_margin_loss: only p == 1 and p == 2 supported");
    squares = specialize(p.toInt() == 2);
    scores_ = reads(batch.scores, 1);
    weights_ = reads(weight && weight->defined() ? weight->reshape(-1) : Tensor());
    score_ = input(batch.scores);
    label_ = input(target.reshape({samples, 1}));
    class_ = coordinate(1);
    margin_ = cast_scalar(margin, batch.type());
    divisor_ = scalar(batch.divisor(), batch.type());
  }

  // Reads the row's right class, and returns the factor of its terms.
  Value begin_row() {
    right_ = check_index(label_, scores_.size(0)).index;
    right_score_ = scores_.load(right_);
    return (weights_.defined() ? weights_.load(right_) : 1) / divisor_;
  }

  Value is_right() const { return class_ == right_; }
  Value excess() const { return select(is_right(), 0, hinge(margin_, right_score_, score_)); }

  bool squares;

 private:
  Array scores_, weights_;
  Value score_, label_, class_, margin_, divisor_, right_, right_score_;
};

Tensor multi_margin(const Tensor& self, const Tensor& target, const c10::Scalar& p, const c10::Scalar& margin,
                    const Weight& weight, int64_t reduction) {
  const Batch batch("multi_margin_loss", self, target, reduction);
  SingleLabel rows(batch, self, target, p, margin, weight);
  const Tensor losses = batch.new_losses();
  const Output loss = rows.output(losses);
  rows.run([&] {
    const Value factor = rows.begin_row();
    const Value sum =
        rows.sum(factor.type(), [&] { return rows.squares ? square(rows.excess()) : rows.excess(); });
    rows.once([&] { loss.store(sum * factor); });
  });
  return batch.total(losses, target.dim() > 0);
}

Tensor multi_margin_backward(const Tensor& grad_output, const Tensor& self, const Tensor& target,
                             const c10::Scalar& p, const c10::Scalar& margin, const Weight& weight,
                             int64_t reduction) {
  const Batch batch("multi_margin_loss_backward", self, target, reduction);
  SingleLabel rows(batch, self, target, p, margin, weight);
  Tensor grad_input = self.new_empty(self.sizes());
  const Value grad = rows.input(grad_output.unsqueeze(-1));
  const Output y = rows.output(grad_input);
  rows.run([&] {
    const Value factor = rows.begin_row() * grad;
    const auto slope = [&] { return rows.squares ? 2 * rows.excess() : rows.excess() > 0; };
    const Value sum = rows.sum(factor.type(), slope);
    rows.each([&] { y.store(select(rows.is_right(), -sum, slope()) * factor); });
  });
  return grad_input;
}

// How often each class appears in its sample's list of labels, which ends at the first -1.
Tensor label_counts(const Tensor& self, const Tensor& target) {
  int64_t samples = 0;
  int64_t classes = 0;
  at::native::multilabel_margin_loss_shape_check(samples, classes, self.dim(), self, target);
  const Tensor labels = at::atleast_2d(target);
  const Tensor ends = labels == -1;
  return at::zeros_like(labels)
      .scatter_add_(1, labels.masked_fill(ends, 0), ends.logical_not().cumprod(1))
      .to(c10::kInt);
}

// Packs through [sample, one class, another class].
class LabelPairs : public Reduce {
 public:
  LabelPairs(const Batch& batch, const Tensor& counts, c10::IntArrayRef summed)
      : Reduce("multilabel_margin_loss", batch.scores.unsqueeze(2).expand({-1, -1, counts.size(1)}),
               dim_set(summed, 3)),
        divisor(scalar(batch.divisor(), batch.type())),
        scores{input(batch.scores.unsqueeze(2)), input(batch.scores.unsqueeze(1))},
        counts{input(counts.unsqueeze(2)), input(counts.unsqueeze(1))} {}

  // With class 0 or 1 as the right one.
  Value excess(size_t right) const {
    return select(counts[right] > 0 && counts[1 - right] == 0, hinge(1, scores[right], scores[1 - right]), 0);
  }

  const Value divisor;
  const std::array<Value, 2> scores, counts;
};

std::tuple<Tensor, Tensor> multilabel_margin(const Tensor& self, const Tensor& target, int64_t reduction) {
  const Batch batch("multilabel_margin_loss", self, target, reduction);
  const Tensor counts = label_counts(self, target);
  const Tensor losses = batch.new_losses();
  LabelPairs pairs(batch, counts, {1, 2});
  const Output loss = pairs.output(losses.unsqueeze(2));
  pairs.run(
      Fold::sum(batch.type()), [&] { return Values{pairs.excess(0) * pairs.counts[0]}; },
      [&](const Values& sum) { loss.store(sum[0] / pairs.divisor); });
  return {batch.total(losses, self.dim() > 1), (counts > 0).to(self.dtype()).reshape(target.sizes())};
}

Tensor multilabel_margin_backward(const Tensor& grad_output, const Tensor& self, const Tensor& target,
                                  int64_t reduction, const Tensor& /*is_target*/) {
  LabelPairs pairs({"multilabel_margin_loss_backward", self, target, reduction}, label_counts(self, target),
                   2);
  Tensor grad_input = self.new_empty(self.sizes());
  const Value grad = pairs.input(grad_output.reshape({-1, 1, 1}));
  const Output y = pairs.output(grad_input.unsqueeze(-1));
  pairs.run(
      Fold::sum(c10::kInt),
      [&] {
        return Values{(pairs.excess(1) > 0) * pairs.counts[1] - (pairs.excess(0) > 0) * pairs.counts[0]};
      },
      [&](const Values& sum) { y.store(sum[0] / pairs.divisor * grad); });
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
