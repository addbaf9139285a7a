#include "engines/matmul/trials.h"

#include <ATen/CPUGeneratorImpl.h>
#include <c10/util/hash.h>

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
    if (!matrices.weights) return static_cast<int64_t>(matrices.tensor.scalar_type());
    const PackedWeights& packed = *matrices.weights;
    const size_t mixed =
        c10::get_hash(std::string(packed.format->name), packed.codes.scalar_type(), packed.scales.size());
    return -1 - static_cast<int64_t>(mixed % INT32_MAX);
  };
  return {family.name,
          {static_cast<int64_t>(it.dtype), dtype_of(it.left), dtype_of(it.right),
           FactorLayout(it.left).traits(), FactorLayout(it.right).traits(),
           static_cast<int64_t>(std::bit_ceil<uint64_t>(std::min(shorter, most_lines))), last}};
}

at::Tensor multiply_aside(const Launch& launch, Operands it,
                          c10::function_ref<void(Launch&, const Product&)> kernel) {
  const Shape& shape = it.shape;
  // A spare column keeps the results from moving in packs, if the real ones do not.
  const int64_t spare = store_width_of(launch, it.result) == 1 && shape.columns % 2 == 0 ? 1 : 0;
  it.result = new_tensor({shape.batches, shape.rows, shape.columns + spare}, it.result.tensor.scalar_type(),
                         launch.device())
                  .narrow(2, 0, shape.columns);
  it.fused = nullptr;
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

Matrices packed_like(const PackedWeights& real, ScalarType dtype, int64_t lines, int64_t depth,
                     int64_t seed) {
  constexpr int64_t kGroup = 32;
  constexpr int64_t kByteValues = 256;
  constexpr double kScaleUnit = 1.0 / 16;
  const WeightFormat& format = *real.format;
  const c10::Device device = real.codes.device();
  const c10::DimVector sizes{lines, depth / format.block_weights, format.block_bytes};
  // Other bytes could be NaN.
  const at::Tensor blocks =
      real.codes.scalar_type() == c10::kByte
          ? at::randint(kByteValues, sizes, at::detail::createCPUGenerator(seed), c10::kByte)
          : tune::check_data(sizes, real.codes.scalar_type(), c10::kCPU, seed);
  for (const auto& [place, byte] : format.sample) blocks.select(2, place).fill_(byte);
  c10::SmallVector<at::Tensor, 4> scales;
  for (const at::Tensor& it : real.scales) {
    scales.push_back(tune::check_data(kByteValues + 2 * lines * ceil_div(depth, kGroup), it.scalar_type(),
                                      device, ++seed, it.is_floating_point() ? kScaleUnit : 1));
  }
  return Matrices(PackedWeights(format.name, blocks.flatten(1).to(device), depth, scales, kGroup), dtype)
      .transposed();
}

// A sample's depth is this many times a length that leaves the same rest of a pack as the real depth.
constexpr int64_t kSampleRuns = 9;
constexpr int64_t kWidestPack = 16;

// With the same FactorLayout, so that the same code loads it.
Matrices lying_like(const Matrices& factor, int64_t lines, int64_t depth, int64_t seed, double unit) {
  if (factor.weights) return packed_like(*factor.weights, factor.tensor.scalar_type(), lines, depth, seed);
  const FactorLayout layout(factor);
  const int64_t gap = layout.packing.possible ? 1 : 2;
  const auto [outer, inner] = layout.along_k ? std::pair(lines, depth) : std::pair(depth, lines);
  at::Tensor data =
      tune::check_data({outer, inner, gap}, factor.tensor.scalar_type(), factor.tensor.device(), seed, unit)
          .select(2, 0);
  if (layout.packing.possible) data = tune::with_alignment(data, layout.packing.aligned);
  Matrices sample(layout.along_k ? data : data.mT());
  if (!layout.stepped) {
    // The first terms are padding.
    const int64_t stride = sample.columns[0].stride;
    const int64_t run = depth / kSampleRuns;
    sample.columns = {{kSampleRuns, stride * run, 0, 1}, {run, stride}};
    sample.axes = {{-1, kSampleRuns}};
    sample.origin = -stride * run;
  }
  return sample;
}

// What a long sum adds to a kernel.
struct LongSums {
  LongSums(const Launch& launch, const Operands& it, const Family& family) {
    if (&family == &kThin) return;
    constexpr int64_t kLargestTile = 128 * 256;
    constexpr double kLoadsCost = 1;
    const int64_t at_once =
        std::min(it.shape.results(), launch.capabilities().watchdog.least_piece * kLargestTile);
    const double terms = static_cast<double>(at_once * std::min(it.shape.depth, longest_sum(launch)));
    const bool on_units = family.path == tune::FastPath::kMatrixUnits;
    in_runs = sums_in_runs(it.dtype, it.shape.depth);
    in_segments = it.shape.depth > LoopSegments::kUnit &&
                  LoopSegments::may_cut(launch, terms * (term_cost(launch, it.dtype, on_units) + kLoadsCost));
  }

  bool in_runs = false;
  bool in_segments = false;
};

// No size is a multiple of a tile's. Packs are ragged where the real ones are.
Shape sample_shape(const Operands& real, bool thin, const LongSums& sums) {
  const auto like = [](int64_t size, int64_t real_size) { return size + real_size % kWidestPack; };
  const auto [fewer, more] = std::minmax(real.shape.rows, real.shape.columns);
  const int64_t shorter = thin ? fewer : like(144, fewer);
  const int64_t longer = like(272, more);
  const int64_t least_depth = sums.in_runs       ? kLongestPlainSum + 1
                              : sums.in_segments ? LoopSegments::kUnit + 1
                              : thin             ? 512
                                                 : 1;
  const int64_t run = ceil_div(least_depth, kSampleRuns * kWidestPack) * kWidestPack;
  int64_t depth = kSampleRuns * like(run, real.shape.depth);
  for (const Matrices* factor : {&real.left, &real.right}) {
    if (factor->weights)
      depth = static_cast<int64_t>(vulkan::round_up(depth, factor->weights->format->block_weights));
  }
  return real.shape.rows > real.shape.columns ? Shape{1, longer, shorter, depth}
                                              : Shape{1, shorter, longer, depth};
}

// Whole numbers make every order of summation exact. But Vulkan leaves the precision of matrix units to the
// device, and RDNA3's are not exact even on those, so there a sum may be off by less than any wrong term.
bool agrees_with_reference(const Launch& launch, const Operands& real, const Family& family,
                           uint32_t candidate, const LongSums& sums) {
  const Shape shape = sample_shape(real, &family == &kThin, sums);
  // Subnormal halves must not be flushed.
  const bool packed = real.left.weights || real.right.weights;
  const bool halves = !packed && real.left.tensor.scalar_type() == c10::kHalf &&
                      real.right.tensor.scalar_type() == c10::kHalf;
  const auto [left_unit, right_unit] = halves ? std::pair(0x1p-20, 0x1p10) : std::pair(1.0, 1.0);
  Operands sample{shape, real.dtype, lying_like(real.left, shape.rows, shape.depth, 1, left_unit),
                  lying_like(real.right, shape.columns, shape.depth, 2, right_unit), real.result};
  // The sample's sums would overflow float8.
  if (c10::isFloat8Type(real.result.tensor.scalar_type()))
    sample.result = new_tensor({1, 1}, c10::kFloat, launch.device());
  const at::Tensor expected = multiply_aside(launch, sample, multiply_by_strips).cpu();
  const bool exact = !packed && (family.path == tune::FastPath::kThin ||
                                 family.path == tune::FastPath::kTiles || !expected.is_floating_point());
  // Packed weights are no whole numbers, and tiles round them.
  constexpr double kShareOfTypicalSum = 1.0 / 32;
  const double leeway =
      packed ? expected.to(c10::kDouble).square().mean().sqrt().item<double>() * kShareOfTypicalSum
             : left_unit * right_unit / 4;
  const auto agrees = [&](Cuts cuts) {
    sample.cuts = cuts;
    const at::Tensor fast = multiply_aside(launch, sample, [&](Launch& aside, const Product& product) {
                              family.launch(aside, product, candidate);
                            }).cpu();
    if (exact) return at::equal(fast, expected);
    // That may also tip the rounding of a result.
    const double last_place = expected.scalar_type() == c10::kBFloat16 ? 0x1p-7 : 0x1p-10;
    return at::allclose(fast.to(c10::kDouble), expected.to(c10::kDouble), last_place, leeway);
  };
  return agrees(Cuts::kNone) && (!sums.in_segments || agrees(Cuts::kShortSegments));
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
  const Shape& shape = operands.shape;
  const LongSums sums(launch, operands, family);
  const bool thin = &family == &kThin;
  tune::TuningKey form = key_of(operands, family, tune::heuristics(launch).most_vectors, candidate);
  form.traits.append(
      {shape.rows > shape.columns ? 1 : 0, thin ? ceil_div(std::min(shape.rows, shape.columns), 4) : 0,
       store_width_of(launch, operands.result), sums.in_runs ? 1 : 0, sums.in_segments ? 1 : 0});
  return tune::is_trusted(launch, family.path, form,
                          [&] { return agrees_with_reference(launch, operands, family, candidate, sums); });
}

}  // namespace torch_vk::matmul
