#include "engines/matmul/product.h"

#include "backend/runtime/allocator.h"
#include "engines/core/cells.h"
#include "engines/core/fold.h"
#include "tune/heuristics.h"

namespace torch_vk::matmul {
namespace {

// A multiple of every slice's depth, so that packs along k stay aligned.
constexpr int64_t kPartUnit = 256;
constexpr int kNominalTile = 128;

}  // namespace

int store_width_of(const Launch& launch, const Matrices& result) {
  constexpr int kFewest = 4;
  const int most = std::min(kMostStored, pack_width(result.tensor.scalar_type()));
  for (const int width : {most, std::min(most, kFewest)}) {
    const Packing packing = launch.plans_for_gpu() ? result.packing(width) : Packing();
    if (packing.aligned && !packing.ragged) return width;
  }
  return 1;
}

bool sums_in_runs(ScalarType dtype, int64_t terms) {
  return c10::toRealValueType(dtype) == c10::kFloat && terms > kLongestPlainSum;
}

int64_t longest_sum(const Launch& launch) {
  constexpr int64_t kLongest = 1 << 15;
  constexpr int64_t kLongestInShortLoops = 1 << 13;
  return launch.capabilities().cuts_long_loops ? kLongestInShortLoops : kLongest;
}

double term_cost(const Launch& launch, ScalarType dtype, bool on_units) {
  // In simple operations, for the watchdog.
  constexpr double kOnUnits = 0.5;
  constexpr double kNarrow = 2;
  constexpr double kInt64 = 8;
  constexpr double kFloat64 = 32;
  constexpr double kEmulationFactor = 4;
  constexpr double kProductsInComplex = 4;
  if (on_units) return kOnUnits;
  const ScalarType part = c10::toRealValueType(dtype);
  const double real = part == c10::kDouble ? kFloat64 : part == c10::kLong ? kInt64 : kNarrow;
  return real * (launch.emulates(dtype) ? kEmulationFactor : 1) *
         (c10::isComplexType(dtype) ? kProductsInComplex : 1);
}

KeyedLayouts specialize_layouts(Launch& launch, const Product& product) {
  return {launch.specialize(FactorLayout(product.left_view->matrices())),
          launch.specialize(FactorLayout(product.right_view->matrices()))};
}

void with_product(Launch& launch, const Operands& operands, Matmul::Epilogue unkeyed_finish,
                  c10::function_ref<void(const Product&)> use) {
  launch.specialize(compute_type(operands.dtype));
  const auto finish = launch.specialize(unkeyed_finish);
  const View left(launch, operands.left, false);
  const View right(launch, operands.right, false);
  const View result(launch, operands.result, true);
  const auto left_at = [&](Value batch, Value row, Value k) { return left.load(batch, row, k); };
  const auto right_at = [&](Value batch, Value k, Value column) { return right.load(batch, column, k); };
  const auto store = [&](Value batch, Value row, Value column, const Values& sums) {
    const View::Place place = result.at(batch, row, column);
    result.if_exists(place, [&] {
      Values results;
      for (size_t j = 0; j < sums.size(); ++j)
        results.push_back(finish(batch, row, column + literal(j), sums[j]));
      if (operands.fused != nullptr) {
        operands.fused->run(place.offset, results);
        if (!operands.fused->keeps_result()) return;
      }
      const Pack pack(result.pointer());
      pack.fill(static_cast<int>(sums.size()), [&](int j) { return results[j]; });
      result.pointer().store_raw(place.offset, static_cast<int>(sums.size()), pack.glsl());
    });
  };
  use({operands.shape, operands.dtype, left_at, right_at, store, store_width_of(launch, operands.result),
       &left, &right, operands.cuts});
}

SplitK::SplitK(Launch& launch, const Product& product, int64_t wanted, int64_t longest)
    : product_(product),
      length_(std::clamp(
          ceil_div(product.shape.depth, (product.cuts == Cuts::kAsNeeded ? wanted : 1) * kPartUnit) *
              kPartUnit,
          std::min(tune::heuristics(launch).least_part, longest), longest)),
      count_(std::max<int64_t>(ceil_div(product.shape.depth, length_), 1)),
      step_(launch.index(length_)),
      depth_(launch.index(product.shape.depth)) {
  const Shape& shape = product.shape;
  const at::Tensor partial = count_ == 1 ? at::Tensor()
                                         : new_tensor({count_, shape.batches, shape.rows, shape.columns},
                                                      product.sum_type(), launch.device());
  partial_ = launch.writes(partial.defined() && may_be_empty() ? partial.zero_() : partial);
  length_ = std::min(length_, shape.depth);
}

Value SplitK::depth(Value batch) const {
  return may_be_empty() ? product_.left_view->depth(batch, depth_) : depth_;
}

Value SplitK::end(Value part, Value batch) const {
  const Value last = minimum(begin(part) + step_, depth(batch));
  return may_be_empty() ? maximum(last, begin(part)) : last;
}

void SplitK::store(Value part, Value batch, Value row, Value column, const Values& sums) const {
  if (!partial_.defined()) return product_.store(batch, row, column, sums);
  const Value first = partial_.offset({part, batch, row, column});
  for (size_t j = 0; j < sums.size(); ++j) partial_.pointer().store(first + literal(j), sums[j]);
}

void SplitK::merge(Launch& launch) const {
  if (count_ == 1) return;
  const Shape& shape = product_.shape;
  Cells cells(launch, shape.batches, shape.columns, shape.rows);
  cells.specialize(static_cast<bool>(product_.scale_to_half));
  cells.run(
      [&](Value batch, Value column, Value row) {
        const Fold fold = Fold::sum(product_.sum_type());
        Variables sum(fold.zeros());
        loop(0, partial_.size(0), [&](Value part) {
          fold.absorb(sum, true, fold.lift({partial_.load({part, batch, row, column})}));
        });
        product_.store(batch, row, column, fold.result(sum));
      },
      count_);
}

int64_t parts_for_tiles(const Launch& launch, const Shape& shape) {
  const tune::Heuristics& heuristics = tune::heuristics(launch);
  if (shape.depth < heuristics.least_split_depth) return 1;
  const int64_t tiles =
      shape.batches * ceil_div(shape.rows, kNominalTile) * ceil_div(shape.columns, kNominalTile);
  // A part's sums pass through memory, which short parts repay only if the device would be idle.
  const int64_t to_fill = std::min(heuristics.tiles_to_fill / tiles, shape.depth / heuristics.least_part);
  const int64_t to_balance =
      std::min(heuristics.tiles_to_balance / tiles, shape.depth / heuristics.least_balancing_part);
  return std::max<int64_t>({to_fill, to_balance, 1});
}

SplitK split_for_tiles(Launch& launch, const Product& product) {
  return {launch, product, parts_for_tiles(launch, product.shape), longest_sum(launch)};
}

Tiles::Tiles(Launch& launch, const Product& product, int height, int width, const SplitK& parts)
    : launch_(launch),
      product_(product),
      height_(launch.specialize(height)),
      width_(launch.specialize(width)),
      count_(product.shape.batches * ceil_div(product.shape.rows, height) *
             ceil_div(product.shape.columns, width)),
      parts_(parts),
      rows_(launch.index(product.shape.rows)),
      columns_(launch.index(product.shape.columns)) {}

void Tiles::run(int threads, int depth, Keyed<void(const Place&)> formula) {
  LoopSegments one({groups(), static_cast<uint32_t>(threads),
                    static_cast<double>(parts_.length()) / launch_.specialize(depth)});
  run(one, formula);
}

LoopSegments Tiles::segments(int threads, bool on_units, int carried) const {
  constexpr double kLoadCost = 8;
  constexpr int64_t kEpilogueTerms = 64;
  const double step =
      height_ * width_ * term_cost(launch_, product_.dtype, on_units) + (height_ + width_) * kLoadCost;
  const double thread_cost = static_cast<double>(parts_.length() + kEpilogueTerms) * step / threads;
  return {launch_,         {groups(), static_cast<uint32_t>(threads), 1, thread_cost},
          parts_.length(), product_.sum_type(),
          carried,         product_.cuts == Cuts::kShortSegments};
}

void Tiles::run(LoopSegments& segments, Keyed<void(const Place&)> unkeyed) {
  Launch stage = launch_;
  // The tiles of the shorter side run together, so that the larger factor comes from memory once.
  const int64_t down = ceil_div(product_.shape.rows, height_);
  const int64_t across = ceil_div(product_.shape.columns, width_);
  const Value downwards = stage.scalar(down < across, c10::kBool);
  const Divisor inner = stage.divisor(std::min(down, across));
  const Divisor outer = stage.divisor(std::max(down, across));
  const Divisor batches = stage.divisor(product_.shape.batches);
  const auto formula = stage.specialize(unkeyed);
  stage.specialize(product_.store_width);
  stage.specialize(static_cast<bool>(product_.scale_to_half));
  segments.dispatch(stage, [&] {
    const auto [strip, fast] = inner.divmod(group_index());
    const auto [matrix, slow] = outer.divmod(strip);
    const auto [part, batch] = batches.divmod(matrix);
    if (parts_.may_be_empty()) when(parts_.begin(part) >= parts_.depth(batch), end_thread);
    formula({part, batch, select(downwards, fast, slow) * literal(height_),
             select(downwards, slow, fast) * literal(width_)});
  });
  parts_.merge(launch_);
}

void Tiles::store(const Place& place, Value i, Value j, const Values& sums) const {
  const size_t width = std::min<size_t>(sums.size(), product_.store_width);
  for (size_t first = 0; first < sums.size(); first += width) {
    const Value row = place.row + i;
    const Value column = place.column + j + literal(first);
    when(row < rows_ && column < columns_, [&] {
      parts_.store(place.part, place.batch, row, column,
                   Values(sums.begin() + first, sums.begin() + first + width));
    });
  }
}

}  // namespace torch_vk::matmul
