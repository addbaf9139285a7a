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

// Float16 stays packed in workgroup memory: a word holds two neighbouring terms.
int terms_in_slot(ScalarType dtype) { return dtype == c10::kHalf ? 2 : 1; }

TileSize size_of_tiling(const tune::Tiling& it, ScalarType dtype) {
  const std::array lines{it.grid[kLeft] * it.block[kLeft], it.grid[kRight] * it.block[kRight]};
  const int slots = it.buffers * it.depth * (lines[kLeft] + lines[kRight] + 2 * kLinePadding);
  return {lines, it.depth * terms_in_slot(dtype), it.grid[kLeft] * it.grid[kRight], it.buffers,
          slots * static_cast<int>(c10::elementSize(compute_type(dtype)))};
}

// Slices lie as [k][line]. A thread's lines come in runs of neighbours, which it reads in one access.
class BlockSums final : public BlockMma {
 public:
  BlockSums(const Product& product, const KeyedLayouts& layouts, const Specialized<tune::Tiling>& tiling,
            const Specialized<TileSize>& size, bool by_dots)
      : paired_(terms_in_slot(product.dtype) == 2),
        by_dots_(by_dots),
        slot_type_(paired_ ? c10::kUInt32 : product.sum_type()),
        size_(size),
        slots_(tiling.depth),
        views_{product.left_view, product.right_view},
        layouts_(layouts),
        owners_(tiling.grid),
        spans_(tiling.block),
        owner_(split_bits(thread_index(), tiling.grid[kRight])),
        slices_{new_slice(kLeft), new_slice(kRight)},
        sums_(LocalArray::kThread, product.sum_type(), count()) {}

  Intake intake(Side side) const override {
    const Matrices& factor = views_[side]->matrices();
    const FactorLayout& layout = layouts_[side];
    const int share = std::max(size_.lines[side] * size_.depth / size_.threads, 1);
    const int widest = std::min({pack_width(factor.tensor.scalar_type()), share, size_.depth});
    if (!paired_) return {layout.packing.possible ? widest : 1, layout.along_k, layout.along_k};
    constexpr int kHalvesInPack = 8;
    if (!layout.packing.possible) return {2, true, layout.along_k};
    if (layout.along_k) return {std::clamp(widest, 2, kHalvesInPack), true, true};
    return {std::clamp(std::min(widest, share / 2), 1, kHalvesInPack), false, false, 2};
  }

  void put(Side side, Value buffer, Value line, Value k, c10::ArrayRef<Pack> packs) const override {
    const Intake cell = intake(side);
    const Value first = row_at(side, buffer, paired_ ? k >> 1 : k) + line;
    const auto set = [&](Value number, Value slot) {
      slices_[side].set(first + number * literal(cell.along_k ? pitch(side) : 1), slot);
    };
    if (!paired_) return unroll(cell.width, [&](Value lane) { set(lane, packs[0][lane]); });
    const Pack lower = packs[0].converted(c10::kHalf, cell.width);
    if (cell.along_k) return unroll(cell.width / 2, [&](Value word) { set(word, lower.word(word)); });
    const Pack upper = packs[1].converted(c10::kHalf, cell.width);
    unroll(cell.width, [&](Value lane) {
      const Pack pair(c10::kHalf);
      pair.insert_raw(0, lower.raw(lane));
      pair.insert_raw(1, upper.raw(lane));
      set(lane, pair.word(0));
    });
  }

