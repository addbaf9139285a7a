#include "engines/matmul/decoder.h"

#include <bit>

namespace torch_vk::matmul {

Decoder::Decoder(Launch& launch, const Matrices& factor)
    : words_(launch.reads(factor.codes)),
      scales_and_zeros_(launch.reads(factor.tensor)),
      group_bits_(launch.index(std::countr_zero<uint64_t>(factor.group))) {}

Elements Decoder::load(Value line, Value k, Value end) const {
  const Value held = end.defined() ? minimum(k, end - 1) : k;
  const Value word = words_.load({line, held >> 3}) >> (convert(held & (kCodesInWord - 1), c10::kInt) * 4);
  const Pointer& pairs = scales_and_zeros_.pointer();
  const Pack pair(pairs);
  pair.assign(pairs.load_raw(scales_and_zeros_.offset({held >> group_bits_, line, 0}), 2));
  const auto within = [&](Value number) { return end.defined() ? select(k < end, number, 0) : number; };
  return [word, scale = within(pair[0]), zero = within(pair[1])](int lane) {
    const Value code = (word << literal(28 - 4 * lane)) >> 28;
    return multiply_add(convert(code, scale.type()), scale, zero);
  };
}

}  // namespace torch_vk::matmul
