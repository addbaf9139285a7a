// Softmax and its relatives, each in one launch unless a row is very long.
#include "ops/nn/softmax.h"

#include "backend/registration.h"
#include "engines/reduce.h"

at::Tensor torch_vk::mask_for_scores(const at::Tensor& mask, std::optional<int64_t> type,
                                     c10::IntArrayRef scores) {
  TORCH_CHECK(mask.scalar_type() == c10::kBool, "masked_softmax: Mask should be a boolean tensor");
  if (mask.dim() != 2 || scores.size() != 4) type = 2;
  TORCH_CHECK(
      type >= 0 && type <= 2,
      "masked_softmax: Mask Type should be 0 (src_mask), 1 (src_key_padding_mask), or 2 (default_mask)");
  TORCH_CHECK(
      type == 2 ? mask.sizes() == scores : mask.sizes().equals({scores[type == 0 ? 2 : 0], scores[3]}),
      "masked_softmax: a mask of type ", *type, " and shape ", mask.sizes(),
      " does not fit an input of shape ", scores);
  return type == 1 ? mask.unsqueeze(1).unsqueeze(1) : mask;
}

namespace torch_vk::softmax_ops {
namespace {

namespace meta = at::meta;

// kSafe gives zeros for a row of nothing but -inf.
enum Kind : uint8_t { kPlain, kLog, kSafe };

Value unless(Value hidden, Value x, Value otherwise) {
  return hidden.defined() ? select(hidden, otherwise, x) : x;
}

at::Tensor unless(const at::Tensor& hidden, const at::Tensor& x, double otherwise) {
  return hidden.defined() ? x.masked_fill(hidden, otherwise) : x;
}

// One workgroup would then run into the watchdog, or into an old driver's limit on loops.
bool needs_stages(const Rows& rows) {
  return rows.length() > (rows.capabilities().cuts_long_loops ? 1 << 14 : 1 << 20);
}

at::Tensor forward_in_stages(Kind kind, const at::Tensor& x, int64_t dim) {
  const at::Tensor peak = x.amax(dim, true);
  at::Tensor shifted = x - peak;
  if (kind == kLog) return shifted.sub_(shifted.exp().sum(dim, true).log_());
  shifted.exp_();
  return unless(kind == kSafe ? peak == -kInfinity : at::Tensor(), shifted.div_(shifted.sum(dim, true)), 0);
}

at::Tensor backward_in_stages(Kind kind, const at::Tensor& grad, const at::Tensor& y, const at::Tensor& mask,
                              int64_t dim) {
  if (kind == kLog) return grad - y.exp().mul_(grad.sum(dim, true));
  return unless(mask, y * (grad - unless(mask, grad * y, 0).sum(dim, true)), 0);
}

// `mask` may be absent. It is true for the elements that take no part.
void forward(Kind kind, const at::Tensor& self, ScalarType dtype, const at::Tensor& mask, int64_t dim,
             const at::Tensor& out) {
  Rows rows(kind == kLog ? "log_softmax" : "softmax", self, dim_set(dim, self.dim()));
  check_dtype(rows.name(), dtype, kFloats);
  if (needs_stages(rows)) {
    out.copy_(forward_in_stages(kind, unless(mask, self.to(dtype).to(compute_type(dtype)), -kInfinity), dim));
    return;
  }
  rows.specialize(kind);
  const Value given = rows.input(self, dtype);
  const Value hidden = rows.input(mask);
  const Output y = rows.output(out);
  rows.run([&] {
    const auto x = [&] { return unless(hidden, given, -kInfinity); };
    const Value peak = rows.fold({given.type(), maximum}, [&] { return Values{x()}; })[0];
    const Value total = rows.sum(given.type(), [&] { return exp(x() - peak); });
    const Value scale = kind == kLog ? log(total) : 1 / total;
    const Value blank = kind == kSafe ? peak == -kInfinity : Value();
    rows.each(
        [&] { y.store(kind == kLog ? x() - peak - scale : unless(blank, exp(x() - peak) * scale, 0)); });
  });
}

void backward(Kind kind, const at::Tensor& grad_output, const at::Tensor& output, const at::Tensor& mask,
              int64_t dim, const at::Tensor& grad_input) {
  Rows rows(kind == kLog ? "log_softmax_backward" : "softmax_backward", output, dim_set(dim, output.dim()));
  check_dtype(rows.name(), output.scalar_type(), kFloats);
  if (needs_stages(rows)) {
    const ScalarType precise = compute_type(output.scalar_type());
    grad_input.copy_(backward_in_stages(kind, grad_output.to(precise), output.to(precise), mask, dim));
    return;
  }
  const Value y = rows.input(output);
  const Value grad = rows.input(grad_output);
  const Value hidden = rows.input(mask);
  const Output result = rows.output(grad_input);
  rows.run([&] {
    const Value total = rows.sum(y.type(), [&] { return kind == kLog ? grad : unless(hidden, grad * y, 0); });
    rows.each(
        [&] { result.store(kind == kLog ? grad - exp(y) * total : unless(hidden, y * (grad - total), 0)); });
  });
}

template <Kind kKind>
void softmax(const at::Tensor& self, int64_t dim, bool /*half_to_float*/, const at::Tensor& out) {
  forward(kKind, self, self.scalar_type(), {}, dim, out);
}

template <Kind kKind>
void softmax_backward(const at::Tensor& grad_output, const at::Tensor& output, int64_t dim,
                      ScalarType /*input_dtype*/, const at::Tensor& grad_input) {
  backward(kKind, grad_output, output, {}, dim, grad_input);
}

at::Tensor safe_softmax(const at::Tensor& self, int64_t dim, std::optional<ScalarType> dtype) {
  at::Tensor out = self.new_empty(self.sizes(), dtype.value_or(self.scalar_type()));
  forward(kSafe, self, out.scalar_type(), {}, dim, out);
  return out;
}

at::Tensor masked_softmax(const at::Tensor& self, const at::Tensor& mask, std::optional<int64_t> dim,
                          std::optional<int64_t> mask_type) {
  at::Tensor out = self.new_empty(self.sizes());
  forward(kPlain, self, self.scalar_type(), mask_for_scores(mask, mask_type, self.sizes()), dim.value_or(-1),
          out);
  return out;
}

at::Tensor masked_softmax_backward(const at::Tensor& grad_output, const at::Tensor& output,
                                   const at::Tensor& mask, std::optional<int64_t> dim) {
  at::Tensor grad_input = output.new_empty(output.sizes());
  backward(kPlain, grad_output, output, mask_for_scores(mask, 2, output.sizes()), dim.value_or(-1),
           grad_input);
  return grad_input;
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  structured<meta::structured__softmax>(m, "_softmax", softmax<kPlain>);
  structured<meta::structured__log_softmax>(m, "_log_softmax", softmax<kLog>);
  structured<meta::structured__softmax_backward_data>(m, "_softmax_backward_data", softmax_backward<kPlain>);
  structured<meta::structured__log_softmax_backward_data>(m, "_log_softmax_backward_data",
                                                          softmax_backward<kLog>);
  m.impl("_safe_softmax", safe_softmax);
  m.impl("_masked_softmax", masked_softmax);
  m.impl("_masked_softmax_backward", masked_softmax_backward);
}

}  // namespace torch_vk::softmax_ops
