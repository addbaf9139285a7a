// Eigenvalues by bisection on Sturm counts, one thread for each.
#include "ops/linalg/spectral/bisection.h"
#include "ops/linalg/spectral/tridiagonal.h"

namespace torch_vk::linalg {
namespace {

// How many eigenvalues of the matrix, or of its negative, lie below x. A zero pivot needs no care: the next
// one is infinite, and the one after is right again.
Value count_below(const Array& bands, Value batch, Value negated, Value x) {
  Variable count(convert(0, c10::kInt));
  Variable pivot(convert(1, x.type()));
  loop(0, bands.size(2), [&](Value i) {
    const Value d = bands.load({batch, 0, i});
    const Value e = bands.load({batch, 1, i});
    pivot = select(negated, -d, d) - x - select(e == 0, 0, e * (e / pivot));
    count += select(signbit(pivot), 1, 0);
  });
  return count;
}

}  // namespace

Tridiagonal::Tridiagonal(const at::Tensor& diagonal, const at::Tensor& beside)
    : bands_(at::zeros({diagonal.size(0), 2, diagonal.size(1)}, diagonal.options())) {
  bands_.select(1, 0).copy_(diagonal);
  bands_.select(1, 1).slice(1, 1).copy_(beside);
  const at::Tensor elements = bands_.flatten(1);
  peaks_ = largest_parts(elements);
  Cells cells("eigh", elements);
  const Array peaks = cells.reads(peaks_);
  const Array x = cells.writes(elements);
  cells.run([&](Value batch, Value i) {
    const Value peak = peaks.load({batch, 0});
    x.store({batch, i}, select(isfinite(peak), ldexp(x.load({batch, i}), -binary_exponent(peak)), 0));
  });
}

at::Tensor Tridiagonal::eigenvalues(int64_t count) const {
  const int64_t n = bands_.size(2);
  const at::Tensor magnitudes = new_vectors(bands_, count);
  at::Tensor values = new_vectors(bands_, count);
  for (const Bisection::Stage stage : Bisection::stages(bands_.scalar_type(), n)) {
    Cells cells("eigh", values);
    const Bisection bisection(cells, stage);
    const Array bands = cells.reads(bands_);
    const Array peaks = cells.reads(peaks_);
    const Array found = cells.writes(magnitudes);
    const Array value = cells.writes(values);
    cells.run(
        [&](Value batch, Value k) {
          const Value peak = peaks.load({batch, 0});
          const Value negative = count_below(bands, batch, false, convert(0, peak.type())) > k;
          const Value rank = select(negative, bands.size(2) - 1 - k, k);
          const Value magnitude = bisection.refine(found.load({batch, k}), [&](Value x) {
            return count_below(bands, batch, negative, x) <= rank;
          });
          found.store({batch, k}, magnitude);
          const Value scaled = select(negative && magnitude != 0, -magnitude, magnitude);
          value.store({batch, k}, select(isfinite(peak), ldexp(scaled, binary_exponent(peak)), kNaN));
        },
        stage.count * n);
  }
  return values;
}

}  // namespace torch_vk::linalg
