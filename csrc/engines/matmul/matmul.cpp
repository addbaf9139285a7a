// Chooses the kernel for a product, and its form.
#include "engines/matmul/trials.h"
#include "engines/matmul/units.h"
#include "tune/heuristics.h"
#include "tune/validation.h"

namespace torch_vk {
namespace matmul {
namespace {

const Family* choose_family(const Launch& launch, const Operands& it) {
  const Shape& shape = it.shape;
  // Emulated arithmetic dwarfs the loads, so it gains nothing from their reuse.
  if (!launch.plans_for_gpu() || launch.emulates(it.dtype) || shape.depth == 0) return nullptr;
  const tune::Heuristics& heuristics = tune::heuristics(launch);
  const auto [shorter, longer] = std::minmax(shape.rows, shape.columns);
  const auto unless_off = [&](const Family& family) {
    return tune::is_switched_off(launch, family.path) ? nullptr : &family;
  };
  if (longer <= heuristics.most_tiny_side || residues_pay(launch, shape, it.dtype)) return nullptr;
  const std::optional<ScalarType> on_units = dtype_on_units(launch, it.dtype);
  // Between the two, a tile would do little with each slice of a long matrix that it waits for.
  const bool few =
      shorter <= heuristics.most_vectors ||
      (shorter <= heuristics.most_vectors_off_units && on_units != it.dtype &&
       c10::elementSize(compute_type(it.dtype)) == 4 && shape.depth >= heuristics.least_thin_depth);
  if (few && longer * shape.depth >= heuristics.least_thin_matrix && FactorLayout(it.left).stepped &&
      FactorLayout(it.right).stepped) {
    return unless_off(kThin);
  }
  if (shorter <= 4) return nullptr;
  if (on_units) return on_units == it.dtype ? &kOnUnits : &kScaledOnUnits;
  if (launch.capabilities().features.packed_dot && unless_off(kPackedDots) != nullptr) {
    if (it.dtype == c10::kHalf) return &kPackedDots;
    if (it.dtype == c10::kBFloat16) return &kScaledPackedDots;
  }
  return unless_off(kTiled);
}

void multiply(Launch& begun, Operands& it, Matmul::Epilogue finish) {
  const auto fused = FusedEpilogue::take_offer(begun, it.result, store_width_of(begun, it.result));
  it.fused = fused.get();
  Launch& launch = fused ? *fused : begun;
  while (const Family* family = choose_family(launch, it)) {
    const uint32_t candidate = choose_candidate(launch, it, *family);
    if (!is_trusted(launch, it, *family, candidate)) continue;
    return with_product(launch, it, finish,
                        [&](const Product& product) { family->launch(launch, product, candidate); });
  }
  with_product(launch, it, finish, [&](const Product& product) {
    if (residues_pay(launch, it.shape, it.dtype)) {
      multiply_by_residues(launch, product);
    } else if (launch.plans_for_gpu() || launch.emulates(it.dtype) || it.shape.columns < 4) {
      multiply_by_dots(launch, product);
    } else {
      multiply_by_strips(launch, product);
    }
  });
}

}  // namespace
}  // namespace matmul

void Matmul::run(const Matrices& left, const Matrices& right, const Matrices& result, Epilogue finish) {
  matmul::Operands it{
      {count_of(result.batch), count_of(result.rows), count_of(result.columns), count_of(left.columns)},
      dtype_,
      left,
      right.transposed(),
      result};
  matmul::Shape& shape = it.shape;
  if (shape.results() == 0) return;
  constexpr int kLongestTileSide = 256;
  TORCH_CHECK(std::max(shape.rows, shape.columns) < INT32_MAX - kLongestTileSide, name(),
              ": a matrix has too many rows or columns");
  if (!plans_for_gpu()) return matmul::multiply(*this, it, finish);  // there, fewer kernels beat leaner ones

  for (Matrices* matrices : {&it.left, &it.right, &it.result}) matrices->simplify();
  if (it.result.lies_along_rows()) return matmul::multiply(*this, it, finish);
  // Neighbouring threads take neighbouring columns.
  std::swap(shape.rows, shape.columns);
  std::swap(it.left, it.right);
  it.result = it.result.transposed();
  const auto upright = specialize(finish);
  matmul::multiply(*this, it, [&](Value batch, Value row, Value column, Value sum) {
    return upright(batch, column, row, sum);
  });
}

void Matmul::run(const Matrices& left, const Matrices& right, const Matrices& result) {
  run(left, right, result, matmul::kAsSummed);
}

}  // namespace torch_vk
