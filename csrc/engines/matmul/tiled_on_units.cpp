// Tiles on the matrix units: each subgroup holds a block of matrices of sums.
#include "engines/matmul/kernels.h"
#include "engines/matmul/main_loop.h"
#include "engines/matmul/units.h"
#include "expr/code.h"
#include "tune/heuristics.h"

namespace torch_vk::matmul {
namespace {

// A factor moves as raw packs, and keeps its direction, unless it is turned or has to be gathered.
BlockMma::Intake unit_intake(const UnitShape& unit, const tune::Tiling& tiling, const FactorLayout& layout) {
  if (!layout.packing.possible || layout.along_k) return {unit.width, true, layout.along_k};
  const int stack = tiling.turned ? static_cast<int>(4 / c10::elementSize(unit.dtype)) : 1;
  return {unit.width, false, tiling.turned != 0, stack};
}

bool shared_along_k(const BlockMma::Intake& intake) { return intake.along_k || intake.stack > 1; }

// Rows, and their length.
std::pair<int, int> shared_sizes(const BlockMma::Intake& intake, int lines, int depth) {
  return shared_along_k(intake) ? std::pair(lines, depth) : std::pair(depth, lines);
}

struct UnitTile {
  UnitTile(const vulkan::Capabilities& device, ScalarType dtype, const tune::Tiling& tiling,
           const FactorLayout& left, const FactorLayout& right)
      : unit(device, dtype, tiling.wide),
        tiling(tiling),
        intakes{unit_intake(unit, tiling, left), unit_intake(unit, tiling, right)},
        size{{tiling.grid[kLeft] * tiling.block[kLeft] * unit.rows,
              tiling.grid[kRight] * tiling.block[kRight] * unit.columns},
             tiling.depth / static_cast<int>(c10::elementSize(dtype)),
             tiling.grid[kLeft] * tiling.grid[kRight] * unit.threads,
             1,
             tiling.grid[kLeft] * tiling.grid[kRight] * unit.rows * unit.columns * 4,
             tiling.prefetches} {
    for (const Side side : {kLeft, kRight}) {
      const auto [rows, length] = shared_sizes(intakes[side], size.lines[side], size.depth);
      size.shared_bytes += SharedTile::bytes(unit, rows, length);
    }
  }

  UnitShape unit;
  tune::Tiling tiling;
  std::array<BlockMma::Intake, 2> intakes;
  TileSize size;
};

class UnitSums final : public BlockMma {
 public:
  UnitSums(ScalarType dtype, const Specialized<tune::Tiling>& tiling, const KeyedLayouts& layouts)
      : tile_(code().capabilities, dtype, tiling, layouts[kLeft], layouts[kRight]),
        shared_{new_shared(kLeft), new_shared(kRight)},
        first_(first_lines()),
        sums_(Fragments::kSum, tiling.block[kLeft] * tiling.block[kRight]),
        corners_(LocalArray::kWorkgroup, dtype, tile_.size.threads / tile_.unit.threads * area()) {
    sums_.clear();
  }

  Intake intake(Side side) const override { return tile_.intakes[side]; }

  void put(Side side, Value /*buffer*/, Value line, Value k, c10::ArrayRef<Pack> packs) const override {
    if (intake(side).along_k) return shared_[side].put(line, k, packs[0]);
    if (packs.size() == 1) return shared_[side].put(k, line, packs[0]);
    std::vector<Pack> layers;
    for (const Pack& pack : packs) layers.push_back(pack.converted(tile_.unit.dtype, tile_.unit.width));
    unroll(tile_.unit.width, [&](Value lane) {
      const Pack word(tile_.unit.dtype);
      for (size_t layer = 0; layer < layers.size(); ++layer)
        word.insert_raw(literal(layer), layers[layer].raw(lane));
      shared_[side].put_word(line + lane, k, word);
    });
  }

  void multiply(Value /*buffer*/, Value terms_left) const override {
    each_step(tile_.size.depth / tile_.unit.depth, [&](Value step) {
      multiply_step(step * literal(tile_.unit.depth));
      if (!tile_.tiling.prefetches) sums_.finish_products(terms_left < 0, corners_);
    });
  }

  void carry(SavedSums& saved) const {
    sums_.carry(saved, tile_.unit, corners_, corner(), tile_.unit.columns);
  }

  void store(const Tiles& tiles, const Tiles::Place& place) const {
    const UnitShape& unit = tile_.unit;
    const int length = std::clamp(area() / unit.threads, 4, kMostStored);
    const Value own = corner();
    const int count = tile_.tiling.block[kLeft] * tile_.tiling.block[kRight];
    // A rolled loop keeps the epilogue in one copy.
    loop(0, literal(count), [&](Value number) {
      unroll(count, [&](Value held) {
        when(held == number, [&] { sums_.store(held, unit, corners_, own, unit.columns); });
      });
      subgroup_barrier();
      const std::pair<Value, Value> fragment = split_bits(number, tile_.tiling.block[kRight]);
      const Value top = line_at(kLeft, fragment.first);
      const Value side = line_at(kRight, fragment.second);
      loop(lane_index(), literal(area() / length), literal(unit.threads), [&](Value run) {
        const Value first = run * literal(length);
        Values sums;
        for (int lane = 0; lane < length; ++lane) sums.push_back(corners_[own + first + literal(lane)] + 0);
        const auto [row, column] = split_bits(first, unit.columns);
        tiles.store(place, top + row, side + column, sums);
      });
      subgroup_barrier();
    });
  }

