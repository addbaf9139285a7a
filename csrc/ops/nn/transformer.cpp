// The inference paths of nn.MultiheadAttention and nn.TransformerEncoder.
#include "backend/operators/registration.h"
#include "expr/functions.h"
#include "ops/attention/attention.h"
#include "ops/nn/softmax.h"

namespace torch_vk::transformer_ops {
namespace {

using at::Tensor;

// From [sample, position, 3 * embedding] to query, key and value of [sample, head, position, feature].
Tensor split_heads(const Tensor& packed, int64_t heads) {
  return packed.unflatten(2, {3, heads, -1}).permute({2, 0, 3, 1, 4});
}

std::tuple<Tensor, Tensor, Tensor> transform_bias_rescale(const Tensor& packed, const Tensor& bias,
                                                          int64_t heads) {
  const Tensor split = split_heads(packed + bias, heads).contiguous();
  return {split[0].mul_(1 / std::sqrt(static_cast<double>(split.size(4)))), split[1], split[2]};
}

std::tuple<Tensor, Tensor> multi_head_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                                int64_t embedding, int64_t heads, const Tensor& weight,
                                                const Tensor& bias, const Tensor& out_weight,
                                                const Tensor& out_bias, const std::optional<Tensor>& mask,
                                                bool need_weights, bool average_weights,
                                                std::optional<int64_t> mask_type) {
  const bool fuses = !need_weights && query.is_same(key) && query.is_same(value) && query.dim() == 3 &&
                     query.numel() > 0 && query.size(2) == embedding &&
                     weight.sizes().equals({3 * embedding, embedding});
  // Despite its name, this only calls other operators.
  if (!fuses) {
    return at::native::native_multi_head_attention_cpu(query, key, value, embedding, heads, weight, bias,
                                                       out_weight, out_bias, mask, need_weights,
                                                       average_weights, mask_type);
  }
  const Tensor split = split_heads(at::linear(query, weight, bias), heads);
  attention::Problem problem{split[0], split[1], split[2], {}};
  problem.blank = kNaN;
  if (mask) problem.mask = mask_for_scores(mask->logical_not(), mask_type, problem.per_query(query.size(1)));
  return {at::linear(attention::forward(problem).first.transpose(1, 2).flatten(2), out_weight, out_bias), {}};
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  shared_kernels(m, {"_transformer_encoder_layer_fwd"});
  m.impl("_transform_bias_rescale_qkv", transform_bias_rescale);
  m.impl("_native_multi_head_attention", multi_head_attention);
  // Keeps a scripted nn.TransformerEncoder from packing a padded batch into a strided nested tensor.
  m.impl("_nested_tensor_from_mask_left_aligned",
         [](const Tensor& /*padded*/, const Tensor& /*mask*/) { return false; });
}

}  // namespace torch_vk::transformer_ops
