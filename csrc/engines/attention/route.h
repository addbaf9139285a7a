// Which rows each workgroup of a sweep owns, and which keys they meet: all, those of their own sequence, or
// the blocks that a mask lists. A route counts the keys along its way in steps.
#pragma once

#include "engines/attention/problem.h"

namespace torch_vk::attention {

class Route {
 public:
  // Either end is absent where there is no bound.
  struct Range {
    Value begin, end;
  };

  struct Tile {
    Range keys;   // from its first one, to where keys stop being part of it
    Value whole;  // the rule need not be asked which pairs take part
  };

  static std::unique_ptr<Route> of(Launch& launch, const Problem& problem, int tile_rows);
  static int64_t most_steps(const Problem& problem);
  // Of the rows that meet the same keys.
  static int64_t most_rows(const Problem& problem);

  virtual ~Route() = default;

  // For each sample and head of keys.
  int64_t row_tiles() const { return row_tiles_; }
  Value key_count() const { return keys_; }

  // All below is for the formula, which first enters a tile of rows. That gives their range, which may go on
  // into other tiles. It ends a workgroup that has none.
  virtual Range enter(Value sample, Value head, Value row_tile) = 0;
  // What a window hides is skipped by blocks of rows, so that it is the same for all candidates.
  virtual Range steps(Value first_row, int block) const = 0;
  virtual Tile tile(Value step) const = 0;
  virtual Range keys_seen_by(Value row) const = 0;
  // Where the sequence starts, among the queries and among the keys.
  virtual std::pair<Value, Value> origins() const { return {Value(0), Value(0)}; }

  // A row's position, and its place among the heads that share the keys.
  std::pair<Value, Value> split(Value row) const {
    return grouped_ ? group_.divmod(row) : std::pair(row, Value(0));
  }
  Value query_head(Value head, Value member) const { return grouped_ ? head * group_.size + member : head; }

 protected:
  Route(Launch& launch, const Problem& problem, int tile_rows, int64_t row_tiles);

  Value row_at(Value position) const { return grouped_ ? position * group_.size : position; }

  int tile_rows_;
  int64_t row_tiles_;
  Value queries_, keys_;

 private:
  bool grouped_;
  Divisor group_;
};

}  // namespace torch_vk::attention
