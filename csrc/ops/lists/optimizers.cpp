// Fused optimizer steps, and the gradient scaler's operators.
#include "backend/operators/registration.h"
#include "engines/elementwise/map.h"
#include "engines/elementwise/multi_tensor.h"

namespace torch_vk::optimizers_ops {
namespace {

using Optional = std::optional<at::Tensor>;
using Tensors = at::TensorList;

// A number from the host, or the one element of a tensor on either side.
class Setting {
 public:
  Setting(Launch& launch, double number, ScalarType type)
      : type_(launch.specialize(type)), number_(launch.cast_scalar(number, type)) {}

  Setting(Launch& launch, const Optional& tensor, ScalarType type) : type_(launch.specialize(type)) {
    if (!launch.specialize(tensor && tensor->defined())) return;
    TORCH_CHECK(tensor->numel() == 1, launch.name(), ": expected a tensor of one element, but got shape ",
                tensor->sizes());
    if (tensor->is_cpu()) {
      number_ = launch.cast_scalar(tensor->item(), type);
    } else {
      element_ = launch.pointer(*tensor, false);
    }
  }

  bool defined() const { return number_.defined() || element_.defined(); }
  Value get() const { return convert(element_.defined() ? element_.load(0) : number_, type_); }

 private:
  ScalarType type_;
  Value number_;
  Pointer element_;
};

// What all optimizers share: skipping a step, and unscaling, negating and decaying the gradient.
class Step : public MultiTensor {
 public:
  enum class Decay : uint8_t { kNone, kOfGradient, kOfParameter };

  Step(const char* name, Tensors parameters, Tensors gradients, const auto& rate, double decay,
       Decay decay_kind, bool maximize, const Optional& scale, const Optional& found_inf)
      : MultiTensor(name, parameters),
        type_(specialize(compute_type(parameters[0].scalar_type()))),
        rate_(*this, rate, type_),
        scale_(*this, scale, type_),
        found_inf_(*this, found_inf, c10::kFloat),
        parameters_(writes(parameters)),
        gradients_(scale_.defined() ? writes(gradients) : reads(gradients)),
        decay_kind_(specialize(decay == 0 ? Decay::kNone : decay_kind)),
        decay_(constant(decay)),
        maximize_(scalar(maximize, c10::kBool)) {
    check_dtype(name, parameters[0].scalar_type(), kFloats);
    require(gradients_);
  }

  Value constant(double number) { return cast_scalar(number, type_); }
  Value load(const List& list) const { return convert(list.load(), type_); }

  List require(const List& list) const {
    TORCH_CHECK(list.defined(), name(), ": a list is empty, but there are parameters");
    return list;
  }

  // `prepare` runs once for each tensor, on the learning rate. `change` gives what to subtract.
  void update(Keyed<Values(Value rate)> unkeyed_prepare,
              Keyed<Value(Value gradient, const Values& prepared)> unkeyed_change) {
    const auto prepare = specialize(unkeyed_prepare);
    const auto change = specialize(unkeyed_change);
    run([&] {
      when(found_inf_.defined() ? found_inf_.get() != 1 : true, [&] {
        const Value rate = rate_.get();
        const Values prepared = prepare(rate);
        each([&] {
          Value parameter = load(parameters_);
          Value gradient = load(gradients_);
          if (scale_.defined()) {
            gradient = gradient / scale_.get();
            gradients_.store(gradient);
          }
          gradient = select(maximize_, -gradient, gradient);
          if (decay_kind_ == Decay::kOfGradient) gradient = multiply_add(decay_, parameter, gradient);
          if (decay_kind_ == Decay::kOfParameter) parameter = parameter * (1 - rate * decay_);
          parameters_.store(parameter - change(gradient, prepared));
        });
      });
    });
  }

