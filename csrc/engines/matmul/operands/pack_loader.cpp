#include "engines/matmul/operands/pack_loader.h"

#include <ATen/EmptyTensor.h>

#include <bit>

#include "expr/code.h"

namespace torch_vk::matmul {

FactorLayout::FactorLayout(const Matrices& factor)
    : along_k(factor.lies_along_rows()),
      packing((along_k ? factor : factor.transposed()).packing(pack_width(factor.tensor.scalar_type()))),
      stepped(factor.axes.empty() && factor.columns.size() == 1 && factor.columns[0].stride >= 0),
      near(!choices().wide_indices &&
           at::detail::computeStorageNbytes(factor.tensor.sizes(), factor.tensor.strides(),
                                            factor.tensor.itemsize()) <= UINT32_MAX) {}

int64_t FactorLayout::traits() const {
  int64_t bits = 0;
  for (const bool trait : {along_k, packing.possible, packing.aligned, packing.ragged, stepped, near})
    bits = 2 * bits + (trait ? 1 : 0);
  return bits;
}

PackLoader::PackLoader(const View& view, const KeyedLayout& layout, Value batch, Value lines, int width,
                       bool along_k)
    : view_(view.pinned()),
      layout_(layout),
      width_(width),
      along_k_(along_k),
      packed_(width == 1 || (layout_.packing.possible && layout_.along_k == along_k)),
      batch_(view_.batch(batch)),
      lines_(lines) {}

View::Place PackLoader::scaled(View::Place place) const {
  if (layout_.near) place.offset = place.offset * literal(c10::elementSize(view_.pointer().dtype()));
  return place;
}

// A stepped factor's batch and slice go into a base that the workgroup shares, where AMD's scalar unit steps
// it.
View::Place PackLoader::place_of(Value line, Value k) const {
  return scaled(view_.row(line) + (layout_.stepped ? view_.column(k) : batch_));
}

PackLoader::Cell PackLoader::cell(Value line, Value k) const {
  const Value last = lines_ - 1;
  if (along_k_ || packed_) {
    line = minimum(line, along_k_ ? last : last & literal(-width_));
    return {line, k, {place_of(line, k)}};
  }
  Cell cell{line, k, {}};
  for (int lane = 0; lane < width_; ++lane)
    cell.places.push_back(place_of(minimum(line + literal(lane), last), k));
  return cell;
}

void PackLoader::keep_terms(int depth, int buffers) {
  if (layout_.stepped) return;
  depth_ = depth;
  term_words_ = static_cast<int>(std::bit_ceil(batch_.coordinates.size() + 1));
  terms_.emplace(LocalArray::kWorkgroup, code().index_type(), buffers * depth * term_words_);
}

Value PackLoader::term_slot(Value buffer, Value k) const {
  return (buffer * literal(depth_) + k) * literal(term_words_);
}

void PackLoader::describe(Value first_k, Value end, Value buffer) const {
  for (int done = 0; done < depth_; done += static_cast<int>(code().signature.workgroup_size)) {
    const Value k = thread_index() + literal(done);
    when(k < literal(depth_), [&] {
      const View::Place term = scaled(view_.column(minimum(first_k + k, end)));
      const Value slot = term_slot(buffer, k);
      terms_->set(slot, term.offset);
      for (size_t axis = 0; axis < term.coordinates.size(); ++axis)
        terms_->set(slot + literal(axis + 1), term.coordinates[axis]);
    });
  }
}

// `lane` counts further terms, after the cell's own k.
void PackLoader::if_present(const View::Place& place, Value first_k, Value k, Value end, Value buffer,
                            int lane, c10::function_ref<void(const Pointer&)> read) const {
  const auto read_from = [&](const Pointer& base, Value offset) {
    read(layout_.near ? base.advanced_by_bytes(offset) : base.advanced(offset));
  };
  const auto find = [&] {
    if (layout_.stepped) {
      return read_from(view_.pointer().advanced(batch_.offset + view_.column(first_k + literal(lane)).offset),
                       place.offset);
    }
    const Value slot = term_slot(buffer, k) + literal(lane * term_words_);
    View::Place term{(*terms_)[slot], {}};
    for (size_t axis = 0; axis < place.coordinates.size(); ++axis)
      term.coordinates.push_back((*terms_)[slot + literal(axis + 1)]);
    const View::Place element = place + term;
    view_.if_exists(element, [&] { read_from(view_.pointer(), element.offset); });
  };
  end.defined() ? when(k < end - first_k - literal(lane), find) : find();
}

void PackLoader::load(const Cell& cell, Value first_k, Value end, Value buffer, const Pack& into) const {
  into.assign("uvec4(0u)");
  if (view_.decoder()) return into.fill(width_, load(cell, first_k, end));
  if (packed_ && (width_ == 1 || !end.defined() || !layout_.packing.ragged)) {
    return if_present(cell.places[0], first_k, cell.k, end, buffer, 0, [&](const Pointer& at) {
      into.assign(at.load_raw({}, width_, width_ == 1 || layout_.packing.aligned));
    });
  }
  // All are asked for before any is waited for.
  std::vector<Pack> elements;
  for (int lane = 0; lane < width_; ++lane) {
    const View::Place place = along_k_  ? cell.places[0]
                              : packed_ ? place_of(minimum(cell.line + literal(lane), lines_ - 1), cell.k)
                                        : cell.places[lane];
    const Pack& element = elements.emplace_back(new_pack());
    if_present(place, first_k, cell.k, end, buffer, along_k_ ? lane : 0,
               [&](const Pointer& at) { element.assign(at.load_raw({}, 1)); });
  }
  for (int lane = 0; lane < width_; ++lane) into.insert_raw(literal(lane), elements[lane].glsl());
}

Elements PackLoader::load(const Cell& cell, Value first_k, Value end) const {
  if (const auto& decoder = view_.decoder())
    return decoder->load(batch_.offset + cell.line, first_k + cell.k, width_, end);
  const Pack pack = new_pack();
  load(cell, first_k, end, 0, pack);
  return [pack](int lane) { return pack[literal(lane)]; };
}

}  // namespace torch_vk::matmul
