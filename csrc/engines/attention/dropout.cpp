#include "engines/attention/dropout.h"

namespace torch_vk::attention {
namespace {

constexpr int kBitsOfKey = 16;

}  // namespace

Dropout::Dropout(Launch& launch, const Problem& problem)
    : active_(launch.specialize(problem.dropout > 0)),
      random_(launch, problem.stream),
      limit_(launch.scalar(std::llround(std::ldexp(problem.dropout, kBitsOfKey)), c10::kUInt32)),
      factor_(launch.scalar(problem.dropout < 1 ? 1 / (1 - problem.dropout) : 0,
                            compute_type(problem.query.scalar_type()))),
      heads_(launch.index(problem.query.size(1))),
      queries_(launch.index(problem.transposed ? problem.whole().keys : problem.whole().queries)),
      first_query_(launch.index(problem.whole().first_query)),
      draws_(launch.index(
          ceil_div(problem.transposed ? problem.whole().queries : problem.whole().keys, kKeysInDraw))) {}

Value Dropout::kept(Value sample, Value head, Value position, Value first_key, int count) const {
  if (!active_) return {};
  const Value query = convert(sample * heads_ + head, c10::kLong) * queries_ + (first_query_ + position);
  const std::pair<Value, Value> draw_and_key = split_bits(first_key, kKeysInDraw);
  Variable bits(convert(0, c10::kUInt32));
  unroll(static_cast<int>(ceil_div(count, kKeysInDraw)), [&](Value draw) {
    const RandomBits random = random_.for_element(query * draws_ + (draw_and_key.first + draw)).draw();
    for (int key = 0; key < kKeysInDraw; ++key) {
      const Value word = random.words.at(key / 2);
      const Value keeps = (key % 2 == 0 ? word & 0xFFFF : word >> kBitsOfKey) >= limit_;
      bits = bits | convert(select(keeps, 1 << (draw * kKeysInDraw + literal(key)), 0), c10::kUInt32);
    }
  });
  return count < kKeysInDraw ? bits >> convert(draw_and_key.second, c10::kUInt32) : Value(bits);
}

Value Dropout::apply(Value number, Value kept, Value bit) const {
  if (!active_) return number;
  return number * select((kept & convert(1 << bit, c10::kUInt32)) != 0, factor_, 0);
}

}  // namespace torch_vk::attention
