// Softmax and its relatives, each in one launch unless a row is very long.
#include "ops/nn/softmax.h"

#include "backend/operators/registration.h"
#include "engines/elementwise/row_passes.h"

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

// The current element on the way forward. `mask` may be absent. It is true for the elements that take no
// part.
class Scores {
 public:
  Scores(Iteration& iteration, Kind kind, const at::Tensor& self, ScalarType dtype, const at::Tensor& mask)
      : kind_(iteration.specialize(kind)),
        given_(iteration.input(self, dtype)),
        hidden_(iteration.input(mask)) {}

  Value x() const { return unless(hidden_, given_, -kInfinity); }
  Value weight(Value peak) const { return exp(x() - peak); }
  Value scale(Value total) const { return kind_ == kLog ? log(total) : 1 / total; }
  Value result(Value peak, Value scale) const {
    if (kind_ == kLog) return x() - peak - scale;
    return unless(kind_ == kSafe ? peak == -kInfinity : Value(), weight(peak) * scale, 0);
  }

 private:
  Kind kind_;
  Value given_, hidden_;
};

// The current element on the way back.
class Shares {
 public:
  Shares(Iteration& iteration, Kind kind, const at::Tensor& grad_output, const at::Tensor& output,
         const at::Tensor& mask)
      : kind_(iteration.specialize(kind)),
        y_(iteration.input(output)),
        grad_(iteration.input(grad_output)),
        hidden_(iteration.input(mask)) {}

  Value term() const { return kind_ == kLog ? grad_ : unless(hidden_, grad_ * y_, 0); }
  Value result(Value total) const {
    return kind_ == kLog ? grad_ - exp(y_) * total : unless(hidden_, y_ * (grad_ - total), 0);
  }

 private:
  Kind kind_;
  Value y_, grad_, hidden_;
};

void forward(Kind kind, const at::Tensor& self, ScalarType dtype, const at::Tensor& mask, int64_t dim,
             const at::Tensor& out) {
  RowPasses passes(kind == kLog ? "log_softmax" : "softmax", self, dim_set(dim, self.dim()));
  check_dtype(passes.name(), dtype, kFloats);
  const auto find_peak = [&](RowIteration& /*rows*/, const Scores& scores) {
    return RowPass{Fold(dtype, maximum), 1, [=](const Values& /*none*/) { return Values{scores.x()}; },
                   [](const Values& peak, const Values& /*none*/, OncePerRow /*once*/) { return peak; }};
  };
  const auto find_scale = [&](RowIteration& /*rows*/, const Scores& scores) {
    return RowPass{Fold::sum(dtype), 2, [=](const Values& peak) { return Values{scores.weight(peak[0])}; },
                   [=](const Values& total, const Values& peak, OncePerRow /*once*/) {
                     return Values{peak[0], scores.scale(total[0])};
                   }};
  };
  passes.run([&](Iteration& it, const at::Tensor& input) { return Scores(it, kind, input, dtype, mask); },
             std::tuple(find_peak, find_scale),
             [](Iteration& /*it*/, const Scores& scores) {
               return [=](const Values& row) { return scores.result(row[0], row[1]); };
             },
             out);
}

void backward(Kind kind, const at::Tensor& grad_output, const at::Tensor& output, const at::Tensor& mask,
              int64_t dim, const at::Tensor& grad_input) {
  RowPasses passes(kind == kLog ? "log_softmax_backward" : "softmax_backward", output,
                   dim_set(dim, output.dim()));
  check_dtype(passes.name(), output.scalar_type(), kFloats);
  const auto find_total = [&](RowIteration& /*rows*/, const Shares& shares) {
    return RowPass{Fold::sum(output.scalar_type()), 1,
                   [=](const Values& /*none*/) { return Values{shares.term()}; },
                   [](const Values& total, const Values& /*none*/, OncePerRow /*once*/) { return total; }};
  };
  passes.run([&](Iteration& it, const at::Tensor& y) { return Shares(it, kind, grad_output, y, mask); },
             std::tuple(find_total),
             [](Iteration& /*it*/, const Shares& shares) {
               return [=](const Values& total) { return shares.result(total[0]); };
             },
             grad_input);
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
