#include "ops/linalg/products/halved_product.h"

#include "backend/runtime/allocator.h"
#include "engines/core/cells.h"
#include "engines/elementwise/map.h"
#include "engines/rowwise/reduce.h"
#include "tune/heuristics.h"

namespace torch_vk {
namespace halved_product_ops {
namespace {

// Each line's largest finite element is scaled to below 2^15.
constexpr int kTopExponent = 15;
// An element this many binades below that is a subnormal half, and loses bits.
constexpr int kNormalBinades = 29;
constexpr double kSmallestHalf = 0x1p-24;
constexpr int kNoExponent = 1000;

// A factor of shape (batch, line, k) in float16.
struct Halved {
  explicit Halved(const at::Tensor& factor);

  at::Tensor halves;
  at::Tensor powers;  // for each line: what the halves are to be scaled by
  at::Tensor lossy;
};

Halved::Halved(const at::Tensor& factor)
    : powers(new_tensor({factor.size(0), factor.size(1), 1}, c10::kInt, factor.device())),
      lossy(new_tensor(powers.sizes(), c10::kBool, factor.device())) {
  Reduce measure("mm", factor, dim_set(2, 3));
  const Value element = measure.input(factor);
  const Output power_out = measure.output(powers);
  const Output lossy_out = measure.output(lossy);
  const Fold range({c10::kInt, c10::kInt}, [](const Values& a, const Values& b) {
    return Values{maximum(a[0], b[0]), minimum(a[1], b[1])};
  });
  measure.run(
      range,
      [&] {
        const Value counts = isfinite(element) && element != 0;
        const Value exponent = binary_exponent(element);
        return Values{select(counts, exponent, -kNoExponent), select(counts, exponent, kNoExponent)};
      },
      [&](const Values& found) {
        power_out.store(found[0] - kTopExponent);
        lossy_out.store(found[0] - found[1] >= kNormalBinades);
      });

  // The halves lie as the factor does, with room for whole packs.
  const bool along_k = factor.stride(2) <= factor.stride(1);
  const at::Tensor lying = along_k ? factor : factor.mT();
  halves =
      new_tensor({lying.size(0), lying.size(1), ceil_div(lying.size(2), 8) * 8}, c10::kHalf, factor.device())
          .narrow(2, 0, lying.size(2));
  if (!along_k) halves = halves.mT();
  Map round("mm", halves);
  const Value x = round.input(factor);
  const Value power = round.input(powers);
  const Output y = round.output(halves);
  round.run([&] {
    const Value scaled = ldexp(x, -power);
    // Nothing becomes zero, which an infinity would turn into NaN.
    y.store(select(x != 0 && abs(scaled) < kSmallestHalf, copysign(kSmallestHalf, x), scaled));
  });
}

at::Tensor with_batch(const at::Tensor& matrix) { return matrix.dim() == 2 ? matrix.unsqueeze(0) : matrix; }

}  // namespace
}  // namespace halved_product_ops

bool may_round_to_halves(const Launch& launch, const at::Tensor& left, const at::Tensor& right) {
  return left.scalar_type() == c10::kFloat && right.scalar_type() == c10::kFloat && launch.plans_for_gpu() &&
         std::min({left.size(-2), left.size(-1), right.size(-1)}) >=
             tune::heuristics(launch).least_halved_side &&
         at::globalContext().float32Precision(at::Float32Backend::CUDA, at::Float32Op::MATMUL) ==
             at::Float32Precision::TF32 &&
         has_matrix_units(launch, c10::kHalf);
}

void multiply_in_halves(const Launch& launch, const at::Tensor& left, const at::Tensor& right,
                        const at::Tensor& out, Matmul::Epilogue unkeyed_finish) {
  using namespace halved_product_ops;
  const Halved rows(with_batch(left));
  const Halved columns(with_batch(right).mT());
  const at::Tensor sums = new_tensor(with_batch(out).sizes(), c10::kFloat, out.device());
  Matmul(launch.name(), out.device(), c10::kHalf).run(rows.halves, columns.halves.mT(), sums);

  Cells cells(launch, sums.size(0), sums.size(2), sums.size(1));
  const auto finish = cells.specialize(unkeyed_finish);
  const Array a = cells.reads(with_batch(left));
  const Array b = cells.reads(with_batch(right));
  const Array rough = cells.reads(sums);
  const std::array powers{cells.pointer(rows.powers, false), cells.pointer(columns.powers, false)};
  const std::array lossy{cells.pointer(rows.lossy, false), cells.pointer(columns.lossy, false)};
  const Array c = cells.writes(with_batch(out));
  cells.run(
      [&](Value batch, Value column, Value row) {
        const Value i = batch * c.size(1) + row;
        const Value j = batch * c.size(2) + column;
        const Value scaled = rough.load({batch, row, column});
        Variable sum(ldexp(scaled, powers[0].load(i) + powers[1].load(j)));
        // Subnormal halves move each term by less than 2^-8. Where that could show, the sum is done in
        // float32.
        when((lossy[0].load(i) || lossy[1].load(j)) && abs(scaled) < convert(a.size(2), c10::kFloat) * 8,
             [&] {
               sum = 0;
               loop(0, a.size(2), [&](Value k) {
                 sum = multiply_add(a.load({batch, row, k}), b.load({batch, k, column}), sum);
               });
             });
        c.store({batch, row, column}, finish(batch, row, column, sum));
      },
      left.size(-1) / 8);
}

}  // namespace torch_vk
