// A format of quantized weights: its block, its decoder and its test sample. Each has a file here, and is
// decoded as it lies in memory.
#pragma once

#include "launch/launch.h"

namespace torch_vk::matmul {

// Neighbouring elements that have been loaded, by their place among them.
using Elements = std::function<Value(int lane)>;

// Small unsigned numbers, one in each byte of some words. An operation takes four at once.
struct Codes {
  // The lowest `count` bits of a word.
  static Codes of_bits(Value word, int count);

  // Some bits of each.
  Codes field(Value lowest, int bits) const;
  // With further bits above its own lowest `bits`.
  Codes under(const Codes& high, int bits) const;
  Value operator[](int lane) const;

  // code * scale + offset
  Elements linear(Value scale, Value offset) const;
  // table[code] * scale
  Elements looked_up(std::span<const float> table, Value scale) const;

  Values words;
};

// Neighbouring weights within one block, as a decoder sees them. Offsets are UInt32, and count bytes from the
// block's start. A read must start at a multiple of its size, or of the largest power of two in the block's.
struct Run {
  Pack load(Value offset, int size) const;
  Codes bytes(Value offset, int size) const;
  // A byte for each weight.
  Codes bytes(Value offset) const { return bytes(offset, count); }
  Value byte(Value offset) const { return bytes(offset, 1)[0]; }
  Value word(Value offset) const { return bytes(offset, 4).words[0]; }
  Value half(Value offset) const;
  // Words of 4-bit codes that fill the block in order, moved so that code `start` is in the lowest bits.
  Values nibbles(Value start) const;

  int count;    // a power of two
  Value first;  // within the block; a multiple of `count`

  // For scales that lie apart from the blocks, in flat tensors.
  c10::ArrayRef<Pointer> scales;
  Value line, lines;
  Value group_in_line;
  Value group;  // within the whole matrix

  Pointer memory;
  Value block;  // bytes from there
  int alignment;
};

// The lower or the upper half of a word.
Value half_in(Value word, int place);

struct WeightFormat {
  static constexpr int kLongestRun = 16;
  static constexpr int kTableBytes = 64;  // of workgroup memory, at most
  // The upper byte of a float16 near 2^-7.
  static constexpr uint8_t kSmallHalf = 0x20;

  // Raises if there is none.
  static const WeightFormat& named(std::string_view name);

  int longest_run() const { return std::min(kLongestRun, block_weights); }
  int alignment() const { return std::min(16, block_bytes & -block_bytes); }

  const char* name;
  int block_weights;  // a power of two
  int block_bytes;
  Elements (*decode)(const Run& run);
  // A sample's blocks are random, but for these bytes, which keep its weights small.
  std::vector<std::pair<int, uint8_t>> sample = {};
};

bool add_format(WeightFormat format);

}  // namespace torch_vk::matmul
