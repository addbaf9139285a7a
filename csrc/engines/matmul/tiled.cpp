// Tiles in ordinary arithmetic: each thread holds a block of sums.
#include "backend/runtime/allocator.h"
#include "engines/matmul/kernels.h"
#include "engines/matmul/main_loop.h"
#include "tune/heuristics.h"

namespace torch_vk::matmul {
namespace {

// Against bank conflicts when a slice is filled along k. It keeps runs aligned.
constexpr int kLinePadding = 4;
constexpr int kMostSumBytes = 256;

TileSize size_of_tiling(const tune::Tiling& it, ScalarType type) {
  const std::array lines{it.down * it.rows, it.across * it.columns};
  const int elements = it.buffers * it.depth * (lines[kLeft] + lines[kRight] + 2 * kLinePadding);
  return {lines, it.depth, it.down * it.across, it.buffers,
          elements * static_cast<int>(c10::elementSize(type))};
}

// Slices lie as [k][line]. A thread's lines come in runs of neighbours, which it reads in one access.
class BlockSums final : public BlockMma {
 public:
  BlockSums(const Product& product, const tune::Tiling& tiling, const TileSize& size)
      : type_(product.sum_type()),
        size_(size),
        views_{product.left_view, product.right_view},
        owners_{tiling.down, tiling.across},
        spans_{tiling.rows, tiling.columns},
        owner_{thread_index() >> literal(std::countr_zero<unsigned>(tiling.across)),
               thread_index() & literal(tiling.across - 1)},
        slices_{new_slice(kLeft), new_slice(kRight)},
        sums_(LocalArray::kThread, type_, count()) {}

  Intake intake(Side side) const override {
    const Matrices& factor = views_[side]->matrices();
    const FactorLayout layout(factor);
    const int share = std::max(size_.lines[side] * size_.depth / size_.threads, 1);
    const int widest = std::min({static_cast<int>(16 / factor.tensor.itemsize()), share, size_.depth});
    return {layout.packing.possible ? widest : 1, layout.along_k, layout.along_k};
  }

  void put(Side side, Value buffer, Value line, Value k, c10::ArrayRef<Pack> packs) const override {
    const Intake cell = intake(side);
    const Value first = row_at(side, buffer, k) + line;
    unroll(cell.width, [&](Value lane) {
      slices_[side].set(first + lane * literal(cell.along_k ? pitch(side) : 1), packs[0][lane]);
    });
  }

  void multiply(Value buffer) const override {
    unroll(size_.depth, [&](Value k) {
      const LocalArray lefts = read(kLeft, buffer, k);
      const LocalArray rights = read(kRight, buffer, k);
      unroll(spans_[kLeft], [&](Value i) {
        unroll(spans_[kRight], [&](Value j) {
          const Value slot = i * literal(spans_[kRight]) + j;
          sums_.set(slot, multiply_add(lefts[i], rights[j], sums_[slot]));
        });
      });
    });
  }

  int count() const { return spans_[kLeft] * spans_[kRight]; }
  const LocalArray& sums() const { return sums_; }

  void store(const Tiles& tiles, const Tiles::Place& place) const {
    const int run = run_of(kRight);
    unroll(spans_[kLeft], [&](Value i) {
      unroll(spans_[kRight] / run, [&](Value number) {
        const Value j = number * literal(run);
        Values sums;
        // Adding zero turns -0 into 0, as the padding of a deeper slice would.
        for (int lane = 0; lane < run; ++lane)
          sums.push_back(sums_[i * literal(spans_[kRight]) + j + literal(lane)] + 0);
        tiles.store(place, owned(kLeft, i), owned(kRight, j), sums);
      });
    });
  }

 private:
  int pitch(Side side) const { return size_.lines[side] + kLinePadding; }
  int run_of(Side side) const { return std::min(spans_[side], 4); }
  LocalArray new_slice(Side side) const {
    return {LocalArray::kWorkgroup, type_, size_.buffers * size_.depth * pitch(side)};
  }
  Value row_at(Side side, Value buffer, Value k) const {
    return (buffer * literal(size_.depth) + k) * literal(pitch(side));
  }

  Value owned(Side side, Value number) const {
    const int run = run_of(side);
    return owner_[side] * literal(run) +
           ((number & literal(-run)) * literal(owners_[side]) + (number & literal(run - 1)));
  }

