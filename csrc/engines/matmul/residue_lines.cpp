#include "engines/matmul/residue_lines.h"

#include "backend/runtime/allocator.h"
#include "engines/core/cells.h"
#include "engines/core/team.h"

namespace torch_vk::matmul {
namespace {

// An element this many binades below its line's largest keeps too few bits to survive cancellation.
constexpr int kFarBelow = 32;

}  // namespace

Lines::Lines(const Launch& launch, const Product& product, bool right)
    : launch_(launch),
      product_(product),
      right_(launch_.specialize(right)),
      parts_(c10::isComplexType(product.dtype) ? 2 : 1),
      count_(right ? product.shape.columns * parts_ : product.shape.rows),
      scales_(new_tensor({product.shape.batches, count_, 3}, c10::kInt, launch.device())) {
  measure();
}

at::Tensor Lines::split(Span batches, Span lines, Span depth, ScalarType dtype) const {
  // Tiles for matrix units are read along k; a float32 kernel reads the right factor across it.
  const bool along_k = !right_ || dtype == c10::kChar;
  const int64_t outer = along_k ? lines.count : depth.count;
  const int64_t inner = along_k ? depth.count : lines.count;
  // Each line starts a pack.
  const at::Tensor planes =
      new_tensor({batches.count * kPlanes, outer, ceil_div(inner, kPackBytes) * kPackBytes}, dtype,
                 launch_.device())
          .narrow(2, 0, inner);
  Cells stage(launch_, batches.count, inner, outer);
  stage.specialize(along_k);
  const Array scales = stage.reads(scales_);
  const Array out = stage.writes(planes);
  const Values first = stage.indices({batches.first, lines.first, depth.first});
  stage.run([&](Value batch, Value fast, Value slow) {
    const Value line = first[1] + (along_k ? slow : fast);
    const Value x = element(first[0] + batch, line, first[2] + (along_k ? fast : slow));
    const Value units = call(c10::kUInt64, "residue_units", {x, scales.load({first[0] + batch, line, 0})});
    const Value negative = signbit(x);
    for (int plane = 0; plane < kPlanes; ++plane) {
      const Value small = plane < kModuli ? call(c10::kInt, "residue_of", {units, negative, literal(plane)})
                                          : convert(units >> (kUnitBits - kGuardBits), c10::kInt);
      out.store({batch * kPlanes + literal(plane), slow, fast}, small);
    }
  });
  return along_k ? planes : planes.mT();
}

Value Lines::element(Value batch, Value line, Value k) const {
  const ScalarType type = product_.sum_type();
  if (parts_ == 1)
    return convert(right_ ? product_.right(batch, k, line) : product_.left(batch, line, k), type);
  const Value z =
      convert(right_ ? product_.right(batch, k >> 1, line >> 1) : product_.left(batch, line, k >> 1), type);
  if (!right_) return select(k & 1, imag(z), real(z));
  return select((k ^ line) & 1, select(k & 1, -imag(z), imag(z)), real(z));
}

void Lines::measure() const {
  const int64_t depth = product_.shape.depth * parts_;
  Launch stage = launch_;
  const Teams teams(stage, product_.shape.batches * count_, Teams::size_for(stage, depth));
  const Divisor lines = stage.divisor(count_);
  const Value end = stage.index(depth);
  const Array out = stage.writes(scales_);
  stage.dispatch(teams.grid(depth), [&] {
    const std::pair<Value, Value> place = lines.divmod(teams.job());
    const auto at = [&](Value k) { return element(place.first, place.second, k); };
    const auto exponent = [](Value x) { return call(c10::kInt, "residue_exponent", x); };
    const Value scale =
        teams.fold(Fold(c10::kInt, maximum), 0, end, [&](Value k) { return Values{exponent(at(k))}; })[0];
    const Fold counting = Fold::sum({c10::kInt, c10::kInt});
    const Values counts = teams.fold(counting, 0, end, [&](Value k) {
      const Value x = at(k);
      const Value loses = call(c10::kBool, "residue_loses_bits", {x, scale});
      return counting.lift({loses, loses && exponent(x) < scale - kFarBelow});
    });
    when(teams.is_leader(), [&] {
      out.store({place.first, place.second, 0}, scale);
      out.store({place.first, place.second, 1}, counts[0]);
      out.store({place.first, place.second, 2}, counts[1]);
    });
  });
}

}  // namespace torch_vk::matmul