 private:
  ScalarType type_;
  Setting rate_;
  Setting scale_;
  Setting found_inf_;
  List parameters_;
  List gradients_;
  Decay decay_kind_;
  Value decay_;
  Value maximize_;
};

template <class Rate>
void sgd(Tensors parameters, Tensors gradients, Tensors buffers, double decay, double momentum, Rate rate,
         double dampening, bool nesterov, bool maximize, bool is_first_step, const Optional& scale,
         const Optional& found_inf) {
  if (parameters.empty()) return;
  Step step("_fused_sgd_", parameters, gradients, rate, decay, Step::Decay::kOfGradient, maximize, scale,
            found_inf);
  const List velocities = step.specialize(momentum == 0) ? List() : step.require(step.writes(buffers));
  const Value kept = step.constant(momentum);
  const Value taken = step.constant(1 - dampening);
  const Value first = step.scalar(is_first_step, c10::kBool);
  step.specialize(nesterov);
  step.update([](Value own_rate) { return Values{own_rate}; },
              [&](Value gradient, const Values& prepared) {
                if (!velocities.defined()) return prepared[0] * gradient;
                const Value velocity =
                    select(first, gradient, kept * step.load(velocities) + taken * gradient);
                velocities.store(velocity);
                return prepared[0] * (nesterov ? gradient + kept * velocity : velocity);
              });
}

template <class Rate, Step::Decay kDecay>
void adam(Tensors parameters, Tensors gradients, Tensors averages, Tensors squares, Tensors peaks,
          Tensors steps, Rate rate, double beta1, double beta2, double decay, double eps, bool amsgrad,
          bool maximize, const Optional& scale, const Optional& found_inf) {
  if (parameters.empty()) return;
  Step step(kDecay == Step::Decay::kOfParameter ? "_fused_adamw_" : "_fused_adam_", parameters, gradients,
            rate, decay, kDecay, maximize, scale, found_inf);
  const List average = step.require(step.writes(averages));
  const List square = step.require(step.writes(squares));
  const List peak = step.specialize(amsgrad) ? step.require(step.writes(peaks)) : List();
  const List count = step.require(step.reads_single(steps));
  const Values logs{step.constant(std::log(beta1)), step.constant(std::log(beta2))};
  const Values taken{step.constant(1 - beta1), step.constant(1 - beta2)};
  const Value kept = step.constant(beta2);
  const Value margin = step.constant(eps);
  step.update(
      [&](Value own_rate) {
        // 1 - beta^n, without the cancellation that rounding beta to float32 would bring.
        const auto correction = [&](Value log_beta) { return -expm1(step.load(count) * log_beta); };
        return Values{own_rate / correction(logs[0]), sqrt(correction(logs[1]))};
      },
      [&](Value gradient, const Values& prepared) {
        const Value earlier = step.load(average);
        const Value mean = multiply_add(taken[0], gradient - earlier, earlier);
        Value power = kept * step.load(square) + taken[1] * gradient * gradient;
        average.store(mean);
        square.store(power);
        if (peak.defined()) {
          power = maximum(power, step.load(peak));
          peak.store(power);
        }
        return prepared[0] * mean / (sqrt(power) / prepared[1] + margin);
      });
}

template <class Rate>
void adagrad(Tensors parameters, Tensors gradients, Tensors sums, Tensors steps, Rate rate, double rate_decay,
             double decay, double eps, bool maximize, const Optional& scale, const Optional& found_inf) {
  if (parameters.empty()) return;
  Step step("_fused_adagrad_", parameters, gradients, rate, decay, Step::Decay::kOfGradient, maximize, scale,
            found_inf);
  const List sum = step.require(step.writes(sums));
  const List count = step.require(step.reads_single(steps));
  const Value slowing = step.constant(rate_decay);
  const Value margin = step.constant(eps);
  step.update([&](Value own_rate) { return Values{own_rate / (1 + (step.load(count) - 1) * slowing)}; },
              [&](Value gradient, const Values& prepared) {
                const Value total = step.load(sum) + gradient * gradient;
                sum.store(total);
                return prepared[0] * gradient / (sqrt(total) + margin);
              });
}

void check_one(const char* name, const char* what, const at::Tensor& tensor, ScalarType dtype) {
  TORCH_CHECK(tensor.numel() == 1 && tensor.scalar_type() == dtype && tensor.is_privateuseone(), name, ": ",
              what, " must be a ", dtype, " tensor of one element on vk");
}

void unscale(Tensors gradients, at::Tensor& found_inf, const at::Tensor& inverse_scale) {
  constexpr auto kName = "_amp_foreach_non_finite_check_and_unscale_";
  check_one(kName, "found_inf", found_inf, c10::kFloat);
  check_one(kName, "inv_scale", inverse_scale, c10::kFloat);
  std::map<ScalarType, std::vector<at::Tensor>> by_dtype;
  for (const at::Tensor& gradient : gradients) by_dtype[gradient.scalar_type()].push_back(gradient);
  for (const auto& [dtype, tensors] : by_dtype) {
    check_dtype(kName, dtype, kFloats);
    MultiTensor many(kName, tensors);
    const List list = many.writes(tensors);
    const Pointer found = many.pointer(found_inf, true);
    const Pointer inverse = many.pointer(inverse_scale, false);
    many.run([&] {
      many.each([&] {
        const Value x = list.load();
        when(!isfinite(x), [&] { found.store(0, 1); });  // racing threads all store the same bits
        list.store(x * inverse.load(0));
      });
    });
  }
}

at::Tensor& update_scale(at::Tensor& self, at::Tensor& tracker, const at::Tensor& found_inf, double growth,
                         double backoff, int64_t interval) {
  constexpr auto kName = "_amp_update_scale_";
  check_one(kName, "the scale", self, c10::kFloat);
  check_one(kName, "growth_tracker", tracker, c10::kInt);
  check_one(kName, "found_inf", found_inf, c10::kFloat);
  Map map(kName, self.device(), {});
  const Pointer scale = map.pointer(self, true);
  const Pointer successes = map.pointer(tracker, true);
  const Pointer found = map.pointer(found_inf, false);
  const Values factors{map.scalar(growth, c10::kDouble), map.scalar(backoff, c10::kDouble)};
  const Value period = map.scalar(interval, c10::kLong);
  map.run([&] {
    const Value failed = found.load(0) != 0;
    const Value count = successes.load(0) + 1;
    const Value due = count == period;
    const Value current = scale.load(0);
    const Value next = convert(current * select(failed, factors[1], factors[0]), c10::kFloat);
    scale.store(0, select(failed || (due && isfinite(next)), next, current));
    successes.store(0, select(failed || due, 0, count));
  });
  return self;
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  using enum Step::Decay;
  using TensorRate = const at::Tensor&;
  m.impl("_fused_sgd_", sgd<double>);
  m.impl("_fused_sgd_.tensor_lr", sgd<TensorRate>);
  m.impl("_fused_adam_", adam<double, kOfGradient>);
  m.impl("_fused_adam_.tensor_lr", adam<TensorRate, kOfGradient>);
  m.impl("_fused_adamw_", adam<double, kOfParameter>);
  m.impl("_fused_adamw_.tensor_lr", adam<TensorRate, kOfParameter>);
  m.impl("_fused_adagrad_", adagrad<double>);
  m.impl("_fused_adagrad_.tensor_lr", adagrad<TensorRate>);
  m.impl("_amp_foreach_non_finite_check_and_unscale_", unscale);
  m.impl("_amp_update_scale_", update_scale);
}

}  // namespace torch_vk::optimizers_ops
