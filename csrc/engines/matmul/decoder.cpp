#include "engines/matmul/decoder.h"

#include <bit>

namespace torch_vk::matmul {

Decoder::Decoder(Launch& launch, const Matrices& factor)
    : has_bytes_(launch.specialize(factor.group == 0)),
      codes_(launch.reads(factor.codes)),
      scales_(launch.reads(factor.tensor)),
      group_bits_(launch.index(std::countr_zero<uint64_t>(factor.group))) {}

Elements Decoder::load(Value line, Value k, Value end) const {
  const Value held = end.defined() ? minimum(k, end - 1) : k;
  const Value present = end.defined() ? k < end : Value(true);
  return has_bytes_ ? load_bytes(line, held, present) : load_nibbles(line, held, present);
}

Elements Decoder::load_nibbles(Value line, Value k, Value present) const {
  const Value word = codes_.load({line, k >> 3}) >> (convert(k & (kCodesInWord - 1), c10::kInt) * 4);
  const Pointer& pairs = scales_.pointer();
  const Pack pair(pairs);
  pair.assign(pairs.load_raw(scales_.offset({k >> group_bits_, line, 0}), 2));
  return [word, scale = select(present, pair[0], 0), zero = select(present, pair[1], 0)](int lane) {
    const Value code = (word << literal(28 - 4 * lane)) >> 28;
    return multiply_add(convert(code, scale.type()), scale, zero);
  };
}

Elements Decoder::load_bytes(Value line, Value k, Value present) const {
  const Pack bytes(codes_.pointer());
  bytes.assign(codes_.pointer().load_raw(codes_.offset({line, k & -kCodesInWord}), kCodesInWord));
  // Only a `k` that starts both words has elements in the second.
  const Value first =
      select((k & 4) == 0, bytes.word(0), bytes.word(1)) >> convert((k & 3) * 8, c10::kUInt32);
  const std::string words =
      select(present, first, 0).glsl() + ", " + select(present, bytes.word(1), 0).glsl();
  bytes.assign("uvec4(" + words + ", 0u, 0u)");
  return [bytes, dtype = scales_.pointer().dtype(), scale = select(present, scales_.load(line), 0)](
             int lane) { return cast(convert(bytes[literal(lane)], scale.type()) * scale, dtype); };
}

}  // namespace torch_vk::matmul
