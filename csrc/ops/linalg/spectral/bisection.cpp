#include "ops/linalg/spectral/bisection.h"

#include "expr/code.h"

namespace torch_vk::linalg {
namespace {

constexpr int64_t kMostRoundsInStage = 1 << 14;

int64_t magnitude_bits(ScalarType dtype) { return dtype == c10::kDouble ? 63 : 31; }

Value reinterpreted(Value x, ScalarType type) { return code().decode(code().encode(x, x.type()), type); }

}  // namespace

std::vector<Bisection::Stage> Bisection::stages(ScalarType dtype, int64_t length) {
  const int64_t most = ceil_div(kMostRoundsInStage, length);
  std::vector<Stage> all;
  for (int64_t left = magnitude_bits(dtype); left > 0; left -= most)
    all.push_back({left - 1, std::min(left, most)});
  return all;
}

Bisection::Bisection(Launch& launch, Stage stage)
    : top_(launch.scalar(stage.top, c10::kInt)), count_(launch.scalar(stage.count, c10::kInt)) {}

Value Bisection::refine(Value so_far, c10::function_ref<Value(Value)> holds) const {
  const ScalarType type = so_far.type();
  const ScalarType word = type == c10::kDouble ? c10::kLong : c10::kInt;
  const Value least_normal = convert(1, word) << literal(type == c10::kDouble ? 52 : 23);
  Variable known(select(top_ == literal(magnitude_bits(type) - 1), 0, reinterpreted(so_far, word)));
  loop(0, count_, [&](Value step) {
    const Value trial = known | convert(1, word) << (top_ - step);
    when(trial >= least_normal, [&] { known = select(holds(reinterpreted(trial, type)), trial, known); });
  });
  return reinterpreted(known, type);
}

}  // namespace torch_vk::linalg
