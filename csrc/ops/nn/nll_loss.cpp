// The negative log-likelihood of class targets.
#include <ATen/core/Reduction.h>

#include "backend/operators/registration.h"
#include "engines/elementwise/map.h"
#include "engines/rowwise/reduce.h"

namespace torch_vk::nll_loss_ops {
namespace {

// The classes lie along dim 1 of `scores`. `target` has the same shape, but with size 1 there.
struct Classification {
  at::Tensor scores;
  at::Tensor target;
  at::Tensor weight;  // a vector, or absent
  int64_t reduction;
  int64_t ignore_index;
};

// Views a tensor that has one element for each target, or just one, so that it broadcasts over the classes.
at::Tensor per_target(const at::Tensor& tensor) { return at::atleast_1d(tensor).unsqueeze(1); }

Classification classification(const at::Tensor& self, const at::Tensor& target, const at::Tensor& weight,
                              int64_t reduction, int64_t ignore_index) {
  check_dtype("nll_loss", self.scalar_type(), kFloats);
  const at::Tensor scores = at::atleast_2d(self);
  TORCH_CHECK(!weight.defined() || weight.numel() == scores.size(1),
              "nll_loss: weight tensor should be defined either for all or no classes");
  TORCH_CHECK(!weight.defined() || weight.dtype() == self.dtype(), "nll_loss: expected scalar type ",
              self.scalar_type(), " but found ", weight.scalar_type());
  TORCH_CHECK(target.scalar_type() == c10::kLong || target.scalar_type() == c10::kByte,
              "nll_loss: expected scalar type Long but found ", target.scalar_type());
  return {scores, per_target(target), weight.defined() ? weight.reshape(-1) : weight, reduction,
          ignore_index};
}

// The current target within a kernel.
class Target {
 public:
  Target(Iteration& iteration, const Classification& given)
      : label_(iteration.input(given.target, c10::kLong)),
        ignored_(iteration.scalar(given.ignore_index, c10::kLong)),
        classes_(iteration.index(given.scores.size(1))),
        weights_(iteration.reads(given.weight)) {}

  // Gives `body` the class and its weight, unless the target is to be ignored.
  void visit(c10::function_ref<void(Value label, Value weight)> body) const {
    when(label_ != ignored_, [&] {
      const Value label = check_index(label_, classes_).index;
      body(label, weights_.defined() ? weights_.load(label) : 1);
    });
  }

  // The loss and its weight.
  Values loss(const Array& scores) const {
    const Value zero = cast(0, compute_type(scores.pointer().dtype()));
    Variables result({zero, zero});
    visit([&](Value label, Value weight) { result = {-scores.load(label) * weight, weight}; });
    return result;
  }

 private:
  Value label_, ignored_, classes_;
  Array weights_;
};

void forward(const Classification& given, const at::Tensor& out, const at::Tensor& total_weight) {
  if (out.dim() > 0) {
    Map map("nll_loss", given.target);
    const Target target(map, given);
    const Array scores = map.reads(given.scores, 1);
    const Output y = map.output(per_target(out));
    map.run([&] { y.store(target.loss(scores)[0]); });
    total_weight.zero_();
    return;
  }
  Reduce reduce("nll_loss", given.target, DimSet().set());
  const Target target(reduce, given);
  const Array scores = reduce.reads(given.scores, 1);
  const Output y = reduce.output(out);
  const Output total = reduce.output(total_weight);
  const bool averages = reduce.specialize(given.reduction == at::Reduction::Mean);
  reduce.run(
      Fold::sum({out.scalar_type(), out.scalar_type()}), [&] { return target.loss(scores); },
      [&](const Values& sums) {
        y.store(averages ? sums[0] / sums[1] : sums[0]);
        total.store(sums[1]);
      });
}

void backward(const Classification& given, const at::Tensor& grad_output, const at::Tensor& total_weight,
              const at::Tensor& grad_input) {
  Map map("nll_loss_backward", given.scores);
  const Target target(map, given);
  const Value own_class = map.coordinate(1);
  const Value grad = map.input(per_target(grad_output));
  const Value total =
      map.input(given.reduction == at::Reduction::Mean ? total_weight.squeeze() : at::Tensor());
  const Output y = map.output(grad_input);
  map.run([&] {
    Variable result(convert(0, grad.type()));
    target.visit([&](Value label, Value weight) {
      when(label == own_class, [&] { result = -(total.defined() ? grad / total : grad) * weight; });
    });
    y.store(result);
  });
}

Classification image_classification(const at::Tensor& self, const at::Tensor& target,
                                    const std::optional<at::Tensor>& weight, int64_t reduction,
                                    int64_t ignore_index) {
  TORCH_CHECK(self.dim() == 4 && target.dim() == 3 && target.size(0) == self.size(0) &&
                  target.sizes().slice(1) == self.sizes().slice(2),
              "nll_loss2d: size mismatch (got input: ", self.sizes(), " , target: ", target.sizes(), ")");
  return classification(self, target, weight.value_or(at::Tensor()), reduction, ignore_index);
}

std::tuple<at::Tensor, at::Tensor> nll_loss2d(const at::Tensor& self, const at::Tensor& target,
                                              const std::optional<at::Tensor>& weight, int64_t reduction,
                                              int64_t ignore_index) {
  const Classification given = image_classification(self, target, weight, reduction, ignore_index);
  const at::Tensor out =
      self.new_empty(reduction == at::Reduction::None ? target.sizes() : c10::IntArrayRef());
  const at::Tensor total_weight = self.new_empty({});
  forward(given, out, total_weight);
  return {out, total_weight};
}

at::Tensor nll_loss2d_backward(const at::Tensor& grad, const at::Tensor& self, const at::Tensor& target,
                               const std::optional<at::Tensor>& weight, int64_t reduction,
                               int64_t ignore_index, const at::Tensor& total_weight) {
  at::Tensor grad_input = at::empty_like(self);
  backward(image_classification(self, target, weight, reduction, ignore_index), grad, total_weight,
           grad_input);
  return grad_input;
}

void nll_loss(const at::Tensor& self, const at::Tensor& target, at::OptionalTensorRef weight,
              int64_t reduction, int64_t ignore_index, const at::Tensor& out,
              const at::Tensor& total_weight) {
  forward(classification(self, target, weight.getTensorRef(), reduction, ignore_index), out, total_weight);
}

void nll_loss_backward(const at::Tensor& grad, const at::Tensor& self, const at::Tensor& target,
                       at::OptionalTensorRef weight, int64_t reduction, int64_t ignore_index,
                       const at::Tensor& total_weight, const at::Tensor& grad_input) {
  backward(classification(self, target, weight.getTensorRef(), reduction, ignore_index), grad, total_weight,
           grad_input);
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  structured<at::meta::structured_nll_loss_forward, 2>(m, "nll_loss_forward", nll_loss);
  structured<at::meta::structured_nll_loss_backward>(m, "nll_loss_backward", nll_loss_backward);
  unstructured(m, "nll_loss2d_forward", nll_loss2d);
  unstructured(m, "nll_loss2d_backward", nll_loss2d_backward);
}

}  // namespace torch_vk::nll_loss_ops