 private:
  void multiply_step(Value k) const {
    const tune::Tiling& tiling = tile_.tiling;
    const Fragments rights(Fragments::kRightFactor, tiling.block[kRight]);
    unroll(tiling.block[kRight], [&](Value j) {
      rights.load(j, shared_[kRight], line_at(kRight, j), k, shared_along_k(intake(kRight)));
    });
    unroll(tiling.block[kLeft], [&](Value i) {
      const Fragments left(Fragments::kLeftFactor, 1);
      left.load(0, shared_[kLeft], line_at(kLeft, i), k, shared_along_k(intake(kLeft)));
      unroll(tiling.block[kRight],
             [&](Value j) { sums_.add_product(i * literal(tiling.block[kRight]) + j, left, 0, rights, j); });
    });
  }

  int area() const { return tile_.unit.rows * tile_.unit.columns; }
  Value corner() const { return subgroup_index() * literal(area()); }

  std::array<Value, 2> first_lines() const {
    const auto [down, across] = split_bits(subgroup_index(), tile_.tiling.grid[kRight]);
    return {down * literal(tile_.tiling.block[kLeft] * tile_.unit.rows),
            across * literal(tile_.tiling.block[kRight] * tile_.unit.columns)};
  }

  SharedTile new_shared(Side side) const {
    const auto [rows, length] = shared_sizes(intake(side), tile_.size.lines[side], tile_.size.depth);
    return {tile_.unit, rows, length};
  }

  Value line_at(Side side, Value number) const {
    return first_[side] + number * literal(side == kLeft ? tile_.unit.rows : tile_.unit.columns);
  }

  UnitTile tile_;
  std::array<SharedTile, 2> shared_;
  std::array<Value, 2> first_;
  Fragments sums_;
  LocalArray corners_;  // room for one matrix of sums from each subgroup
};

c10::ArrayRef<tune::Tiling> tilings_of(const Launch& launch) {
  if (has_narrow_units(launch)) return tune::kNarrowUnitTilings;
  return tune::kUnitTilings;
}

tune::Tiling unit_tiling(const Launch& launch, size_t candidate, const Shape& shape) {
  const tune::Tiling listed = tilings_of(launch).at(candidate);
  // Where a matrix of sums is not square, a block that is turned would need more registers.
  return has_narrow_units(launch) ? listed : oriented(listed, shape);
}

// Narrow subgroups have no registers to spare for a factor that comes element by element.
int sum_bytes_for(const Launch& launch, const Operands& operands) {
  constexpr int kBesideGathering = 64;
  const auto comes_in_packs = [&](const Matrices& factor) {
    const FactorLayout layout(factor);
    return layout.stepped && layout.packing.possible && (layout.along_k || operands.dtype != c10::kChar);
  };
  const bool gathers = !comes_in_packs(operands.left) || !comes_in_packs(operands.right);
  return has_narrow_units(launch) && gathers ? kBesideGathering : tune::heuristics(launch).unit_sum_bytes;
}

tune::Candidates unit_candidates(const Launch& launch, const Operands& operands) {
  return tile_candidates(
      launch, operands, tilings_of(launch).size(), sum_bytes_for(launch, operands),
      [&](size_t candidate) -> std::optional<TileSize> {
        const tune::Tiling tiling = unit_tiling(launch, candidate, operands.shape);
        if (UnitShape(launch.capabilities(), operands.dtype, tiling.wide).rows == 0) return {};
        const UnitTile tile(launch.capabilities(), operands.dtype, tiling, FactorLayout(operands.left),
                            FactorLayout(operands.right));
        if (tile.tiling.turned && tile.intakes[kLeft].along_k && tile.intakes[kRight].along_k) return {};
        return tile.size;
      });
}

void multiply_on_units(Launch& launch, const Product& product, uint32_t candidate) {
  const ScalarType dtype = launch.specialize(product.dtype);
  const auto tiling = launch.specialize(unit_tiling(launch, candidate, product.shape));
  const KeyedLayouts layouts = specialize_layouts(launch, product);
  const UnitTile tile(launch.capabilities(), dtype, tiling, layouts[kLeft], layouts[kRight]);
  const auto size = launch.specialize(tile.size);
  const SplitK parts = split_for_tiles(launch, product);
  Tiles tiles(launch, product, size.lines[kLeft], size.lines[kRight], parts);
  LoopSegments segments =
      tiles.segments(size.threads, /*on_units=*/true, size.lines[kLeft] * size.lines[kRight] / size.threads);
  tiles.run(segments, [&](const Tiles::Place& place) {
    declare_units(tile.unit);
    const UnitSums sums(dtype, tiling, layouts);
    const MainLoop main_loop(product, layouts, tiles, place, size, sums);
    const Value begin = parts.begin(place.part);
    const std::pair<Value, Value> segment = segments.share(begin, begin, parts.end(place.part, place.batch));
    segments.carry_through([&](SavedSums& saved) { sums.carry(saved); },
                           [&] { main_loop.sweep(segment.first, segment.second); });
    outside_main_loop([&] { sums.store(tiles, place); });
  });
}

}  // namespace

const Family kOnUnits{"matmul_on_units", tune::FastPath::kMatrixUnits, unit_candidates, multiply_on_units};

}  // namespace torch_vk::matmul
