// The main loop of a tile: slices of both factors go from memory to registers, to workgroup memory, and into
// the sums. The next slice is on its way while this one is multiplied.
#pragma once

#include "engines/matmul/operands/tile_loader.h"
#include "engines/matmul/product.h"
#include "tune/candidates.h"
#include "tune/tuner.h"

namespace torch_vk::matmul {

// A candidate, in elements.
struct TileSize {
  std::array<int, 2> lines;  // for each side
  int depth;
  int threads;
  int buffers;
  int shared_bytes;
  Flag prefetches = 1;
};

// What keeps a slice in workgroup memory and multiplies it.
class BlockMma {
 public:
  using Intake = TileLoader::Intake;

  virtual ~BlockMma() = default;
  virtual Intake intake(Side side) const = 0;
  virtual void put(Side side, Value buffer, Value line, Value k, c10::ArrayRef<Pack> packs) const = 0;
  virtual void multiply(Value buffer, Value terms_left) const = 0;
};

class MainLoop {
 public:
  MainLoop(const Product& product, const KeyedLayouts& layouts, const Tiles& tiles, const Tiles::Place& place,
           const Specialized<TileSize>& size, const BlockMma& mma);

  void sweep(Value begin, Value end) const;

 private:
  void describe(Value first_k, Value end, Value buffer) const;
  void fetch(Value first_k, Value end, Value buffer) const;

  TileSize size_;
  const BlockMma& mma_;
  std::vector<TileLoader> loaders_;
  Value whole_until_;
};

// A list of tilings has tiles that are at least as wide as high, and serves tall results mirrored.
tune::Tiling oriented(tune::Tiling tiling, const Shape& shape);

// Those of `count` candidates that the device holds and the shape can use. The default is the first within
// `sum_bytes` for each thread that the matrices fill, and that does not leave the device idle.
tune::Candidates tile_candidates(const Launch& launch, const Operands& operands, size_t count, int sum_bytes,
                                 c10::function_ref<std::optional<TileSize>(size_t)> size_of);

}  // namespace torch_vk::matmul
