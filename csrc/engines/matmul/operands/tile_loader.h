// Brings a tile of a factor from memory to registers, on its way to workgroup memory. Products and attention
// both use it.
#pragma once

#include "engines/matmul/operands/pack_loader.h"

namespace torch_vk::matmul {

class TileLoader {
 public:
  // Each thread brings cells of `stack` packs, for neighbouring k.
  struct Intake {
    int width;
    Flag along_k;  // a pack's direction
    Flag threads_along_k;
    int stack = 1;

    int cell_lines() const { return along_k ? 1 : width; }
    int cell_terms() const { return along_k ? width : stack; }
  };

  // Some lines of one matrix, and `depth` terms of them at a time.
  struct Tile {
    Value batch;
    Value first_line;
    Value all_lines;  // of the matrix
    int lines;
    int depth;
  };

  // The threads that share the tile.
  struct Crew {
    Value member;
    int size;
  };

  // What the lines past the matrix's last hold. Zeros need packs along k, and an `end`.
  enum Beyond : uint8_t { kRepeats, kZeros };

  // Lines and terms count from the start of the tile.
  using Put = c10::function_ref<void(Value line, Value k, c10::ArrayRef<Pack> packs)>;

  TileLoader(const View& view, const KeyedLayout& layout, const Tile& tile, const Intake& intake,
             const Crew& crew, Beyond beyond = kRepeats);

  int width() const { return intake_.width; }
  PackLoader& packs() { return packs_; }
  const PackLoader& packs() const { return packs_; }

  // From now on `unload` gives float16: each element times the power of two for its line of the matrix. To
  // save registers, those are held as bfloat16.
  void scale_to_halves(bool saves_registers, c10::function_ref<Value(Value line)> factor_of);

  // As in PackLoader::load.
  void fetch(Value first_k, Value end, Value buffer = 0) const;
  // Visits this thread's cells, always in the same order.
  void unload(Put put) const;

 private:
  struct Cell {
    Value line, k;
    Value needed = {};  // absent if every thread has such a cell
    std::vector<PackLoader::Cell> layers = {};
    std::vector<Pack> packs = {};
    std::vector<Pack> factors = {};  // for its lines
  };

  Cell deal(const Crew& crew, int dealt) const;
  void each_cell(c10::function_ref<void(const Cell&)> body) const;

  PackLoader packs_;
  Tile tile_;
  Intake intake_;
  Beyond beyond_;
  bool shares_lines_;  // all of a thread's cells have the same
  std::vector<Cell> cells_;
  int factors_in_pack_ = 0;
};

}  // namespace torch_vk::matmul
