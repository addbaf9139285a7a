#include "engines/matmul/main_loop.h"

#include <bit>

#include "tune/heuristics.h"

namespace torch_vk::matmul {

void MainLoop::add_to_key(Launch& launch, const Product& product) {
  for (const View* view : {product.left_view, product.right_view})
    launch.specialize(FactorLayout(view->matrices()).key());
}

MainLoop::MainLoop(const Product& product, const Tiles& tiles, const Tiles::Place& place,
                   const TileSize& size, const BlockMma& mma)
    : size_(size), mma_(mma) {
  add_loads(kLeft, *product.left_view, place.batch, place.row, tiles.rows());
  add_loads(kRight, *product.right_view, place.batch, place.column, tiles.columns());
  whole_until_ = minimum(loaders_[kLeft].whole_until(tiles.parts().depth()),
                         loaders_[kRight].whole_until(tiles.parts().depth()));
}

void MainLoop::add_loads(Side side, const View& view, Value batch, Value first_line, Value lines) {
  const BlockMma::Intake intake = mma_.intake(side);
  TileLoader& loader = loaders_.emplace_back(view, batch, lines, intake.width, intake.along_k);
  loader.keep_terms(size_.depth, size_.buffers);
  const int cell_lines = intake.along_k ? 1 : intake.width;
  const int cell_terms = intake.along_k ? intake.width : intake.stack;
  const int cells = size_.lines[side] / cell_lines * (size_.depth / cell_terms);
  const int run = intake.threads_along_k ? size_.depth / cell_terms : size_.lines[side] / cell_lines;
  for (int done = 0; done < cells; done += size_.threads) {
    // All of these are powers of two, and split so that a driver sees what the thread's cells share.
    const Value fast = (thread_index() & literal(run - 1)) + literal(done % run);
    const Value slow = (thread_index() >> literal(std::countr_zero<unsigned>(run))) + literal(done / run);
    Load load{side, (intake.threads_along_k ? slow : fast) * literal(cell_lines),
              (intake.threads_along_k ? fast : slow) * literal(cell_terms),
              cells < size_.threads ? thread_index() < literal(cells) : Value()};
    for (int layer = 0; layer < intake.stack; ++layer) {
      load.cells.push_back(loader.cell(first_line + load.line, load.k + literal(layer)));
      load.packs.push_back(loader.new_pack());
    }
    loads_.push_back(std::move(load));
  }
}

void MainLoop::each_load(c10::function_ref<void(const Load&)> body) const {
  for (const Load& load : loads_) load.needed.defined() ? when(load.needed, [&] { body(load); }) : body(load);
}

void MainLoop::describe(Value first_k, Value end, Value buffer) const {
  for (const TileLoader& loader : loaders_) loader.describe(first_k, end, buffer);
}

void MainLoop::fetch(Value first_k, Value end, Value buffer) const {
  each_load([&](const Load& load) {
    for (size_t i = 0; i < load.cells.size(); ++i)
      loaders_[load.side].load(load.cells[i], first_k, end, buffer, load.packs[i]);
  });
}

void MainLoop::sweep(Value begin, Value end) const {
  const Value depth = literal(size_.depth);
  const Value last_whole = minimum(end, whole_until_) - depth;
  outside_main_loop([&] {
    describe(begin, end, 0);
    barrier();
    fetch(begin, end, 0);
    barrier();
  });
  Variable buffer(0);
  loop(begin, end, depth, [&](Value first_k) {
    const Value next = first_k + depth;
    each_load([&](const Load& load) { mma_.put(load.side, buffer, load.line, load.k, load.packs); });
    describe(next, end, buffer);
    barrier();
    when(
        next <= last_whole, [&] { fetch(next, {}, buffer); },
        [&] { outside_main_loop([&] { fetch(next, end, buffer); }); });
    mma_.multiply(buffer);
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
    std::swap(tiling.down, tiling.across);
    std::swap(tiling.rows, tiling.columns);
  }
  return tiling;
}

tune::Candidates tile_candidates(const Launch& launch, const Operands& operands, size_t count, int sum_bytes,
                                 c10::function_ref<std::optional<TileSize>(size_t)> size_of) {
  constexpr int kTermBytes = 32;  // in a TileLoader's table
  const vulkan::Capabilities& device = launch.capabilities();
  const Shape& shape = operands.shape;
  const tune::Heuristics& heuristics = tune::heuristics(launch);
  const int tables =
      (FactorLayout(operands.left).stepped ? 0 : 1) + (FactorLayout(operands.right).stepped ? 0 : 1);
  const int64_t parts = shape.depth < heuristics.least_split_depth ? 1 : shape.depth / heuristics.least_part;

  // Ranked by faults, the gravest first. Among tiles that are all too large, the smallest is best.
  c10::SmallVector<std::tuple<bool, bool, int64_t, uint32_t>, 12> ranked;
  for (uint32_t candidate = 0; candidate < count; ++candidate) {
    const std::optional<TileSize> size = size_of(candidate);
    if (!size || std::cmp_greater(size->threads, device.max_workgroup_size) ||
        std::cmp_greater(size->shared_bytes + tables * size->buffers * size->depth * kTermBytes,
                         device.max_shared_bytes)) {
      continue;
    }
    const auto [height, width] = size->lines;
    const int64_t tiles = shape.batches * ceil_div(shape.rows, height) * ceil_div(shape.columns, width);
    const bool hollow = shape.rows * 2 <= height || shape.columns * 2 <= width;
    const bool crowded = std::cmp_greater(
        height * width / size->threads * c10::elementSize(compute_type(operands.dtype)), sum_bytes);
    const bool idle = tiles * parts < heuristics.tiles_to_fill / 2 && height * width > 64 * 64;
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
