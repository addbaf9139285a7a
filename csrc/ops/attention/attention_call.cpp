#include "ops/attention/attention_call.h"

namespace torch_vk::attention {
namespace {

c10::SymInt heads_of(const at::Tensor& tensor) { return tensor.dim() > 2 ? tensor.sym_size(-3) : 1; }

c10::SymDimVector with_last(c10::SymIntArrayRef sizes, c10::SymIntArrayRef last) {
  c10::SymDimVector changed(sizes.begin(), sizes.end());
  const auto count = static_cast<int64_t>(std::min(sizes.size(), last.size()));
  std::copy(last.end() - count, last.end(), changed.end() - count);
  return changed;
}

// A size that depends on data counts as unlike any other, and as not empty.
bool are_equal(const c10::SymInt& a, const c10::SymInt& b) { return TORCH_GUARD_OR_FALSE(a.sym_eq(b)); }

bool broadcasts(c10::SymIntArrayRef sizes, c10::SymIntArrayRef to) {
  return sizes.size() <= to.size() && std::equal(sizes.rbegin(), sizes.rend(), to.rbegin(),
                                                 [](const c10::SymInt& size, const c10::SymInt& wanted) {
                                                   return are_equal(size, wanted) || are_equal(size, 1);
                                                 });
}

}  // namespace

bool Call::fuses() const {
  const at::Context& context = at::globalContext();
  if (!context.userEnabledFlashSDP() && !context.userEnabledMemEfficientSDP() &&
      !context.userEnabledOverrideableSDP())
    return false;
  for (const at::Tensor& tensor : {query, key, value}) {
    if (tensor.is_nested() || tensor.dim() < (grouped ? 3 : 2) || are_equal(tensor.sym_numel(), 0) ||
        tensor.dtype() != query.dtype() || tensor.device() != query.device()) {
      return false;
    }
  }
  const c10::SymInt heads = heads_of(key);
  const c10::SymInt keys = key.sym_size(-2);
  const auto fits = [&](const at::Tensor& tensor, const c10::SymInt& width) {
    return are_equal(heads_of(tensor), heads) && are_equal(tensor.sym_size(-2), keys) &&
           are_equal(tensor.sym_size(-1), width) &&
           broadcasts(tensor.sym_sizes(), with_last(query.sym_sizes(), {heads, keys, width}));
  };
  if (mask) {
    const bool dtype_fits =
        mask->dtype() == c10::kBool || mask->dtype() == c10::kFloat || mask->dtype() == query.dtype();
    if (!dtype_fits || mask->device() != query.device() || causal ||
        !broadcasts(mask->sym_sizes(), with_last(query.sym_sizes(), keys))) {
      return false;
    }
  }
  return query.is_floating_point() && dropout >= 0 && dropout <= 1 && fits(key, query.sym_size(-1)) &&
         fits(value, value.sym_size(-1)) &&
         (grouped ? are_equal(heads_of(query) % heads, 0)
                  : are_equal(heads, heads_of(query)) || are_equal(heads, 1));
}

at::Tensor Call::in_four_dims(Attend attend) const {
  // Gives a tensor the query's leading dims, merged into one.
  const auto shaped = [&](at::Tensor tensor) {
    while (tensor.dim() < 4) tensor = tensor.unsqueeze(0);
    if (query.dim() < 4) return tensor;
    const c10::SymDimVector sizes = with_last(query.sym_sizes(), tensor.sym_sizes().slice(tensor.dim() - 3));
    return (std::ranges::equal(tensor.sym_sizes(), sizes, are_equal) ? tensor : tensor.expand_symint(sizes))
        .flatten(0, -4);
  };
  const at::Tensor out = attend(
      {shaped(query), shaped(key), shaped(value), mask ? shaped(*mask) : mask, dropout, causal, grouped});
  return query.dim() == 4 ? out
                          : out.contiguous().view_symint(with_last(query.sym_sizes(), value.sym_size(-1)));
}

at::Tensor new_result(const at::Tensor& query, const at::Tensor& value, double dropout) {
  // The CPU's fused kernel, which takes these cases, keeps the query's layout.
  if (are_equal(value.sym_size(3), query.sym_size(3)) && are_equal(query.sym_stride(3), 1) && dropout == 0)
    return at::empty_like(query);
  return query.new_empty_symint(with_last(query.sym_sizes(), value.sym_size(3)));
}

}  // namespace torch_vk::attention
