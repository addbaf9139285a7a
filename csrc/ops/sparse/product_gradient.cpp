// PyTorch cuts the gradient of a COO factor from a dense matrix. Here it is sampled, to any order.
#include <ATen/TensorSubclassLikeUtils.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/library.h>

#include "ops/sparse/products.h"

namespace torch_vk::sparse {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

// A matrix of `height` rows, given by its entries, times a dense one.
struct EntriesTimesDense : torch::autograd::Function<EntriesTimesDense> {
  static Tensor forward(AutogradContext* context, const Tensor& indices, const Tensor& values,
                        const Tensor& dense, int64_t height, bool coalesced) {
    context->save_for_backward({indices, values, dense});
    context->set_materialize_grads(false);
    const Tensor matrix = from_entries(indices, values.resolve_conj(), {height, dense.size(0)}, coalesced);
    if (!at::isTensorSubclassLike(dense)) return sparse_times_dense(matrix, dense);
    // vmap has batched a gradient. Its rule for mm would expand the matrix.
    return at::_sparse_addmm(at::zeros({}, dense.options()), matrix, dense, 0);
  }

  static variable_list backward(AutogradContext* context, const variable_list& grads);
};

// For each entry, its row of `left` times the row of `right` that its column names.
struct SampledProducts : torch::autograd::Function<SampledProducts> {
  static Tensor forward(AutogradContext* context, const Tensor& indices, const Tensor& left,
                        const Tensor& right) {
    context->save_for_backward({indices, left, right});
    context->set_materialize_grads(false);
    return sampled_products(indices, left, right.t()).clone();
  }

  static variable_list backward(AutogradContext* context, const variable_list& grads) {
    const variable_list saved = context->get_saved_variables();
    const auto gradient = [&](size_t place, const Tensor& indices) {
      if (!grads[0].defined() || !context->needs_input_grad(place)) return Tensor();
      return EntriesTimesDense::apply(indices, grads[0], saved[3 - place].conj(), saved[place].size(0),
                                      false);
    };
    return {{}, gradient(1, saved[0]), gradient(2, saved[0].flip(0))};
  }
};

variable_list EntriesTimesDense::backward(AutogradContext* context, const variable_list& grads) {
  const variable_list saved = context->get_saved_variables();
  const auto [indices, values, dense] = std::tie(saved[0], saved[1], saved[2]);
  variable_list results(5);
  if (!grads[0].defined()) return results;
  if (context->needs_input_grad(1)) results[1] = SampledProducts::apply(indices, grads[0], dense.conj());
  if (context->needs_input_grad(2))
    results[2] = apply(indices.flip(0), values.conj(), grads[0], dense.size(0), false);
  return results;
}

Tensor addmm_with_sampled_gradient(c10::DispatchKeySet keys, const Tensor& self, const Tensor& left,
                                   const Tensor& right, const c10::Scalar& beta, const c10::Scalar& alpha) {
  if (!at::GradMode::is_enabled() || !left.requires_grad() || !left.is_sparse() || left.dense_dim() != 0 ||
      self.layout() != c10::kStrided || right.layout() != c10::kStrided || at::isTensorSubclassLike(right)) {
    const auto usual_autograd =
        keys.remove(c10::DispatchKey::AutogradPrivateUse1).add(c10::DispatchKey::AutogradOther);
    return at::_ops::_sparse_addmm::redispatch(usual_autograd, self, left, right, beta, alpha);
  }
  check_factors(left, right, 2);
  const Tensor entries = left.coalesce();
  const Tensor product =
      EntriesTimesDense::apply(entries.indices(), entries.values(), right, left.size(0), true);
  const Tensor term = self.expand(product.sizes());
  // As for dense tensors, a beta of 0 hides even NaN. `self` still gets its gradient of zeros.
  const bool hides = beta.toComplexDouble() == 0.0;
  if (hides && !self.requires_grad()) return alpha.toComplexDouble() == 1.0 ? product : product * alpha;
  return (hides ? term.masked_fill(at::ones({}, term.options().dtype(c10::kBool)), 0) : term * beta)
      .add(product, alpha);
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, AutogradPrivateUse1, m) { m.impl("_sparse_addmm", addmm_with_sampled_gradient); }

}  // namespace torch_vk::sparse
