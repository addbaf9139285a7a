// Quantization-aware training: rounding to a grid and back, its gradients, and the observer that sets the
// grid.
#include <ATen/native/quantized/FakeQuantAffine.h>

#include "backend/operators/registration.h"
#include "engines/elementwise/map.h"

namespace torch_vk::fake_quantize_ops {
namespace {

namespace native = at::native;

// The range of the quantized integers.
struct Levels {
  Levels(Launch& launch, int64_t least, int64_t most)
      : least(launch.scalar(least, c10::kFloat)), most(launch.scalar(most, c10::kFloat)) {}

  Value contain(Value level) const { return level >= least && level <= most; }
  Value nearest(Value level) const { return select(level >= least, minimum(level, most), least); }

  Value least, most;
};

// The grid's numbers are (level - zero) * scale. The tensors broadcast to the input, or are numbers on the
// CPU.
struct Spacing {
  at::Tensor scale, zero;
  int64_t least, most;
  at::Tensor enabled = {};
};

enum class Scope : bool { kTensor, kChannel };

void fake_quantize(const at::Tensor& out, const at::Tensor& mask, const at::Tensor& input,
                   const Spacing& spacing, Scope scope) {
  check_dtype("fake_quantize", input.scalar_type(), kFloats);
  Map map("fake_quantize", out);
  const bool by_channel = map.specialize(scope) == Scope::kChannel;
  const bool fractional_zero = map.specialize(by_channel && spacing.zero.is_floating_point());
  const Value x = map.input(input);
  const Value scale = map.input(spacing.scale, c10::kFloat);
  const Value zero = map.input(spacing.zero, fractional_zero ? c10::kFloat : c10::kInt);
  const Value enabled = map.input(spacing.enabled, c10::kBool);
  const Levels levels(map, spacing.least, spacing.most);
  const Output y = map.output(out);
  const Output passes_gradient = map.output(mask);
  map.run([&] {
    const Value steps = x * (1 / scale);
    const Value level = fractional_zero ? round(zero + steps) : zero + round(steps);
    const Value from_zero = levels.nearest(level) - zero;
    // With one scale for the tensor, the CPU's grid is of float32 numbers even for doubles.
    const Value snapped = (by_channel ? from_zero : convert(from_zero, c10::kFloat)) * scale;
    y.store(enabled.defined() ? select(enabled, snapped, x) : snapped);
    passes_gradient.store(enabled.defined() ? !enabled || levels.contain(level) : levels.contain(level));
  });
}

// The iterator's outputs are the gradients of the input, the scale and the zero, for each element. Its first
// inputs are the input and the result's gradient.
void learn(at::TensorIterator& iter, const Spacing& spacing, float factor) {
  Map map("fake_quantize_backward", iter.output(0));
  const Value x = map.input(iter.input_base(0));
  const Value grad = map.input(iter.input_base(1));
  const Value scale = map.input(spacing.scale, c10::kFloat);
  const Value zero = map.input(spacing.zero, c10::kFloat);
  const Value weight = map.scalar(factor, c10::kFloat);
  const Levels levels(map, spacing.least, spacing.most);
  const Output of_input = map.output(iter.output(0));
  const Output of_scale = map.output(iter.output(1));
  const Output of_zero = map.output(iter.output(2));
  map.run([&] {
    const Value inverse = 1 / scale;
    const Value level = round(zero + x * inverse);
    const Value inside = levels.contain(level);
    const Value from_zero = levels.nearest(level) - zero;
    of_input.store(grad * select(inside, 1, 0));
    of_scale.store(grad * select(inside, (from_zero * scale - x) * inverse, from_zero) * weight);
    of_zero.store(select(inside, 0, -grad * scale * weight));
  });
}

// The scale and the zero of a grid that covers zero and the range. A symmetric one has its zero in the
// middle.
std::pair<Value, Value> cover(Value low, Value high, const Levels& levels, bool symmetric) {
  constexpr double kLeastScale = 6.1e-5;  // float16's least normal number
  constexpr double kScaleOfNothing = 0.1;
  const auto wide = [](Value number) { return convert(number, c10::kDouble); };
  const Value count = levels.most - levels.least;
  const Value centred = symmetric ? low < 0 && high > 0 : Value(false);
  const Value above = floor(count / 2);
  const Value step = maximum(-low / (above + 1), high / above);
  low = select(centred, -step * (above + 1), minimum(low, 0));
  high = select(centred, step * above, maximum(high, 0));

  Value scale = convert((wide(high) - low) / count, c10::kFloat);
  scale = select(isinf(1 / scale), kScaleOfNothing, scale);
  // Either end gives the zero. The one with the smaller terms rounds less.
  const Value low_steps = low / wide(scale);
  const Value high_steps = high / wide(scale);
  const Value from_an_end = select(abs(levels.least) - low_steps < abs(levels.most) + high_steps,
                                   levels.least - low_steps, levels.most - high_steps);
  const Value zero = select(centred, (levels.least + levels.most) / 2, from_an_end);
  return {maximum(scale, kLeastScale), round(levels.nearest(zero))};
}

// The switches are read on the device, so nothing waits.
std::tuple<at::Tensor, at::Tensor> observe_and_quantize(const at::Tensor& self, const at::Tensor& observes,
                                                        const at::Tensor& quantizes, at::Tensor& running_low,
                                                        at::Tensor& running_high, at::Tensor& scale,
                                                        at::Tensor& zero, double rate, int64_t least,
                                                        int64_t most, int64_t channel_dim, bool by_channel,
                                                        bool symmetric) {
  constexpr auto kName = "fused_moving_avg_obs_fake_quant";
  TORCH_CHECK(least < most, kName, ": quant_min must be less than quant_max");
  const int64_t channels = by_channel ? self.size(channel_dim) : 1;
  if (by_channel && running_low.numel() == 0) {
    running_low.resize_(channels).fill_(kInfinity);
    running_high.resize_(channels).fill_(-kInfinity);
    scale.resize_(channels);
    zero.resize_(channels);
  }
  for (const at::Tensor& state : {running_low, running_high, scale, zero}) {
    TORCH_CHECK(state.numel() == channels, kName, ": expected statistics of ", channels,
                " elements, but got ", state.sizes());
  }
  const at::Tensor enabled = quantizes.reshape({});
  const auto [lows, highs] =
      (by_channel ? self.movedim(channel_dim, 0) : self).reshape({channels, -1}).aminmax(1);

  Map map(kName, lows);
  const Value averages = map.input(observes.reshape({}), c10::kBool);
  const Value rescales = map.input(enabled, c10::kBool);
  const Value share = map.scalar(rate, c10::kFloat);
  const Levels levels(map, least, most);
  map.specialize(symmetric);
  const std::array seen{map.input(lows, c10::kFloat), map.input(highs, c10::kFloat)};
  std::vector<std::pair<Value, Output>> states;
  for (const at::Tensor& state : {running_low, running_high, scale, zero}) {
    const at::Tensor flat = state.view(channels);
    const Value old = map.input(flat);
    states.emplace_back(old, map.output(flat));
  }
  map.run([&] {
    const auto average = [&](size_t end) {
      const auto& [old, next] = states[end];
      const Value moved = select(isinf(old), seen.at(end), old + share * (seen.at(end) - old));
      const Value kept = select(averages, moved, old);
      next.store(kept);
      return convert(kept, c10::kFloat);
    };
    const Value low = average(0);
    const Value high = average(1);
    const auto [new_scale, new_zero] = cover(low, high, levels, symmetric);
    states[2].second.store(select(rescales, new_scale, states[2].first));
    states[3].second.store(select(rescales, new_zero, states[3].first));
  });

  c10::DimVector along_channels(self.dim(), 1);
  if (by_channel) along_channels[c10::maybe_wrap_dim(channel_dim, self.dim())] = channels;
  const at::Tensor out = at::empty_like(self);
  const at::Tensor mask = at::empty_like(self, c10::kBool);
  fake_quantize(out, mask, self,
                {scale.view(along_channels), zero.view(along_channels), least, most, enabled},
                by_channel ? Scope::kChannel : Scope::kTensor);
  return {out, mask};
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  set_stub(native::fake_quant_tensor_cachemask_stub, [](at::Tensor& out, at::Tensor& mask,
                                                        const at::Tensor& input, float scale, int64_t zero,
                                                        int64_t least, int64_t most) {
    fake_quantize(out, mask, input, {c10::scalar_to_tensor(scale), c10::scalar_to_tensor(zero), least, most},
                  Scope::kTensor);
  });
  set_stub(native::fake_quant_tensor_cachemask_tensor_qparams_stub,
           [](at::Tensor& out, at::Tensor& mask, const at::Tensor& input, const at::Tensor& scale,
              const at::Tensor& zero, const at::Tensor& enabled, int64_t least, int64_t most) {
             fake_quantize(out, mask, input,
                           {scale.reshape({}), zero.reshape({}), least, most, enabled.reshape({})},
                           Scope::kTensor);
           });
  set_stub(native::fake_quant_per_channel_cachemask_stub,
           [](at::TensorIterator& iter, at::TensorIterator& of_mask, int64_t least, int64_t most) {
             fake_quantize(iter.output(), of_mask.output(), iter.input(0),
                           {iter.input(1), iter.input(2), least, most}, Scope::kChannel);
           });
  set_stub(native::fake_quant_grad_learnable_tensor_stub,
           [](at::TensorIterator& iter, float scale, float /*inverse*/, int64_t zero, int64_t least,
              int64_t most, float factor) {
             learn(iter, {c10::scalar_to_tensor(scale), c10::scalar_to_tensor(zero), least, most}, factor);
           });
  set_stub(native::fake_quant_grad_learnable_channel_stub,
           [](at::TensorIterator& iter, int64_t least, int64_t most, float factor) {
             learn(iter, {iter.input(2), iter.input(3), least, most}, factor);
           });
  shared_kernels(m,
                 {"fake_quantize_per_tensor_affine_cachemask", "fake_quantize_per_channel_affine_cachemask",
                  "_fake_quantize_per_tensor_affine_cachemask_tensor_qparams",
                  "_fake_quantize_learnable_per_tensor_affine", "_fake_quantize_learnable_per_channel_affine",
                  "_fake_quantize_learnable_per_tensor_affine_backward",
                  "_fake_quantize_learnable_per_channel_affine_backward"});
  m.impl("_fused_moving_avg_obs_fq_helper", observe_and_quantize);
}

}  // namespace torch_vk::fake_quantize_ops
