// float64 products through exact products of small integers. docs/matmul.md explains the scheme.
#include "backend/runtime/allocator.h"
#include "engines/core/cells.h"
#include "engines/matmul/residue_lines.h"
#include "expr/code.h"
#include "tune/heuristics.h"

namespace torch_vk::matmul {
namespace {

// Sums of this many products of residues are whole numbers up to 2^24, which float32 holds.
constexpr int64_t kExactInFloat = 1024;
// The moduli hold sums of twice as many real products, which a complex one makes.
constexpr int64_t kLongestExactSum = 1 << 15;
constexpr int kLargestExponent = 1023;
constexpr int kGuardMargin = 32;  // 2^(64 + 55 - 114): the loss stays below 2^-55 of the bound
constexpr int kWidestShift = 30;

void for_each_span(int64_t total, int64_t most, c10::function_ref<void(Span)> visit) {
  const int64_t even =
      std::min(most, ceil_div(ceil_div(total, ceil_div(total, most)), kPackBytes) * kPackBytes);
  for (int64_t first = 0; first < total; first += even) visit({first, std::min(even, total - first)});
}

void multiply_planes(const char* name, const at::Tensor& left, const at::Tensor& right,
                     const at::Tensor& sums, bool adds) {
  Matmul planes(name, sums.device(), left.scalar_type());
  const Array earlier = planes.reads(adds ? sums : at::Tensor());
  planes.run(left, right.mT(), sums, [&](Value plane, Value row, Value column, Value sum) {
    return convert(sum, c10::kInt) + (earlier.defined() ? earlier.load({plane, row, column}) : 0);
  });
}

struct Rebuilt {
  Value number;
  Value trusted;
};

// In squared units, each element that lost bits moves the sum by less than 2^64, and the last plane's sum
// times 2^114 is at most the sum of the products' magnitudes.
Rebuilt rebuild(c10::function_ref<Value(int)> plane_sum, const Values& row, const Values& column) {
  std::string sums;
  for (int plane = 0; plane < kModuli; ++plane) sums += (plane == 0 ? "" : ", ") + plane_sum(plane).glsl();
  const Value power = row[0] + column[0] - 2 * (kUnitBits - 1);
  const Value number =
      code().define(c10::kDouble, code().call("residue_rebuild", {"int[](" + sums + ")", power.glsl()}));
  const Value lossy = row[1] + column[1];
  const Value finite = maximum(row[0], column[0]) <= kLargestExponent;
  const Value within_rounding = kGuardMargin * lossy <= plane_sum(kModuli);
  const Value spare_bits =
      call(c10::kInt, "residue_exponent", number) - power - kUnitBits - std::numeric_limits<double>::digits;
  const Value survives =
      row[2] + column[2] == 0 || (spare_bits >= 0 && lossy <= 1 << clamp(spare_bits, 0, kWidestShift));
  return {number, finite && within_rounding && survives};
}

// Stores a block of results, summing in plain emulated arithmetic those that the guard does not trust.
void finish_block(const Launch& launch, const Product& product, const Lines& left, const Lines& right,
                  const at::Tensor& sums, Span batches, Span rows, Span columns) {
  Cells stage(launch, batches.count, columns.count, rows.count);
  const Array planes = stage.reads(sums);
  const Array row_scales = stage.reads(left.scales());
  const Array column_scales = stage.reads(right.scales());
  const Values first = stage.indices({batches.first, rows.first, columns.first});
  const Value depth = stage.index(product.shape.depth);
  stage.run(
      [&](Value b, Value j, Value i) {
        const Value batch = first[0] + b;
        const Value row = first[1] + i;
        const Value column = first[2] + j;
        const auto scales_of = [&](const Array& scales, Value line) {
          return Values{scales.load({batch, line, 0}), scales.load({batch, line, 1}),
                        scales.load({batch, line, 2})};
        };
        const bool complex = c10::isComplexType(product.dtype);
        const Value parts = literal(complex ? 2 : 1);
        Variable sum(convert(0, product.sum_type()));
        Variable trusted(true);
        const auto add_part = [&](Value part) {
          const Rebuilt rebuilt = rebuild(
              [&](int plane) { return planes.load({b * kPlanes + literal(plane), i, j * parts + part}); },
              scales_of(row_scales, row), scales_of(column_scales, column * parts + part));
          sum = complex ? make_complex(imag(sum), rebuilt.number) : rebuilt.number;
          trusted = trusted && rebuilt.trusted;
        };
        outside_main_loop([&] { loop(0, parts, add_part); });
        when(!trusted, [&] { sum = dot_in_runs(product, batch, row, column, 0, depth); });
        outside_main_loop([&] { product.store(batch, row, column, {sum}); });
      },
      product.shape.depth);
}

void multiply_in_blocks(Launch& launch, const Product& product) {
  const Shape& shape = product.shape;
  const ScalarType small = has_matrix_units(launch, c10::kChar) ? c10::kChar : c10::kFloat;
  launch.specialize(small);
  const int64_t parts = c10::isComplexType(product.dtype) ? 2 : 1;
  const Lines left(launch, product, false);
  const Lines right(launch, product, true);

  // Each of the three workspaces takes at most 80 MiB, or half of that on a small device.
  constexpr int64_t kBlockSide = 1024;
  constexpr uint64_t kSmallDeviceBytes = uint64_t{2} << 30;
  const int64_t side = kBlockSide / (launch.capabilities().total_memory > kSmallDeviceBytes ? 1 : 2);
  const int64_t most_depth = kExactInFloat * (small == c10::kChar ? 4 : 1);
  const int64_t height = std::min(shape.rows, side);
  const int64_t width = std::min(shape.columns * parts, side);
  const int64_t length = std::min(shape.depth * parts, kExactInFloat);
  const int64_t most_batches =
      side * kExactInFloat / std::max({height * width, height * length, width * length});
  const int64_t deep =
      small == c10::kChar ? ceil_div(std::min(shape.depth * parts, most_depth), kExactInFloat) : 1;

  for_each_span(shape.batches, std::max<int64_t>(most_batches / deep, 1), [&](Span batches) {
    for_each_span(shape.rows, side, [&](Span rows) {
      for_each_span(shape.columns, side / parts, [&](Span columns) {
        const Span real_columns{columns.first * parts, columns.count * parts};
        const at::Tensor sums =
            new_tensor({batches.count * kPlanes, rows.count, real_columns.count}, c10::kInt, launch.device());
        for_each_span(shape.depth * parts, most_depth, [&](Span depth) {
          multiply_planes(launch.name(), left.split(batches, rows, depth, small),
                          right.split(batches, real_columns, depth, small), sums, depth.first > 0);
        });
        finish_block(launch, product, left, right, sums, batches, rows, columns);
      });
    });
  });
}

}  // namespace

bool residues_pay(const Launch& launch, const Shape& shape, ScalarType dtype) {
  const tune::Heuristics& heuristics = tune::heuristics(launch);
  if (c10::toRealValueType(dtype) != c10::kDouble) return false;
  const int64_t side = std::min({shape.rows, shape.columns, shape.depth});
  if (launch.emulates(dtype))
    return side >= heuristics.least_residue_side &&
           shape.results() * shape.depth >= heuristics.least_residue_terms;
  return launch.capabilities().slow_float64 && side >= heuristics.least_native_residue_side &&
         has_matrix_units(launch, c10::kChar);
}

void multiply_by_residues(Launch& launch, const Product& product) {
  const int64_t longest = std::min(kLongestExactSum, longest_sum(launch));
  const int64_t least_parts = ceil_div(product.shape.depth, longest);
  if (launch.specialize(least_parts == 1)) return multiply_in_blocks(launch, product);

  // A sum too long for the moduli is cut into parts, which pass as further batches, padded with zeros.
  const SplitK parts(launch, product, least_parts, longest);
  const Divisor batches = launch.divisor(product.shape.batches);
  const auto padded = [&](Value matrix, Value k, c10::function_ref<Value(Value batch, Value k)> element) {
    const std::pair<Value, Value> place = batches.divmod(matrix);
    const Value whole_k = parts.begin(place.first) + k;
    return value_if(
        whole_k < parts.end(place.first, place.second), [&] { return element(place.second, whole_k); }, 0);
  };
  const auto left = [&](Value matrix, Value row, Value k) {
    return padded(matrix, k, [&](Value batch, Value whole_k) { return product.left(batch, row, whole_k); });
  };
  const auto right = [&](Value matrix, Value k, Value column) {
    return padded(matrix, k,
                  [&](Value batch, Value whole_k) { return product.right(batch, whole_k, column); });
  };
  const auto store = [&](Value matrix, Value row, Value column, const Values& sums) {
    const auto [part, batch] = batches.divmod(matrix);
    parts.store(part, batch, row, column, sums);
  };
  Shape shape = product.shape;
  shape.batches *= parts.count();
  shape.depth = parts.length();
  Launch stage = launch;
  multiply_in_blocks(stage, {shape, product.dtype, left, right, store});
  parts.merge(launch);
}

}  // namespace torch_vk::matmul
