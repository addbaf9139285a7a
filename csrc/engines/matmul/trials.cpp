#include "engines/matmul/trials.h"

#include <bit>

#include "backend/runtime/allocator.h"
#include "tune/heuristics.h"

namespace torch_vk::matmul {
namespace {

// Each byte of a thin product's matrix takes about as long as this many multiply-adds.
constexpr int64_t kWorkOfByte = 16;

double work_of(const Operands& it) {
  const auto [shorter, longer] = std::minmax(it.shape.rows, it.shape.columns);
  const int64_t reading = kWorkOfByte * static_cast<int64_t>(c10::elementSize(it.dtype));
  return static_cast<double>(it.shape.batches * longer * std::max(shorter, reading)) *
         static_cast<double>(it.shape.depth);
}

// All that a kernel's form depends on, beside the candidate. Sizes count up to `most_lines`, by powers of
// two.
tune::TuningKey key_of(const Operands& it, const Family& family, int64_t most_lines, int64_t last) {
  const auto [shorter, longer] = std::minmax(it.shape.rows, it.shape.columns);
  const auto dtype_of = [](const Matrices& matrices) {
    return static_cast<int64_t>(matrices.codes.defined() ? c10::ScalarType::Int4
                                                         : matrices.tensor.scalar_type());
  };
  return {family.name,
          {static_cast<int64_t>(it.dtype), dtype_of(it.left), dtype_of(it.right), FactorLayout(it.left).key(),
           FactorLayout(it.right).key(),
           static_cast<int64_t>(std::bit_ceil<uint64_t>(std::min(shorter, most_lines))), last}};
}

at::Tensor multiply_aside(const Launch& launch, Operands it,
                          c10::function_ref<void(Launch&, const Product&)> kernel) {
  const Shape& shape = it.shape;
  it.result =
      new_tensor({shape.batches, shape.rows, shape.columns}, it.result.tensor.scalar_type(), launch.device());
  Launch aside(launch.name(), launch.device());
  with_product(aside, it, kAsSummed, [&](const Product& product) { kernel(aside, product); });
  return it.result.tensor;
}

// The first rows, columns and terms, so that a trial is short.
Operands beginning_of(Operands it, double most_work) {
  constexpr int64_t kLeastDepth = 1024;
  constexpr int64_t kUnit = 16;  // keeps packs whole
  Shape& shape = it.shape;
  const auto halve = [](int64_t& size) { size = size / 2 / kUnit * kUnit; };
  while (work_of(it) > most_work && shape.depth >= 2 * kLeastDepth) halve(shape.depth);
  while (work_of(it) > most_work && shape.batches > 1) shape.batches /= 2;
  while (work_of(it) > most_work && std::max(shape.rows, shape.columns) >= 256)
    halve(shape.rows > shape.columns ? shape.rows : shape.columns);
  return it;
}

Matrices coded_like(const at::Tensor& scales, int64_t lines, int64_t depth, int64_t seed, double unit) {
  constexpr int64_t kGroup = 32;
  constexpr double kUnlikeCodes = 0x2468ACE1;
  const c10::Device device = scales.device();
  return Matrices::coded(
             tune::check_data({lines, depth / Decoder::kCodesInWord}, c10::kInt, device, seed, kUnlikeCodes),
             depth, kGroup,
             tune::check_data({ceil_div(depth, kGroup), lines, 2}, scales.scalar_type(), device, seed, unit))
      .transposed();
}

Matrices lying_like(const Matrices& factor, int64_t lines, int64_t depth, int64_t seed, double unit) {
  if (factor.codes.defined()) return coded_like(factor.tensor, lines, depth, seed, unit);
  constexpr int64_t kDigit = 16;
  const FactorLayout layout(factor);
  const int64_t gap = layout.packing.possible ? 1 : 2;
  const auto [outer, inner] = layout.along_k ? std::pair(lines, depth) : std::pair(depth, lines);
  const at::Tensor data =
      tune::check_data({outer, inner, gap}, factor.tensor.scalar_type(), factor.tensor.device(), seed, unit)
          .select(2, 0);
  Matrices sample(layout.along_k ? data : data.mT());
  if (!layout.stepped) {
    // The first terms are padding.
    const int64_t stride = sample.columns[0].stride;
    sample.columns = {{depth / kDigit, stride * kDigit, 0, 1}, {kDigit, stride}};
    sample.axes = {{-1, depth / kDigit}};
    sample.origin = -stride * kDigit;
  }
  return sample;
}

// Whole numbers make every order of summation exact. No size is a multiple of a tile's.
bool agrees_with_floor(const Launch& launch, const Operands& real, const Family& family, uint32_t candidate) {
  const bool thin = &family == &kThin;
  const int64_t shorter = thin ? std::min(real.shape.rows, real.shape.columns) : 144;
  const int64_t longer = 272;
  const int64_t depth = thin ? 528 : 144;
  const auto [rows, columns] =
      real.shape.rows > real.shape.columns ? std::pair(longer, shorter) : std::pair(shorter, longer);
  // Subnormal halves must not be flushed.
  const bool halves =
      real.left.tensor.scalar_type() == c10::kHalf && real.right.tensor.scalar_type() == c10::kHalf;
  const Operands sample{{1, rows, columns, depth},
                        real.dtype,
                        lying_like(real.left, rows, depth, 1, halves ? 0x1p-20 : 1),
                        lying_like(real.right, columns, depth, 2, halves ? 0x1p10 : 1),
                        real.result};
  const at::Tensor fast = multiply_aside(launch, sample, [&](Launch& aside, const Product& product) {
    family.launch(aside, product, candidate);
  });
  return at::equal(fast.cpu(), multiply_aside(launch, sample, multiply_by_strips).cpu());
}

}  // namespace

uint32_t choose_candidate(const Launch& launch, const Operands& operands, const Family& family) {
  const tune::Heuristics& heuristics = tune::heuristics(launch);
  const bool fills = operands.shape.results() >= heuristics.tiles_to_fill * 128 * 128;
  return tune::choose(launch, key_of(operands, family, 128, fills ? 1 : 0),
                      family.candidates(launch, operands), work_of(operands), [&](uint32_t candidate) {
                        multiply_aside(launch, beginning_of(operands, heuristics.trial_work),
                                       [&](Launch& aside, const Product& product) {
                                         family.launch(aside, product, candidate);
                                       });
                      });
}

bool is_trusted(const Launch& launch, const Operands& operands, const Family& family, uint32_t candidate) {
  tune::TuningKey form = key_of(operands, family, tune::heuristics(launch).most_vectors, candidate);
  form.traits.push_back(operands.shape.rows > operands.shape.columns ? 1 : 0);
  return tune::is_trusted(launch, family.path, form,
                          [&] { return agrees_with_floor(launch, operands, family, candidate); });
}

}  // namespace torch_vk::matmul
