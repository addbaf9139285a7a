#include "engines/attention/route.h"

#include "tune/candidates.h"

namespace torch_vk::attention {
namespace {

using tune::kSweepBlock;

// A step is a key.
class AllKeys final : public Route {
 public:
  AllKeys(Launch& launch, const Problem& problem, int tile_rows)
      : Route(launch, problem, tile_rows, ceil_div(problem.rows(), tile_rows)),
        rows_(launch.index(problem.rows())),
        reach_(launch.index(problem.causal ? problem.whole().first_query + 1 : problem.key.size(2))) {}

  Range enter(Value /*sample*/, Value /*head*/, Value row_tile) override {
    return {row_tile * literal(tile_rows_), rows_};
  }

  Range steps(Value first_row, int block) const override {
    return {{}, minimum(keys_, keys_seen_by(first_row | literal(block - 1)).end)};
  }

  Tile tile(Value step) const override { return {{step, keys_}, {}}; }
  Range keys_seen_by(Value row) const override { return {{}, split(row).first + reach_}; }

 private:
  Value rows_;
  Value reach_;  // from a query to the first key that it does not see
};

// A step is a key of the sequence. Each sequence starts a new tile, so it may leave one tile empty.
class OwnSequence final : public Route {
 public:
  OwnSequence(Launch& launch, const Problem& problem, const Sequences& it, int tile_rows)
      : Route(launch, problem, tile_rows, problem.rows() / tile_rows + it.query_starts.size(0) - 1),
        query_starts_(launch.reads(it.query_starts)),
        key_starts_(launch.reads(it.key_starts)),
        key_counts_(launch.reads(it.key_counts)),
        most_keys_(launch.index(it.most_keys)),
        before_(reach_of(launch, problem, it.before)),
        after_(reach_of(launch, problem, it.after)),
        aligns_ends_(launch.specialize(it.aligns_ends)) {
    launch.will_reach(2 * (problem.rows() + problem.key.size(2)) + it.query_starts.size(0) * kSweepBlock);
  }

  Range enter(Value /*sample*/, Value /*head*/, Value row_tile) override {
    const auto first_tile = [&](Value number) {
      return split_bits(row_at(start_of(query_starts_, number, queries_)), tile_rows_).first + number;
    };
    const Value number =
        bisect(0, query_starts_.size(0) - 2, [&](Value it) { return first_tile(it + 1) <= row_tile; });
    own_ = range_of(query_starts_, number, queries_);
    others_ = range_of(key_starts_, number, keys_);
    if (key_counts_.defined()) {
      const Value used = convert(key_counts_.load(number), others_.end.type());
      fault_unless(used >= 0 && used <= others_.end - others_.begin, "a sequence uses more keys than it has");
      others_.end = others_.begin + clamp(used, 0, others_.end - others_.begin);
    }
    fault_unless(others_.end - others_.begin <= most_keys_, "a sequence is longer than the given maximum");
    const Range rows{row_at(own_.begin) + (row_tile - first_tile(number)) * literal(tile_rows_),
                     row_at(own_.end)};
    when(rows.begin >= rows.end || row_tile < first_tile(number), end_thread);
    return rows;
  }

  Range steps(Value first_row, int block) const override {
    const Value top = row_at(own_.begin) + ((first_row - row_at(own_.begin)) & literal(-block));
    const Value begin = keys_seen_by(top).begin;
    const Value end = keys_seen_by(top + literal(block - 1)).end;
    return {begin.defined() ? (begin - others_.begin) & -kSweepBlock : begin,
            (end.defined() ? minimum(end, others_.end) : others_.end) - others_.begin};
  }

  Tile tile(Value step) const override { return {{others_.begin + step, others_.end}, {}}; }

  Range keys_seen_by(Value row) const override {
    const Value level =
        split(row).first + (aligns_ends_ ? others_.end - own_.end : others_.begin - own_.begin);
    return {before_.defined() ? level - before_ : before_, after_.defined() ? level + after_ + 1 : after_};
  }

  std::pair<Value, Value> origins() const override { return {own_.begin, others_.begin}; }

 private:
  static Value reach_of(Launch& launch, const Problem& problem, int64_t reach) {
    if (launch.specialize(reach == Sequences::kUnbounded)) return {};
    return launch.index(std::min(reach, problem.query.size(2) + problem.key.size(2)));
  }

  static Value start_of(const Array& starts, Value number, Value total) {
    return convert(clamp(starts.load(number), 0, total), total.type());
  }

  static Range range_of(const Array& starts, Value number, Value total) {
    const Value begin = starts.load(number);
    const Value end = starts.load(number + 1);
    fault_unless(begin >= 0 && begin <= end && end <= total,
                 "the sequences' starts must rise, and lie within their tensor");
    const Value first = start_of(starts, number, total);
    return {first, maximum(first, start_of(starts, number + 1, total))};
  }

