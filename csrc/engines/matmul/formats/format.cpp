#include "engines/matmul/formats/format.h"

#include <map>

namespace torch_vk::matmul {
namespace {

constexpr int kEachByte = 0x01010101;

std::map<std::string_view, WeightFormat>& all_formats() {
  static std::map<std::string_view, WeightFormat> formats;
  return formats;
}

Value unsigned_word(Value x) { return convert(x, c10::kUInt32); }

}  // namespace

Codes Codes::of_bits(Value word, int count) {
  constexpr int kSpreading = 0x00204081;  // moves bit n of four to bit 8 n
  Codes codes;
  for (int lane = 0; lane < count; lane += 4)
    codes.words.push_back((word >> literal(lane) & 0xF) * kSpreading & kEachByte);
  return codes;
}

Codes Codes::field(Value lowest, int bits) const {
  Codes result;
  for (const Value& word : words)
    result.words.push_back(word >> lowest & literal(kEachByte * ((1 << bits) - 1)));
  return result;
}

Codes Codes::under(const Codes& high, int bits) const {
  Codes result;
  for (size_t i = 0; i < words.size(); ++i) result.words.push_back(words[i] | high.words[i] << literal(bits));
  return result;
}

Value Codes::operator[](int lane) const { return words[lane / 4] >> literal(lane % 4 * 8) & 0xFF; }

Elements Codes::linear(Value scale, Value offset) const {
  return [codes = *this, scale, offset](int lane) {
    return multiply_add(convert(codes[lane], scale.type()), scale, offset);
  };
}

Elements Codes::looked_up(std::span<const float> table, Value scale) const {
  return [codes = *this, table, scale](int lane) { return look_up(table, codes[lane]) * scale; };
}

Pack Run::load(Value offset, int size) const {
  const Value start = block + offset;
  const Pack result(memory);
  if (std::min(size, alignment) >= 4) {
    result.assign(memory.advanced_by_bytes(start).load_raw({}, size, size <= alignment));
    return result;
  }
  // Whole words are loaded, and shifted. The last is found from the last byte, so none lies outside the
  // block.
  const int words = std::max(size / 4, 1);
  const Pack loaded(memory);
  const Pack last(memory);
  loaded.assign(memory.advanced_by_bytes(start >> 2 << 2).load_raw({}, 4 * words, words == 1));
  if (size > alignment)
    last.assign(memory.advanced_by_bytes((start + literal(size - 1)) >> 2 << 2).load_raw({}, 4));
  const Value shift = (start & 3) * 8;
  Values shifted;
  for (int i = 0; i < words; ++i) {
    const Value next = i + 1 < words ? loaded.word(literal(i + 1)) : last.word(0);
    shifted.push_back(loaded.word(literal(i)) >> shift | next << 1 << (31 - shift));
  }
  result.assign_words(shifted);
  return result;
}

Codes Run::bytes(Value offset, int size) const {
  const Pack pack = load(offset, size);
  Codes codes;
  for (int i = 0; i * 4 < size; ++i) codes.words.push_back(pack.word(literal(i)));
  return codes;
}

Value Run::half(Value offset) const { return half_in(bytes(offset, 2).words[0], 0); }

Values Run::nibbles(Value start) const {
  constexpr int kInWord = 8;
  if (count >= kInWord) return bytes(start >> 1, count / 2).words;
  return {word(start >> 3 << 2) >> (start & (kInWord - 1)) * 4};
}

Value half_in(Value word, int place) {
  return call(c10::kFloat, "half_to_f32", unsigned_word(word) >> literal(16 * place) & 0xFFFF);
}

const WeightFormat& WeightFormat::named(std::string_view name) {
  const auto found = all_formats().find(name);
  TORCH_CHECK_NOT_IMPLEMENTED(found != all_formats().end(), "vk has no decoder for weights in ", name);
  return found->second;
}

bool add_format(WeightFormat format) {
  const std::string_view name = format.name;
  return all_formats().emplace(name, std::move(format)).second;
}

}  // namespace torch_vk::matmul
