#include "engines/matmul/line_scales.h"

#include "backend/runtime/allocator.h"
#include "engines/core/cells.h"
#include "engines/matmul/operands/tile_loader.h"
#include "engines/matmul/product.h"
#include "tune/heuristics.h"

namespace torch_vk::matmul {
namespace {

constexpr int kMeasuringThreads = 128;
constexpr int kCellsInLine = 32;
constexpr int kFloatBias = 127;
constexpr int kFractionBits = 23;
constexpr int kBFloat16FractionBits = 7;

// The largest magnitude, and the least that is not zero, in the two halves of a word. Each has the bits of a
// bfloat16; the least is one short, so that zero wraps round to the top.
struct Extremes {
  static Extremes of(Value x) {
    const Value bits = magnitude_bits(x);
    return {bits, bits - 1};
  }
  static Extremes in(Value word) { return {word, word << 16}; }

  Extremes with(const Extremes& other) const {
    return {maximum(largest, other.largest), minimum(least, other.least)};
  }
  Value word() const { return (largest >> 16 << 16) | (least >> 16); }

  Value largest, least;
};

Value merged(Value word, Value other) { return Extremes::in(word).with(Extremes::in(other)).word(); }

Value root_of(Value word) {
  constexpr int kTopExponent = 15;          // of float16
  constexpr int kLeastExactExponent = -17;  // where float16's subnormals still have bfloat16's 8 bits
  constexpr int kInfinityBits = 0x7F80;
  const Value largest = convert(word >> 16, c10::kInt);
  const Value least = convert(word & 0xFFFF, c10::kInt) + 1;
  const auto exponent_of = [](Value bits) { return (bits >> kBFloat16FractionBits) - kFloatBias; };
  const Value half_power = maximum((exponent_of(largest) - kTopExponent + 1) >> 1, (1 - kFloatBias) / 2);
  const Value root = float_from_bits((half_power + kFloatBias) << kFractionBits);
  const Value lossy = exponent_of(least) - 2 * half_power < kLeastExactExponent;
  return select(largest == 0 || largest > kInfinityBits, 0, select(lossy, -root, root));
}

struct MeasuringTile {
  MeasuringTile(const KeyedLayout& layout, ScalarType dtype, int64_t terms) {
    constexpr int kWidestLoad = 8;
    constexpr int kCellsInShortLine = 8;  // one more size, so that few kernels serve all shapes
    const int width = layout.packing.possible ? std::min(kWidestLoad, pack_width(dtype)) : 1;
    intake = {width, layout.along_k, layout.along_k};
    const int cells = terms > kCellsInShortLine * intake.cell_terms() ? kCellsInLine : kCellsInShortLine;
    const int cells_in_thread = layout.along_k ? 4 : 2;
    depth = cells * intake.cell_terms();
    lines = cells_in_thread * kMeasuringThreads / cells * intake.cell_lines();
  }

  int cells_in_line() const { return depth / intake.cell_terms(); }