  Array query_starts_, key_starts_, key_counts_;
  Value most_keys_, before_, after_;
  bool aligns_ends_;
  Range own_, others_;  // positions, while the kernel is generated
};

int64_t key_block_of(const Problem& problem) {
  return std::min(problem.blocks->key_block, problem.key.size(2));
}

int64_t steps_in_block(const Problem& problem) {
  return ceil_div(key_block_of(problem), kSweepBlock) * kSweepBlock;
}

// The steps go through the partial blocks and then the whole ones. Each block starts a new tile, of rows too.
class ListedBlocks final : public Route {
 public:
  ListedBlocks(Launch& launch, const Problem& problem, const BlockMask& mask, int tile_rows)
      : Route(launch, problem, tile_rows, 0),
        partial_(launch, problem, mask.partial),
        whole_(launch, problem, mask.whole),
        key_block_(launch.index(key_block_of(problem))),
        key_blocks_(launch.index(ceil_div(problem.key.size(2), mask.key_block))),
        steps_in_block_(launch.divisor(steps_in_block(problem))) {
    const int64_t length = std::min(mask.query_block, problem.whole().queries);
    const int64_t first = problem.whole().first_query;
    const int64_t tiles = ceil_div(most_rows(problem), tile_rows);
    row_tiles_ = (ceil_div(first + problem.query.size(2), length) - first / length) * tiles;
    tiles_in_block_ = launch.divisor(tiles);
    query_block_ = launch.index(length);
    first_block_ = launch.index(first / length);
    first_query_ = launch.index(first);
    launch.will_reach(2 * (problem.whole().queries * problem.group() + most_steps(problem)));
  }

  Range enter(Value sample, Value head, Value row_tile) override {
    const auto [counted, tile] = tiles_in_block_.divmod(row_tile);
    const Value block = first_block_ + counted;
    const Value begin = block * query_block_ - first_query_;
    const Range rows{row_at(maximum(begin, 0)) + tile * literal(tile_rows_),
                     row_at(minimum(begin + query_block_, queries_))};
    when(rows.begin >= rows.end, end_thread);
    partial_.enter(sample, head, block);
    whole_.enter(sample, head, block);
    return rows;
  }

  Range steps(Value /*first_row*/, int /*block*/) const override {
    return {{}, minimum(partial_.count + whole_.count, key_blocks_) * steps_in_block_.size};
  }

  Tile tile(Value step) const override {
    const std::pair<Value, Value> place = steps_in_block_.divmod(step);
    const Value is_whole = place.first >= partial_.count;
    Variable listed(convert(0, step.type()));
    when(
        is_whole, [&] { listed = whole_.block_at(place.first - partial_.count); },
        [&] { listed = partial_.block_at(place.first); });
    // A block that does not exist has no keys.
    const Value first = select(is_within(listed, key_blocks_), listed, key_blocks_) * key_block_;
    return {{first + place.second, minimum(first + key_block_, keys_)}, is_whole};
  }

  Range keys_seen_by(Value /*row*/) const override { return {}; }

 private:
  struct List {
    List(Launch& launch, const Problem& problem, const BlockList& given) {
      if (launch.specialize(!given.counts.defined() || given.indices.numel() == 0)) return;
      const c10::IntArrayRef heads = problem.key.sizes().slice(0, 2);
      indices = launch.reads(
          given.indices.expand({heads[0], heads[1], given.counts.size(-1), given.indices.size(-1)}));
      counts = launch.reads(given.counts.expand({heads[0], heads[1], given.counts.size(-1)}));
    }

    void enter(Value sample, Value head, Value block) {
      count = convert(0, block.type());
      if (!counts.defined()) return;
      at = {sample, head, block};
      const Value given = value_if(block < counts.size(2), [&] { return counts.load(at); }, count);
      count = clamp(convert(given, block.type()), 0, indices.size(3));
    }

    Value block_at(Value place) const {
      return indices.defined() ? indices.load({at[0], at[1], at[2], place}) : Value(0);
    }

    Array counts, indices;
    Values at;
    Value count;
  };

  List partial_, whole_;
  Value key_block_, key_blocks_, query_block_, first_block_, first_query_;
  Divisor steps_in_block_, tiles_in_block_;
};

}  // namespace

Route::Route(Launch& launch, const Problem& problem, int tile_rows, int64_t row_tiles)
    : tile_rows_(tile_rows),
      row_tiles_(row_tiles),
      queries_(problem.sequences || problem.blocks ? launch.index(problem.query.size(2)) : Value()),
      keys_(launch.index(problem.key.size(2))),
      grouped_(launch.specialize(problem.group() > 1)),
      group_(launch.divisor(problem.group())) {}

std::unique_ptr<Route> Route::of(Launch& launch, const Problem& problem, int tile_rows) {
  if (launch.specialize(problem.sequences.has_value()))
    return std::make_unique<OwnSequence>(launch, problem, *problem.sequences, tile_rows);
  if (launch.specialize(problem.blocks.has_value()))
    return std::make_unique<ListedBlocks>(launch, problem, *problem.blocks, tile_rows);
  return std::make_unique<AllKeys>(launch, problem, tile_rows);
}

int64_t Route::most_steps(const Problem& problem) {
  const int64_t keys = problem.key.size(2);
  if (problem.sequences) return std::clamp<int64_t>(problem.sequences->most_keys, 1, keys);
  return problem.blocks ? ceil_div(keys, problem.blocks->key_block) * steps_in_block(problem) : keys;
}

int64_t Route::most_rows(const Problem& problem) {
  const int64_t queries = problem.query.size(2);
  const int64_t most = problem.sequences ? problem.sequences->most_queries
                       : problem.blocks  ? problem.blocks->query_block
                                         : queries;
  return std::clamp<int64_t>(most, 1, queries) * problem.group();
}

}  // namespace torch_vk::attention
