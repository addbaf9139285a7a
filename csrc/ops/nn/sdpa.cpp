// scaled_dot_product_attention: which calls the fused kernels take, and their gradients.
#include <ATen/SDPBackend.h>
#include <ATen/TensorSubclassLikeUtils.h>

#include "backend/operators/registration.h"
#include "expr/functions.h"
#include "ops/nn/attention.h"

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

int64_t heads_of(const Tensor& tensor) { return tensor.dim() > 2 ? tensor.size(-3) : 1; }

c10::DimVector with_last(c10::IntArrayRef sizes, c10::IntArrayRef last) {
  c10::DimVector changed(sizes);
  const auto count = static_cast<int64_t>(std::min(sizes.size(), last.size()));
  std::copy(last.end() - count, last.end(), changed.end() - count);
  return changed;
}

// All else takes PyTorch's math path, which also raises the errors.
bool fuses(const Tensor& query, const Tensor& key, const Tensor& value, const Optional& mask, double dropout,
           bool causal, bool grouped) {
  const at::Context& context = at::globalContext();
  if (!context.userEnabledFlashSDP() && !context.userEnabledMemEfficientSDP() &&
      !context.userEnabledOverrideableSDP())
    return false;
  for (const Tensor& tensor : {query, key, value}) {
    if (!is_plain(tensor) || tensor.dim() < (grouped ? 3 : 2) || tensor.numel() == 0 ||
        tensor.dtype() != query.dtype() || tensor.device() != query.device()) {
      return false;
    }
  }
  const int64_t heads = heads_of(key);
  const int64_t keys = key.size(-2);
  const auto fits = [&](const Tensor& tensor, int64_t width) {
    return heads_of(tensor) == heads && tensor.size(-2) == keys && tensor.size(-1) == width &&
           at::is_expandable_to(tensor.sizes(), with_last(query.sizes(), {heads, keys, width}));
  };
  if (mask) {
    const bool dtype_fits =
        mask->dtype() == c10::kBool || mask->dtype() == c10::kFloat || mask->dtype() == query.dtype();
    if (!is_plain(*mask) || !dtype_fits || mask->device() != query.device() || causal ||
        !at::is_expandable_to(mask->sizes(), with_last(query.sizes(), keys))) {
      return false;
    }
  }
  return query.is_floating_point() && dropout >= 0 && dropout <= 1 && fits(key, query.size(-1)) &&
         fits(value, value.size(-1)) &&
         (grouped ? heads_of(query) % heads == 0 : heads == 1 || heads == heads_of(query));
}

// Gives a tensor the query's leading dims, merged into one.
Tensor in_four_dims(Tensor tensor, const Tensor& query) {
  while (tensor.dim() < 4) tensor = tensor.unsqueeze(0);
  if (query.dim() < 4) return tensor;
  const c10::DimVector sizes = with_last(query.sizes(), tensor.sizes().slice(tensor.dim() - 3));
  return (tensor.sizes().equals(sizes) ? tensor : tensor.expand(sizes)).flatten(0, -4);
}

// Replaces PyTorch's own choice, which would first copy a bool mask into floats, in three launches.
Tensor attend(const Tensor& query, const Tensor& key, const Tensor& value, const Optional& mask,
              double dropout, bool causal, std::optional<double> scale, bool grouped) {
  if (!fuses(query, key, value, mask, dropout, causal, grouped))
    return at::native::scaled_dot_product_attention(query, key, value, mask, dropout, causal, scale, grouped);
  const Tensor out = std::get<0>(at::_scaled_dot_product_fused_attention_overrideable(
      in_four_dims(query, query), in_four_dims(key, query), in_four_dims(value, query),
      mask ? in_four_dims(*mask, query) : mask, dropout, causal, false, scale));
  return query.dim() == 4 ? out : out.contiguous().view(with_last(query.sizes(), value.size(-1)));
}

int64_t choose_backend(const Tensor& query, const Tensor& key, const Tensor& value, const Optional& mask,
                       double dropout, bool causal, std::optional<double> /*scale*/, bool grouped) {
  const bool fused = fuses(query, key, value, mask, dropout, causal, grouped);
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