  void multiply(Value buffer, Value /*terms_left*/) const override {
    unroll(slots_, [&](Value k) {
      const LocalArray lefts = read(kLeft, buffer, k);
      const LocalArray rights = read(kRight, buffer, k);
      if (!paired_ || by_dots_) return add_outer_product(lefts, rights);
      unroll(2, [&](Value half) {
        add_outer_product(widened(kLeft, lefts, half), widened(kRight, rights, half));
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
    return {LocalArray::kWorkgroup, slot_type_, size_.buffers * slots_ * pitch(side)};
  }
  Value row_at(Side side, Value buffer, Value k) const {
    return (buffer * literal(slots_) + k) * literal(pitch(side));
  }

  Value owned(Side side, Value number) const {
    const int run = run_of(side);
    return (side == kLeft ? owner_.first : owner_.second) * literal(run) +
           ((number & literal(-run)) * literal(owners_[side]) + (number & literal(run - 1)));
  }

  LocalArray read(Side side, Value buffer, Value k) const {
    const LocalArray numbers(LocalArray::kThread, slot_type_, spans_[side]);
    unroll(spans_[side],
           [&](Value i) { numbers.set(i, slices_[side][owned(side, i) + row_at(side, buffer, k)]); });
    return numbers;
  }

  LocalArray widened(Side side, const LocalArray& pairs, Value half) const {
    const LocalArray numbers(LocalArray::kThread, c10::kFloat, spans_[side]);
    unroll(spans_[side], [&](Value i) {
      numbers.set(i,
                  call(c10::kFloat, "half_to_f32", (pairs[i] >> convert(half * 16, c10::kUInt32)) & 0xFFFF));
    });
    return numbers;
  }

  void add_outer_product(const LocalArray& lefts, const LocalArray& rights) const {
    unroll(spans_[kLeft], [&](Value i) {
      unroll(spans_[kRight], [&](Value j) {
        const Value slot = i * literal(spans_[kRight]) + j;
        sums_.set(slot, by_dots_ ? call(c10::kFloat, "packed_dot", {lefts[i], rights[j], sums_[slot]})
                                 : multiply_add(lefts[i], rights[j], sums_[slot]));
      });
    });
  }

  bool paired_;
  bool by_dots_;
  ScalarType slot_type_;
  TileSize size_;
  int slots_;  // of a line, in a slice
  std::array<const View*, 2> views_;
  KeyedLayouts layouts_;
  std::array<int, 2> owners_;
  std::array<int, 2> spans_;
  std::pair<Value, Value> owner_;
  std::array<LocalArray, 2> slices_;
  LocalArray sums_;
};

tune::Candidates tiled_candidates(const Launch& launch, const Operands& operands) {
  const ScalarType type = compute_type(operands.dtype);
  // The factors of wide types take twice the registers too.
  const int share = launch.capabilities().few_registers && c10::elementSize(type) > 4 ? 2 : 1;
  return tile_candidates(
      launch, operands, tune::kTilings.size(), tune::heuristics(launch).sum_bytes / share,
      [&](size_t candidate) -> std::optional<TileSize> {
        const tune::Tiling tiling = oriented(tune::kTilings.at(candidate), operands.shape);
        if (tiling.block[kLeft] * tiling.block[kRight] * c10::elementSize(type) > kMostSumBytes) return {};
        return size_of_tiling(tiling, operands.dtype);
      });
}

template <bool kPackedDot>
void multiply_by_tiles(Launch& launch, const Product& product, uint32_t candidate) {
  const auto tiling = launch.specialize(oriented(tune::kTilings.at(candidate), product.shape));
  const auto size = launch.specialize(size_of_tiling(tiling, product.dtype));
  const KeyedLayouts layouts = specialize_layouts(launch, product);
  const SplitK parts = split_for_tiles(launch, product);
  Tiles tiles(launch, product, size.lines[kLeft], size.lines[kRight], parts);
  // The total of the runs so far waits in memory, since more registers would halve the occupancy.
  const bool in_runs =
      launch.specialize(sums_in_runs(product.dtype, product.shape.depth) && parts.length() > kRunLength);
  const int64_t tile = launch.specialize(size.lines[kLeft] * size.lines[kRight]);
  const Pointer totals = launch.pointer(
      in_runs ? new_tensor(tiles.groups() * tile, product.sum_type(), launch.device()) : at::Tensor(), true);
  LoopSegments segments = tiles.segments(size.threads, /*on_units=*/false,
                                         in_runs ? 0 : tiling.block[kLeft] * tiling.block[kRight]);

  tiles.run(segments, [&](const Tiles::Place& place) {
    const BlockSums block(product, layouts, tiling, size, kPackedDot);
    const LocalArray& sums = block.sums();
    const MainLoop main_loop(product, layouts, tiles, place, size, block);
    const auto each_sum = [&](c10::function_ref<void(Value)> body) {
      outside_main_loop([&] { unroll(block.count(), body); });
    };
    const auto clear = [&] { each_sum([&](Value slot) { sums.set(slot, 0); }); };
    const Value begin = parts.begin(place.part);
    const Value end = parts.end(place.part, place.batch);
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

const Family kTiled{"tiled_matmul", tune::FastPath::kTiles, tiled_candidates, multiply_by_tiles<false>};
const Family kPackedDots{"packed_matmul", tune::FastPath::kPackedDot, tiled_candidates,
                         multiply_by_tiles<true>};

}  // namespace torch_vk::matmul
