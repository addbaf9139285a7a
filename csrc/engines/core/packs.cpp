// Iteration::Packs: contiguous elements travel in packs, while a formula still sees one at a time.
#include "engines/core/iteration.h"
#include "tune/heuristics.h"

namespace torch_vk {
namespace {

constexpr int kFewestInPack = 4;

// Drivers do not write out a loop that holds another, so packs that are kept in registers allow none.
void store_pack(const Pointer& pointer, Value start, const Pack& pack, int width, Value left, bool loops) {
  const auto store_singly = [&](Value i) { pointer.store_raw(start + i, 1, pack.raw(i)); };
  const auto store_rest = [&] {
    if (loops) return loop(0, convert(left, c10::kInt), store_singly);
    unroll(width - 1, [&](Value i) { when(i < left, [&] { store_singly(i); }); });
  };
  when(left >= literal(width), [&] { pointer.store_raw(start, width, pack.glsl()); }, store_rest);
}

}  // namespace

Iteration::Packs::Packs(Iteration& iteration, const Dims& dims, const Dims& outer, bool packed,
                        size_t least_rank, int most_width)
    : iteration_(iteration),
      width_(iteration.specialize(packed ? width_for(iteration, dims, outer, most_width) : 1)),
      count_(ceil_div(dims.count, width_)),
      walk_(iteration, width_ > 1 ? dims.in_blocks({width_}) : dims, least_rank),
      most_unrolled_cost_(iteration.specialize(tune::heuristics(iteration).most_unrolled_cost)) {
  if (width_ == 1) return;
  elements_ = iteration.index(dims.count);
  for (const StridedOperand& strided : iteration.operands_)
    packed_.push_back(iteration.specialize(strided.moves_along(dims.origins[0])));
}

int Iteration::Packs::width_for(const Iteration& iteration, const Dims& dims, const Dims& outer, int most) {
  if (dims.sizes.empty()) return 1;
  size_t widest = 0;
  for (const StridedOperand& strided : iteration.operands_) {
    if (strided.moves_along(dims.origins[0]))
      widest = std::max(widest, c10::elementSize(strided.pointer.dtype()));
  }
  const int width = widest == 0 ? 1 : std::min(most, static_cast<int>(kPackBytes / widest));
  const auto in_packs = [&](const StridedOperand& strided) {
    if (!strided.moves_along(dims.origins[0])) return true;
    const auto keeps_alignment = [&](int64_t dim) { return strided.strides[dim] % width == 0; };
    return strided.strides[dims.origins[0]] == 1 &&
           strided.address % (width * c10::elementSize(strided.pointer.dtype())) == 0 &&
           std::all_of(dims.origins.begin() + 1, dims.origins.end(), keeps_alignment) &&
           std::ranges::all_of(outer.origins, keeps_alignment);
  };
  const bool whole_packs = dims.sizes.size() == 1 ? dims.count >= width : dims.sizes[0] % width == 0;
  if (whole_packs && std::ranges::all_of(iteration.operands_, in_packs)) return width;
  // Short packs still pay on a GPU, as for the 20 channels of a norm's group.
  const bool tries_half = width > kFewestInPack && iteration.plans_for_gpu();
  return tries_half ? width_for(iteration, dims, outer, kFewestInPack) : 1;
}

std::vector<Iteration::Place> Iteration::Packs::places_of(Value step, std::vector<Place> outer) const {
  Values& at = outer.emplace_back(&walk_, walk_.coordinates(step)).second;
  if (width_ > 1) at[0] = at[0] * literal(width_);
  return outer;
}

std::string Iteration::Packs::load(Value step, std::vector<Place> outer, size_t strided) const {
  return iteration_.operands_[strided].pointer.load_raw(offset_at(places_of(step, std::move(outer)), strided),
                                                        width_);
}

void Iteration::Packs::visit(Value step, std::vector<Place> outer, Statements body, Held held,
                             const Steady& steady) const {
  std::vector<Place> places = places_of(step, std::move(outer));
  if (width_ == 1) {
    const Binding binding = iteration_.bind(std::move(places), [&](size_t strided) {
      if (steady.gives(strided)) return steady.binding->resolve(2 * static_cast<int64_t>(strided) + 1);
      const std::optional<Pack> pack = held ? held(strided) : std::nullopt;
      return pack ? (*pack)[0] : Value();
    });
    body();
    return;
  }
  Values starts;
  for (size_t strided = 0; strided < packed_.size(); ++strided) starts.push_back(offset_at(places, strided));
  visit_lanes(step, starts, body, held, steady);
}

void Iteration::Packs::visit_lanes(Value step, const Values& starts, Statements body, Held held,
                                   const Steady& steady) const {
  const Value left = elements_ - step * literal(width_);
  const Value lane = code().fresh(c10::kInt);
  const auto offset_of = [&](size_t k) { return starts[k] + lane * walk_.stride(k, 0); };

  // Only the packs that the body uses. The last may reach past the tensor, but not past its padded
  // allocation.
  std::map<size_t, Pack> packs;
  const auto before_lanes = code().line("");
  const auto pack_of = [&](size_t k) {
    const StridedOperand& strided = iteration_.operands_[k];
    if (!packs.contains(k)) {
      code().insert_before(before_lanes, [&] {
        const std::optional<Pack> kept = held ? held(k) : std::nullopt;
        const Pack& pack = packs.emplace(k, kept ? *kept : Pack(strided.pointer)).first->second;
        if (!kept && !strided.is_output) pack.assign(strided.pointer.load_raw(starts[k], width_));
      });
    }
    return packs.at(k);
  };
  const auto resolver = [&](int64_t slot) {
    const size_t k = slot / 2;
    if (packed_[k]) return iteration_.rounded(iteration_.operands_[k], pack_of(k)[lane]);
    if (slot % 2 == 0) return offset_of(k);
    if (steady.gives(k)) return steady.binding->resolve(slot);
    // All lanes share this element.
    Value element;
    code().insert_before(before_lanes,
                         [&] { element = iteration_.resolve(slot, [&](size_t) { return starts[k]; }); });
    return element;
  };
  const auto storer = [&](int64_t k, Value value) {
    packed_[k] ? pack_of(k).insert(lane, value) : iteration_.operands_[k].pointer.store(offset_of(k), value);
  };
  const auto shares = [&](int64_t slot) { return slot % 2 == 1 && !packed_[slot / 2]; };

  const double cost_before = code().cost();
  const std::string header =
      c10::str("for (int ", lane.glsl(), " = 0; ", lane.glsl(), " < ", width_, "; ++", lane.glsl(), ")");
  const auto opening = code().block(header, [&] {
    when(lane < left, [&] {
      const Binding binding(resolver, storer, Binding::Lanes{before_lanes, shares});
      body();
    });
  });
  const bool bulky = !held && (code().cost() - cost_before) * width_ > most_unrolled_cost_;
  opening->insert(0, bulky ? "[[dont_unroll]] " : "[[unroll]] ");

  for (const auto& [k, pack] : packs) {
    const StridedOperand& strided = iteration_.operands_[k];
    if (strided.is_output) store_pack(strided.pointer, starts[k], pack, width_, left, /*loops=*/!held);
  }
}

}  // namespace torch_vk
