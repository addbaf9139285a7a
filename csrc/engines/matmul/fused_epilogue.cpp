#include "engines/matmul/fused_epilogue.h"

namespace torch_vk {
namespace {

constexpr int kEpiloguePack = 4;  // the fewest results that a kernel of tiles stores together

}  // namespace

EpilogueOffer::EpilogueOffer(at::Tensor result, bool kept, Prepare prepare)
    : result_(std::move(result)), kept_(kept), prepare_(prepare) {
  open_ = this;
}

std::unique_ptr<FusedEpilogue> FusedEpilogue::take_offer(const Launch& begun, const Matrices& result,
                                                         int store_width) {
  EpilogueOffer* const offer = EpilogueOffer::open_;
  if (offer == nullptr || result.tensor.const_data_ptr() != offer->result_.const_data_ptr()) return nullptr;
  EpilogueOffer::open_ = nullptr;
  const int64_t count = count_of(result.batch) * count_of(result.rows) * count_of(result.columns);
  if (count != offer->result_.numel() || !result.axes.empty()) return nullptr;
  auto fused = std::make_unique<FusedEpilogue>(begun, *offer);
  // An operand lies across the result, and a kernel of its own can turn it.
  if (store_width >= kEpiloguePack && fused->packs_.value().width() == 1) return nullptr;
  offer->taken_ = true;
  return fused;
}

FusedEpilogue::FusedEpilogue(const Launch& begun, const EpilogueOffer& offer)
    : Iteration(begun, offer.result_.sizes()), keeps_result_(specialize(offer.kept_)) {
  order_as(offer.result_);  // so a step's number follows from the result's offset
  formula_ = offer.prepare_(*this);
  const uint64_t address = access(offer.result_, false);
  result_ = std::ranges::find(operands_, address, &StridedOperand::address) - operands_.begin();
  specialize(result_);
  const Dims dims = coalesce(DimSet().set(), /*by_output=*/true);
  packs_.emplace(*this, dims, Dims(), plans_for_gpu(), 1, kEpiloguePack);
  singles_.emplace(*this, dims, Dims(), false, 1);
}

void FusedEpilogue::run(Value offset, const Values& results) const {
  const Packs& steps = (results.size() % packs_.value().width() == 0 ? packs_ : singles_).value();
  // NOLINTNEXTLINE(custom-unkeyed-choice): made within the formula
  for (size_t first = 0; first < results.size(); first += steps.width()) {
    const Pack pack(operands_[result_].pointer);
    pack.fill(steps.width(), [&](int lane) { return results[first + lane]; });
    steps.visit(split_bits(offset + literal(first), steps.width()).first, {}, formula_,
                [&](size_t operand) { return operand == result_ ? std::optional(pack) : std::nullopt; });
  }
}

}  // namespace torch_vk
