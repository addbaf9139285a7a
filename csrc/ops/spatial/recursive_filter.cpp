// The feedback half of a linear filter. A thread takes a whole signal in order, so it rounds as the CPU does.
#include "backend/operators/registration.h"
#include "engines/core/cells.h"

namespace torch_vk::recursive_filter_ops {
namespace {

constexpr auto kName = "lfilter";

void filter_stretch(const at::Tensor& input, const at::Tensor& weights, const at::Tensor& out) {
  constexpr int64_t kMostHeld = 32;
  const int64_t order = weights.size(1) - 1;
  Cells cells(kName, input.device(), input.size(0), input.size(1));
  const int64_t held = cells.specialize(order <= kMostHeld ? order : 0);
  const Array x = cells.reads(input);
  const Array a = cells.reads(weights);
  const Array y = cells.writes(out);
  const ScalarType dtype = cells.specialize(out.scalar_type());
  cells.run(
      [&](Value batch, Value channel) {
        Values factors;
        Values first_results;
        for (int64_t i = 0; i < held; ++i) {
          factors.push_back(a.load({channel, literal(i)}));
          first_results.push_back(y.load({batch, channel, literal(i)}));
        }
        Variables history(first_results);
        const Value last = a.size(1) - 1;
        loop(0, x.size(2), [&](Value time) {
          Variable sum(x.load({batch, channel, time}));
          Values latest = history;
          for (int64_t i = 0; i < held; ++i) sum = sum - latest[i] * factors[i];
          if (held == 0)
            loop(0, last,
                 [&](Value i) { sum = sum - y.load({batch, channel, time + i}) * a.load({channel, i}); });
          y.store({batch, channel, time + last}, sum);
          latest.push_back(cast(sum, dtype));
          history = Values(latest.begin() + 1, latest.end());
        });
      },
      input.size(2) * (held == 0 ? order + 1 : 1));
}

// `weights` has a row for each channel, the oldest result's first. `out` starts with the results so far.
void filter_recursively(const at::Tensor& input, const at::Tensor& weights, const at::Tensor& out) {
  check_dtype(kName, input.scalar_type(), kFloats);
  TORCH_CHECK(
      input.dim() == 3 && weights.dim() == 2 && weights.size(0) == input.size(1) && weights.size(1) > 0 &&
          out.sizes().equals({input.size(0), input.size(1), input.size(2) + weights.size(1) - 1}),
      kName, ": the shapes ", input.sizes(), ", ", weights.sizes(), " and ", out.sizes(), " do not fit");
  if (input.numel() == 0) return;
  // No piece can cut one thread's work, so its terms are bounded for the watchdog.
  const int64_t most_terms = Launch(kName, input.device()).emulates(input.scalar_type()) ? 1 << 18 : 1 << 22;
  const int64_t stretch = ceil_div(most_terms, weights.size(1));
  for (int64_t first = 0; first < input.size(2); first += stretch)
    filter_stretch(input.slice(2, first, first + stretch), weights, out.slice(2, first));
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(torch_vk, m) {
  m.def("filter_recursively(Tensor input, Tensor weights, Tensor(a!) out) -> ()");
}

TORCH_LIBRARY_IMPL(torch_vk, PrivateUse1, m) { m.impl("filter_recursively", filter_recursively); }

}  // namespace torch_vk::recursive_filter_ops
