// What the kernels of the divide-and-conquer eigensolver hand to each other, and how rows form blocks.
#pragma once

#include "launch/launch.h"

namespace torch_vk::linalg {

// What is known of each row. Within a block, rows are sorted by pole, except for kPlace.
enum class Real : uint8_t {
  kPole,
  kWeight,  // 0 once deflated: the pole is then an eigenvalue as it is
  kExactWeight,
  kOrigin,  // the eigenvalue is origin + offset, which keeps its distance to the nearest pole exact
  kOffset,
  kCosine,  // of the rotation that moved the partner's weight here
  kSine,
  kCount
};
enum class Link : uint8_t {
  kPlace,    // where sorting put this eigenvector of a half
  kPartner,  // or -1
  kNext,     // the next row with a weight, or -1
  kCount
};

struct Workspace {
  at::Tensor bands;
  at::Tensor reals;
  at::Tensor links;

  int64_t widest_block(int64_t level) const { return ceil_div(bands.size(2), int64_t{1} << level); }
};

// A single row counts as a second half.
struct Block {
  Value begin;
  Value middle;
  Value end;
};

// A kernel's view of the workspace, whose rows are cut into 2^level blocks of nearly equal size.
class Level {
 public:
  Level(Launch& launch, const Workspace& space, int64_t level)
      : bands_(launch.reads(space.bands)),
        reals_(launch.writes(space.reals)),
        links_(launch.writes(space.links)),
        rows_(launch.divisor(space.bands.size(2))),
        level_(launch.index(level)) {
    launch.will_reach(space.bands.size(2) << (level + 2));
  }

  Block block(Value number) const {
    const auto edge = [&](Value half) { return half * rows_.size >> (level_ + 1); };
    const Value end = edge(2 * number + 2);
    return {edge(2 * number), minimum(edge(2 * number + 1), end - 1), end};
  }
  Block block_of(Value row) const { return block(rows_.divmod(((row + 1) << level_) - 1).first); }

  // The element that joins the halves; rho is its magnitude.
  Value joint(Value batch, const Block& block) const {
    return select(block.middle > block.begin, bands_.load({batch, 1, block.middle}), 0);
  }

  Value get(Real field, Value batch, Value row) const { return reals_.load({batch, slot(field), row}); }
  Value get(Link field, Value batch, Value row) const { return links_.load({batch, slot(field), row}); }
  void set(Real field, Value batch, Value row, Value x) const { reals_.store({batch, slot(field), row}, x); }
  void set(Link field, Value batch, Value row, Value x) const { links_.store({batch, slot(field), row}, x); }

  // Eigenvalue `root` minus `x`.
  Value distance(Value batch, Value root, Value x) const {
    return get(Real::kOrigin, batch, root) - x + get(Real::kOffset, batch, root);
  }

  void each_weighted(Value batch, const Block& block, c10::function_ref<void(Value)> body) const {
    loop(block.begin, block.end, [&](Value i) { when(get(Real::kWeight, batch, i) != 0, [&] { body(i); }); });
  }

  // Where a stable sort of the block's values puts this row's.
  static Value sorted_place(Value batch, const Block& block, Value row, const Array& values) {
    const Value own = values.load({batch, row});
    Variable place(block.begin);
    loop(block.begin, block.end, [&](Value i) {
      const Value other = values.load({batch, i});
      place += select(other < own || (other == own && i < row), 1, 0);
    });
    return place;
  }

 private:
  static Value slot(auto field) { return literal(static_cast<int>(field)); }

  Array bands_;
  Array reals_;
  Array links_;
  Divisor rows_;
  Value level_;
};

// Each row has one eigenvalue, and one element of each eigenvector of its block.
struct Solved {
  at::Tensor values;   // (batch, n)
  at::Tensor vectors;  // (batch, n, the widest block)
};

// From the sorted poles and weights: the blocks' eigenvalues, and their eigenvectors in that basis.
Solved solve_rank_one_update(const Workspace& space, int64_t level);

}  // namespace torch_vk::linalg