  TileLoader::Intake intake{};
  int lines, depth;
};

// Leaves the extremes of each line and each of its cells in `found`.
void scan_tile(const Specialized<MeasuringTile>& tile, TileLoader& loader, Value begin, Value end,
               Value depth, const LocalArray& found) {
  const int held = tile.lines * tile.cells_in_line() / kMeasuringThreads;
  const LocalArray largest(LocalArray::kThread, c10::kUInt32, held);
  const LocalArray least(LocalArray::kThread, c10::kUInt32, held);
  unroll(held, [&](Value place) {
    largest.set(place, 0);
    least.set(place, -1);
  });
  // A thread's places go by its cells, and then by their lines.
  const auto each_line =
      [&](c10::function_ref<void(Value place, Value line, Value k, const Pack&, int lane)> body) {
        int place = 0;
        loader.unload([&](Value line, Value k, c10::ArrayRef<Pack> packs) {
          for (int lane = 0; lane < tile.intake.cell_lines(); ++lane)
            body(literal(place++), line + literal(lane), k, packs[0], lane);
        });
      };
  loader.packs().keep_terms(tile.depth, 1);
  const Value last_whole = minimum(end, loader.packs().whole_until(depth)) - literal(tile.depth);
  loop(begin, end, literal(tile.depth), [&](Value first_k) {
    if (loader.packs().has_terms()) {
      barrier();
      loader.packs().describe(first_k, end, 0);
      barrier();
    }
    when(
        first_k <= last_whole, [&] { loader.fetch(first_k, {}); },
        [&] { outside_main_loop([&] { loader.fetch(first_k, end); }); });
    each_line([&](Value place, Value /*line*/, Value /*k*/, const Pack& pack, int lane) {
      Extremes so_far{largest[place], least[place]};
      for (int term = 0; term < tile.intake.cell_terms(); ++term)
        so_far = so_far.with(Extremes::of(pack[literal(lane + term)]));
      largest.set(place, so_far.largest);
      least.set(place, so_far.least);
    });
  });
  each_line([&](Value place, Value line, Value k, const Pack& /*pack*/, int /*lane*/) {
    found.set(line * literal(tile.cells_in_line() + 1) + split_bits(k, tile.intake.cell_terms()).first,
              Extremes{largest[place], least[place]}.word());
  });
}

void merge_parts(const Launch& launch, const at::Tensor& parts, const at::Tensor& roots) {
  constexpr int kLoadsAtOnce = 16;
  Cells cells(launch.name(), roots);
  cells.name_method("line_scales");
  const Array words = cells.reads(parts);
  const Array out = cells.writes(roots);
  cells.run(
      [&](Value batch, Value line) {
        Variable word(words.load({0, batch, line}));
        loop(1, words.size(0), kLoadsAtOnce, [&](Value first) {
          unroll(kLoadsAtOnce, [&](Value i) {
            word = merged(word, words.load({minimum(first + i, words.size(0) - 1), batch, line}));
          });
        });
        out.store({batch, line}, root_of(word));
      },
      ceil_div(parts.size(0), kLoadsAtOnce));
}

}  // namespace

at::Tensor measure_lines(const Launch& launch, const Matrices& factor, int64_t batches, int64_t lines,
                         int64_t depth) {
  constexpr int64_t kLeastRounds = 4;
  constexpr int64_t kMostPartsToFill = 32;
  Launch stage(launch.name(), launch.device());
  stage.name_method("line_scales");
  const View view(stage, factor, false);
  const KeyedLayout layout = stage.specialize(FactorLayout(factor));
  const auto tile = stage.specialize(MeasuringTile(layout, factor.tensor.scalar_type(), depth));

  const int64_t tiles = ceil_div(lines, tile.lines);
  const int64_t wanted =
      std::min(ceil_div(tune::heuristics(stage).threads_to_fill, batches * tiles * kMeasuringThreads),
               kMostPartsToFill);
  const int64_t length =
      std::min(std::max(ceil_div(depth, wanted * tile.depth), kLeastRounds) * tile.depth, longest_sum(stage));
  const int64_t parts = ceil_div(depth, length);
  const at::Tensor roots = new_tensor({batches, lines}, c10::kFloat, stage.device());
  const at::Tensor words =
      parts > 1 ? new_tensor({parts, batches, lines}, c10::kUInt32, stage.device()) : at::Tensor();
  const Array out = stage.writes(parts > 1 ? words : roots.unsqueeze(0));
  const Divisor tile_count = stage.divisor(tiles);
  const Divisor batch_count = stage.divisor(batches);
  const Value step = stage.index(length);
  const Value most_terms = stage.index(depth);
  const double rounds = static_cast<double>(std::min(length, depth)) / tile.depth;
  stage.dispatch({parts * batches * tiles, kMeasuringThreads, rounds}, [&] {
    const auto [matrix, tile_number] = tile_count.divmod(group_index());
    const std::pair<Value, Value> part_and_batch = batch_count.divmod(matrix);
    const Value terms = view.depth(part_and_batch.second, most_terms);
    const Value begin = part_and_batch.first * step;
    const Value first_line = tile_number * literal(tile.lines);
    TileLoader loader(view, layout, {part_and_batch.second, first_line, out.size(2), tile.lines, tile.depth},
                      tile.intake, {thread_index(), kMeasuringThreads});
    const Value pitch = literal(tile.cells_in_line() + 1);
    const LocalArray found(LocalArray::kWorkgroup, c10::kUInt32, tile.lines * (tile.cells_in_line() + 1));
    scan_tile(tile, loader, begin, minimum(begin + step, terms), terms, found);
    barrier();
    loop(thread_index(), minimum(out.size(2) - first_line, literal(tile.lines)), kMeasuringThreads,
         [&](Value line) {
           Variable word(found[line * pitch]);
           unroll(tile.cells_in_line() - 1,
                  [&](Value cell) { word = merged(word, found[line * pitch + cell + 1]); });
           out.store({part_and_batch.first, part_and_batch.second, first_line + line},
                     out.pointer().dtype() == c10::kFloat ? root_of(word) : word);
         });
  });
  if (parts > 1) merge_parts(stage, words, roots);
  return roots;
}

Value factor_for(Value root) {
  // The bits of a power of two are linear in its exponent.
  constexpr int64_t kThreeOnes = int64_t{3} * kFloatBias << kFractionBits;
  return select(root == 0, 1, float_from_bits(convert(kThreeOnes, c10::kUInt32) - 2 * magnitude_bits(root)));
}

}  // namespace torch_vk::matmul
