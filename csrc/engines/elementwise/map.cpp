#include "engines/elementwise/map.h"

#include "tune/heuristics.h"

namespace torch_vk {
namespace {

constexpr int kTileSide = 32;
constexpr int kTilePitch = kTileSide + 1;  // spreads a column over the banks of workgroup memory
constexpr int kTileThreads = 256;
constexpr int kTileRounds = kTileSide * kTileSide / kTileThreads;

}  // namespace

void Map::run(Keyed<void()> unkeyed, int64_t repeats) {
  const Dims dims = coalesce(DimSet().set(), /*by_output=*/true);
  if (dims.count == 0) return;
  const auto formula = specialize(unkeyed);
  const bool small = is_small();
  const bool bound_by_memory = !small && repeats <= 1;
  if (const auto crossing = bound_by_memory ? find_crossing(dims) : std::nullopt) {
    run_in_tiles(dims, *crossing, formula);
    return;
  }
  // A thread that stored a pack's elements one by one would keep its neighbours' stores far from its own.
  const bool stores_singly =
      plans_for_gpu() && written_count() > std::ranges::count_if(operands_, &StridedOperand::is_output);
  const Packs steps(*this, dims, {}, bound_by_memory && !stores_singly, small ? 4 : 1);
  const uint32_t threads = tune::heuristics(*this).map_threads;
  const Value count = index(steps.count());
  const auto rounds = static_cast<double>(std::max<int64_t>(repeats, steps.width()));
  dispatch({ceil_div(steps.count(), threads), threads, rounds}, [&] {
    const Value step = global_index();
    when(step < count, [&] { steps.visit(step, {}, formula); });
  });
}

std::optional<Map::Crossing> Map::find_crossing(const Dims& dims) const {
  if (!plans_for_gpu() || dims.sizes[0] < kTileSide / 2) return std::nullopt;
  for (size_t k = 0; k < operands_.size(); ++k) {
    const StridedOperand& strided = operands_[k];
    // A tile of 16-byte elements would not fit in 16 KiB.
    if (!strided.pointer.defined() || strided.is_output ||
        c10::elementSize(strided.pointer.dtype()) == kPackBytes)
      continue;
    for (size_t dim = 1; dim < dims.sizes.size() && strided.strides[dims.origins[0]] > 1; ++dim) {
      if (strided.strides[dims.origins[dim]] == 1 && dims.sizes[dim] >= kTileSide / 2)
        return Crossing{k, dim};
    }
  }
  return std::nullopt;
}

// A workgroup turns a tile of that input in its own memory, so that both reads and writes run along memory.
void Map::run_in_tiles(Dims dims, Crossing crossing, Statements formula) {
  std::swap(dims.sizes[1], dims.sizes[crossing.dim]);
  std::swap(dims.origins[1], dims.origins[crossing.dim]);
  const Dims tiles = dims.in_blocks({kTileSide, kTileSide});
  const Walk walk(*this, tiles, 2);
  const Value width = index(dims.sizes[0]);
  const Value height = index(dims.sizes[1]);
  const StridedOperand& turned = operands_[specialize(crossing.strided)];

  dispatch({tiles.count, kTileThreads, kTileRounds}, [&] {
    const Values tile_at = walk.coordinates(group_index());
    const LocalArray tile(LocalArray::kWorkgroup, turned.pointer.dtype(), int64_t{kTileSide} * kTilePitch);
    const auto sweep = [&](bool along_x, c10::function_ref<void(const Values& at, Value cell)> body) {
      const Value fast = thread_index() & (kTileSide - 1);
      loop(0, kTileRounds, [&](Value round) {
        const Value slow = thread_index() / kTileSide + round * (kTileSide / kTileRounds);
        const auto [x, y] = along_x ? std::pair(fast, slow) : std::pair(slow, fast);
        Values at = tile_at;
        at[0] = at[0] * kTileSide + x;
        at[1] = at[1] * kTileSide + y;
        const Value cell = y * kTilePitch + x;
        when(at[0] < width && at[1] < height, [&] { body(at, cell); });
      });
    };

    sweep(/*along_x=*/false, [&](const Values& at, Value cell) {
      tile.set(cell, turned.pointer.load(walk.offset(crossing.strided, at)));
    });
    barrier();
    sweep(/*along_x=*/true, [&](const Values& at, Value cell) {
      const Binding binding = bind(
          {{&walk, at}}, [&](size_t strided) { return strided == crossing.strided ? tile[cell] : Value(); });
      formula();
    });
  });
}

}  // namespace torch_vk
