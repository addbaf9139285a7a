#include "engines/matmul/operands/decoder.h"

#include <bit>

#include "expr/code.h"

namespace torch_vk::matmul {

Decoder::Decoder(Launch& launch, const PackedWeights& weights)
    : format_(launch.specialize(weights.format)),
      codes_(launch.pointer(weights.codes, false)),
      line_bytes_(launch.index(weights.codes.stride(0))) {
  for (const at::Tensor& it : weights.scales) scales_.push_back(launch.pointer(it, false));
  if (launch.specialize(scales_.size()) == 0) return;
  lines_ = launch.index(weights.codes.size(0));
  depth_ = launch.index(weights.depth);
  group_bits_ = launch.index(std::countr_zero<uint64_t>(weights.group));
  launch.will_reach(weights.codes.size(0) * weights.depth);
}

Elements Decoder::load(Value line, Value k, int count, Value end) const {
  const Value held = end.defined() ? maximum(minimum(k, end - literal(count)), 0) : k;
  line = convert(line, code().index_type());
  const auto [block, first] = split_bits(convert(held, code().index_type()), format_->block_weights);
  const Value start = line * line_bytes_ + block * literal(format_->block_bytes);
  const bool far = code().signature.wide;
  Run run{.count = count,
          .first = convert(first, c10::kUInt32),
          .scales = scales_,
          .line = line,
          .lines = lines_,
          .group_in_line = {},
          .group = {},
          .memory = far ? codes_.advanced(start & -4) : codes_,
          .block = convert(far ? start & 3 : start, c10::kUInt32),
          .alignment = format_->alignment()};
  if (!scales_.empty()) {
    run.group_in_line = held >> group_bits_;
    run.group = (line * depth_ + held) >> group_bits_;
  }
  Elements decoded = format_->decode(run);
  if (!end.defined()) return decoded;
  return [decoded, present = k < end](int lane) { return select(present, decoded(lane), 0); };
}

}  // namespace torch_vk::matmul
