// The operators behind scaled_dot_product_attention, and their gradients.
#include <ATen/SDPBackend.h>
#include <ATen/TensorSubclassLikeUtils.h>

#include "backend/operators/registration.h"
#include "expr/functions.h"
#include "ops/attention/attention.h"
#include "ops/attention/attention_call.h"

namespace torch_vk::sdpa_ops {
namespace {

using at::Tensor;
using attention::Problem;
using Optional = std::optional<Tensor>;
using Gradients = std::tuple<Tensor, Tensor, Tensor, Tensor>;

// Tracing, function transforms and forward-mode gradients need the operators of the math path.
bool is_plain(const Tensor& tensor) {
  return (tensor.key_set() & at::kTensorSubclassLike).empty() && !tensor.is_nested() &&
         !tensor._fw_grad(0).defined();
}

bool fuses_as_it_is(const attention::Call& call) {
  return is_plain(call.query) && is_plain(call.key) && is_plain(call.value) &&
         (!call.mask || is_plain(*call.mask)) && call.fuses();
}

// Replaces PyTorch's own choice, which would first copy a bool mask into floats, in three launches.
Tensor attend(const Tensor& query, const Tensor& key, const Tensor& value, const Optional& mask,
              double dropout, bool causal, std::optional<double> scale, bool grouped) {
  const attention::Call call{query, key, value, mask, dropout, causal, grouped};
  if (!fuses_as_it_is(call))
    return at::native::scaled_dot_product_attention(query, key, value, mask, dropout, causal, scale, grouped);
  return call.in_four_dims([&](const attention::Call& it) {
    return std::get<0>(at::_scaled_dot_product_fused_attention_overrideable(
        it.query, it.key, it.value, it.mask, dropout, causal, false, scale));
  });
}

int64_t choose_backend(const Tensor& query, const Tensor& key, const Tensor& value, const Optional& mask,
                       double dropout, bool causal, std::optional<double> /*scale*/, bool grouped) {
  const bool fused = fuses_as_it_is({query, key, value, mask, dropout, causal, grouped});
  return static_cast<int64_t>(fused ? at::SDPBackend::overrideable : at::SDPBackend::math);
}

std::tuple<Tensor, Tensor, Tensor, Tensor, c10::SymInt, c10::SymInt, Tensor, Tensor, Tensor> fused(
    const Tensor& query, const Tensor& key, const Tensor& value, const Optional& mask, double dropout,
    bool causal, bool /*return_debug_mask*/, std::optional<double> scale) {
  const RandomStream stream = dropout > 0 ? next_stream(std::nullopt, query.device()) : RandomStream{};
  const auto [out, logsumexp] =
      attention::forward({query, key, value, mask.value_or(Tensor()), causal, scale, dropout, stream});
  const auto on_host = [](uint64_t bits) {
    return at::scalar_tensor(static_cast<int64_t>(bits), c10::kLong);
  };
  return {out, logsumexp, {}, {}, query.size(2), key.size(2), on_host(stream.seed), on_host(stream.offset),
          {}};
}

// Through whole matrices, for gradients of gradients.
Gradients backward_by_parts(const Problem& problem, const Tensor& grad_output, bool mask_wanted) {
  problem.check();
  const ScalarType dtype = problem.query.scalar_type();
  const ScalarType precise = compute_type(dtype);
  const auto spread = [&](const Tensor& shared) {
    return shared.to(precise).unsqueeze(2).expand({-1, -1, problem.group(), -1, -1}).flatten(1, 2);
  };
  const auto gathered = [&](const Tensor& each) {
    return each.unflatten(1, {-1, problem.group()}).sum(2).to(dtype);
  };
  const Tensor query = problem.query.to(precise) * problem.scale();
  const Tensor key = spread(problem.key);
  const Tensor grad = grad_output.to(precise);
  const Tensor& mask = problem.mask;

  Tensor scores = query.matmul(key.mT());
  if (mask.defined())
    scores = mask.is_floating_point() ? scores + mask : scores.masked_fill(mask.logical_not(), -kInfinity);
  if (problem.causal)
    scores = scores.masked_fill(scores.new_ones(scores.sizes().slice(2), c10::kBool).triu(1), -kInfinity);
  const Tensor weights = at::_safe_softmax(scores, -1);
  const Tensor kept = problem.dropout > 0 ? weights * attention::dropout_factors(problem) : weights;
  const Tensor shares = kept * grad.matmul(spread(problem.value).mT());
  const Tensor grad_scores = shares - weights * shares.sum(-1, true);
  return {(grad_scores.matmul(key) * problem.scale()).to(dtype), gathered(grad_scores.mT().matmul(query)),
          gathered(kept.mT().matmul(grad)),
          mask_wanted ? grad_scores.sum_to_size(mask.sizes()).to(mask.dtype()) : Tensor()};
}

Gradients fused_backward(const Tensor& grad, const Tensor& query, const Tensor& key, const Tensor& value,
                         const Tensor& mask, std::array<bool, 4> wanted, const Tensor& out,
                         const Tensor& logsumexp, const Tensor& /*cum_seq_q*/, const Tensor& /*cum_seq_k*/,
                         int64_t /*max_q*/, int64_t /*max_k*/, double dropout, bool causal,
                         const Tensor& seed, const Tensor& offset, std::optional<double> scale) {
  if (!grad.defined()) return {};
  const auto bits_of = [](const Tensor& number) { return static_cast<uint64_t>(number.item<int64_t>()); };
  const Problem problem{query, key, value, mask, causal, scale, dropout, {bits_of(seed), bits_of(offset)}};
  const bool mask_wanted = wanted[3] && mask.defined();
  if (at::GradMode::is_enabled() || !is_plain(grad)) return backward_by_parts(problem, grad, mask_wanted);
  const auto grads =
      attention::backward(problem, {grad, out, logsumexp}, {wanted[0], wanted[1], wanted[2], mask_wanted});
  return {grads[0], grads[1], grads[2], grads[3]};
}

// Graphs that were traced on the CPU name these two.
std::tuple<Tensor, Tensor> flash(const Tensor& query, const Tensor& key, const Tensor& value, double dropout,
                                 bool causal, const Optional& mask, std::optional<double> scale) {
  TORCH_CHECK(dropout == 0, "scaled_dot_product_flash_attention_for_cpu: dropout is not supported");
  return attention::forward({query, key, value, mask.value_or(Tensor()), causal, scale});
}

std::tuple<Tensor, Tensor, Tensor> flash_backward(const Tensor& grad, const Tensor& query, const Tensor& key,
                                                  const Tensor& value, const Tensor& out,
                                                  const Tensor& logsumexp, double /*dropout*/, bool causal,
                                                  const Optional& mask, std::optional<double> scale) {
  if (!grad.defined()) return {};
  const Problem problem{query, key, value, mask.value_or(Tensor()), causal, scale};
  const auto grads = attention::backward(problem, {grad, out, logsumexp}, {true, true, true, false});
  return {grads[0], grads[1], grads[2]};
}

// Autograd records what these two call.
void register_composites(torch::Library& m) {
  m.impl("scaled_dot_product_attention", attend);
  m.impl("_scaled_dot_product_fused_attention_overrideable_backward", fused_backward);
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, AutogradPrivateUse1, m) { register_composites(m); }

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  register_composites(m);
  m.impl("_scaled_dot_product_fused_attention_overrideable", fused);
  m.impl("_scaled_dot_product_flash_attention_for_cpu", flash);
  m.impl("_scaled_dot_product_flash_attention_for_cpu_backward", flash_backward);
  m.impl("_fused_sdp_choice", choose_backend);
}

}  // namespace torch_vk::sdpa_ops