  LocalArray read(Side side, Value buffer, Value k) const {
    const LocalArray numbers(LocalArray::kThread, type_, spans_[side]);
    unroll(spans_[side],
           [&](Value i) { numbers.set(i, slices_[side][owned(side, i) + row_at(side, buffer, k)]); });
    return numbers;
  }

  ScalarType type_;
  TileSize size_;
  std::array<const View*, 2> views_;
  std::array<int, 2> owners_;
  std::array<int, 2> spans_;
  std::array<Value, 2> owner_;
  std::array<LocalArray, 2> slices_;
  LocalArray sums_;
};

tune::Candidates tiled_candidates(const Launch& launch, const Operands& operands) {
  const ScalarType type = compute_type(operands.dtype);
  return tile_candidates(launch, operands, tune::kTilings.size(), tune::heuristics(launch).sum_bytes,
                         [&](size_t candidate) -> std::optional<TileSize> {
                           const tune::Tiling tiling = oriented(tune::kTilings.at(candidate), operands.shape);
                           if (tiling.rows * tiling.columns * c10::elementSize(type) > kMostSumBytes)
                             return {};
                           return size_of_tiling(tiling, type);
                         });
}

void multiply_by_tiles(Launch& launch, const Product& product, uint32_t candidate) {
  const tune::Tiling tiling = oriented(tune::kTilings.at(launch.specialize(candidate)), product.shape);
  const TileSize size = size_of_tiling(tiling, product.sum_type());
  const SplitK parts = split_for_tiles(launch, product);
  Tiles tiles(launch, product, size.lines[kLeft], size.lines[kRight], parts);
  MainLoop::add_to_key(launch, product);
  // The total of the runs so far waits in memory, since more registers would halve the occupancy.
  const bool in_runs =
      launch.specialize(sums_in_runs(product.dtype, product.shape.depth) && parts.length() > kRunLength);
  const int64_t tile = launch.specialize(size.lines[kLeft] * size.lines[kRight]);
  const Pointer totals = launch.pointer(
      in_runs ? new_tensor(tiles.groups() * tile, product.sum_type(), launch.device()) : at::Tensor(), true);
  LoopSegments segments =
      tiles.segments(size.threads, /*on_units=*/false, in_runs ? 0 : tiling.rows * tiling.columns);

  tiles.run(segments, [&](const Tiles::Place& place) {
    const BlockSums block(product, tiling, size);
    const LocalArray& sums = block.sums();
    const MainLoop main_loop(product, tiles, place, size, block);
    const auto each_sum = [&](c10::function_ref<void(Value)> body) {
      outside_main_loop([&] { unroll(block.count(), body); });
    };
    const auto clear = [&] { each_sum([&](Value slot) { sums.set(slot, 0); }); };
    const Value begin = parts.begin(place.part);
    const Value end = parts.end(place.part);
    const std::pair<Value, Value> segment = segments.share(begin, begin, end);
    if (in_runs) {
      loop(segment.first, segment.second, literal(kRunLength), [&](Value first) {
        const Value next = first + literal(kRunLength);
        clear();
        main_loop.sweep(first, minimum(next, end));
        const Pointer own = totals.advanced(group_index() * literal(tile) + thread_index() * 4);
        const auto offset = [&](Value slot) { return (slot & -4) * literal(size.threads) + (slot & 3); };
        when(first > begin,
             [&] { each_sum([&](Value slot) { sums.set(slot, own.load(offset(slot)) + sums[slot]); }); });
        when(next < end, [&] { each_sum([&](Value slot) { own.store(offset(slot), sums[slot]); }); });
      });
      // The totals carry themselves, and the segment that holds the last run stores them.
      if (segments.are_several()) when(segment.first >= end || segment.second < end, end_thread);
    } else {
      clear();
      segments.carry_through([&](SavedSums& saved) { each_sum([&](Value slot) { saved.move(sums, slot); }); },
                             [&] { main_loop.sweep(segment.first, segment.second); });
    }
    outside_main_loop([&] { block.store(tiles, place); });
  });
}

}  // namespace

const Family kTiled{"tiled_matmul", tune::FastPath::kTiles, tiled_candidates, multiply_by_tiles};

}  // namespace torch_vk::matmul
