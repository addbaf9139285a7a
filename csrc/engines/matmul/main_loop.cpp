#include "engines/matmul/main_loop.h"

#include "tune/heuristics.h"

namespace torch_vk::matmul {

MainLoop::MainLoop(const Product& product, const KeyedLayouts& layouts, const Tiles& tiles,
                   const Tiles::Place& place, const Specialized<TileSize>& size, const BlockMma& mma)
    : size_(size), mma_(mma) {
  // A pack across k has a scale for each element.
  const bool many_scales = !mma.intake(kLeft).along_k && !mma.intake(kRight).along_k;
  for (const Side side : {kLeft, kRight}) {
    const bool left = side == kLeft;
    TileLoader& loader = loaders_.emplace_back(
        *(left ? product.left_view : product.right_view), layouts[side],
        TileLoader::Tile{place.batch, left ? place.row : place.column, left ? tiles.rows() : tiles.columns(),
                         size.lines[side], size.depth},
        mma.intake(side), TileLoader::Crew{thread_index(), size.threads});
    loader.packs().keep_terms(size.depth, size.buffers);
    if (product.scale_to_half)
      loader.scale_to_halves(many_scales,
                             [&](Value line) { return product.scale_to_half(side, place.batch, line); });
  }
  whole_until_ = minimum(loaders_[kLeft].packs().whole_until(tiles.parts().depth(place.batch)),
                         loaders_[kRight].packs().whole_until(tiles.parts().depth(place.batch)));
}

void MainLoop::describe(Value first_k, Value end, Value buffer) const {
  for (const TileLoader& loader : loaders_) loader.packs().describe(first_k, end, buffer);
}

void MainLoop::fetch(Value first_k, Value end, Value buffer) const {
  for (const TileLoader& loader : loaders_) loader.fetch(first_k, end, buffer);
}

void MainLoop::sweep(Value begin, Value end) const {
  const Value depth = literal(size_.depth);
  const Value last_whole = minimum(end, whole_until_) - depth;
  Variable buffer(0);
  const auto fetch_slice = [&](Value first_k) {
    when(
        first_k <= last_whole, [&] { fetch(first_k, {}, buffer); },
        [&] { outside_main_loop([&] { fetch(first_k, end, buffer); }); });
  };
  outside_main_loop([&] {
    describe(begin, end, 0);
    barrier();
    if (!size_.prefetches) return;
    fetch(begin, end, 0);
    barrier();
  });
  loop(begin, end, depth, [&](Value first_k) {
    const Value next = first_k + depth;
    if (!size_.prefetches) fetch_slice(first_k);
    for (const Side side : {kLeft, kRight}) {
      loaders_[side].unload(
          [&](Value line, Value k, c10::ArrayRef<Pack> packs) { mma_.put(side, buffer, line, k, packs); });
    }
    if (size_.prefetches) describe(next, end, buffer);
    barrier();
    size_.prefetches ? fetch_slice(next) : describe(next, end, buffer);
    mma_.multiply(buffer, end - first_k);
    if (size_.buffers == 1) {
      barrier();
    } else {
      buffer = 1 - buffer;
    }
  });
  if (size_.buffers > 1) barrier();
}

tune::Tiling oriented(tune::Tiling tiling, const Shape& shape) {
  if (shape.rows > shape.columns) {
    std::ranges::reverse(tiling.grid);
    std::ranges::reverse(tiling.block);
  }
  return tiling;
}

tune::Candidates tile_candidates(const Launch& launch, const Operands& operands, size_t count, int sum_bytes,
                                 c10::function_ref<std::optional<TileSize>(size_t)> size_of) {
  constexpr int kSmallTileArea = 64 * 64;
  constexpr int kTermBytes = 32;  // in a PackLoader's table
  const vulkan::Capabilities& device = launch.capabilities();
  const Shape& shape = operands.shape;
  const tune::Heuristics& heuristics = tune::heuristics(launch);
  const int tables =
      (FactorLayout(operands.left).stepped ? 0 : 1) + (FactorLayout(operands.right).stepped ? 0 : 1);
  const int decoding = operands.left.weights || operands.right.weights ? WeightFormat::kTableBytes : 0;
  const int64_t parts = parts_for_tiles(launch, shape);

  // Ranked by faults, the gravest first. Among tiles that are all too large, the smallest is best.
  c10::SmallVector<std::tuple<bool, bool, int64_t, uint32_t>, 12> ranked;
  for (uint32_t candidate = 0; candidate < count; ++candidate) {
    const std::optional<TileSize> size = size_of(candidate);
    if (!size || std::cmp_greater(size->threads, device.max_workgroup_size) ||
        std::cmp_greater(size->shared_bytes + tables * size->buffers * size->depth * kTermBytes + decoding,
                         device.max_shared_bytes)) {
      continue;
    }
    const auto [height, width] = size->lines;
    const int64_t tiles = shape.batches * ceil_div(shape.rows, height) * ceil_div(shape.columns, width);
    const bool hollow = shape.rows * 2 <= height || shape.columns * 2 <= width;
    const bool crowded = std::cmp_greater(
        height * width / size->threads * c10::elementSize(compute_type(operands.dtype)), sum_bytes);
    // Such a tile spills, and some of these drivers refuse it or hang.
    if (crowded && device.mobile) continue;
    const bool idle = tiles * parts < heuristics.tiles_to_balance / 2 && height * width > kSmallTileArea;
    ranked.emplace_back(hollow, crowded || idle, hollow ? height * width : 0, candidate);
  }
  std::ranges::sort(ranked);
  tune::Candidates candidates;
  for (const auto& [hollow, flawed, area, candidate] : ranked) {
    if (!hollow || candidates.empty() || choices().candidate >= 0) candidates.push_back(candidate);
  }
  return candidates;
}

}  // namespace torch_vk::matmul
