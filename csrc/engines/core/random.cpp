#include "engines/core/random.h"

#include <numbers>

namespace torch_vk {

int significant_bits(ScalarType dtype) {
  return dtype == c10::kDouble ? 53 : dtype == c10::kHalf ? 11 : dtype == c10::kBFloat16 ? 8 : 24;
}

Value RandomBits::wide(size_t half) const {
  return call(c10::kUInt64, "u64_from_words", {words[2 * half], words[2 * half + 1]});
}

Value RandomBits::uniform(ScalarType dtype, size_t half) const {
  const int count = significant_bits(dtype);
  const Value whole =
      count > 32 ? wide(half) >> literal(64 - count) : words[2 * half + 1] >> literal(32 - count);
  return convert(whole, compute_type(dtype)) * literal(std::ldexp(1.0, -count));
}

// Box and Muller's method.
Value RandomBits::normal(ScalarType dtype) const {
  const ScalarType type = compute_type(dtype);
  return sqrt(-2 * log(1 - uniform(type, 0))) * cos(2 * std::numbers::pi * uniform(type, 1));
}

Value RandomBits::exponential(ScalarType dtype) const {
  const ScalarType type = compute_type(dtype);
  const Value fraction = convert(convert((wide() >> 1) | 1, c10::kLong), type) * 0x1p-63;
  return -log1p(-minimum(fraction, literal(1 - std::ldexp(1.0, -significant_bits(type)))));
}

Value RandomBits::below(Value count) const {
  return call(c10::kUInt64, "u64_scale_below", {wide(1), wide(0), convert(count, c10::kUInt64)});
}

Random::Random(Iteration& iteration, const std::optional<at::Generator>& generator)
    : Random(iteration, next_stream(generator, iteration.device())) {
  position_ = iteration.position();
}

Random::Random(Launch& launch, const RandomStream& stream) {
  std::tie(seed_, offset_) = launch.stream(stream);
}

Random Random::for_element(Value position) const {
  Random moved = *this;
  moved.position_ = position;
  return moved;
}

RandomBits Random::philox(Value key, Value counter) {
  return Random(key, convert(0, c10::kUInt64), counter).draw();
}

RandomBits Random::draw(Value number) const {
  std::vector<std::string> arguments;
  for (const Value& argument :
       {seed_, offset_, convert(position_, c10::kLong), convert(number, c10::kUInt32)}) {
    arguments.push_back(argument.glsl());
  }
  const std::string raw = code().define_raw(code().call("random_bits", arguments));
  constexpr double kPhiloxOperations = 100;
  code().add_cost(kPhiloxOperations);
  const auto word = [&](const char* component) { return code().define(c10::kUInt32, raw + component, 0); };
  return {{word(".x"), word(".y"), word(".z"), word(".w")}};
}

}  // namespace torch_vk
