#include "ops/linalg/spectral/remainder.h"

namespace torch_vk::linalg {
namespace {

// What a RemainderWriter keeps in the vectors of a slice.
constexpr size_t kElements = 0;
constexpr size_t kScaledTail = 1;
constexpr size_t kNewest = 2;

// Neighbouring threads take neighbouring columns. Steps drop leading rows and columns only.
at::Tensor with_contiguous_rows(const Remainder& rest) {
  const at::Tensor& copy = rest.row_major;
  if (rest.bordered.stride(2) == 1 || rest.dots() == 0) return rest.bordered;
  return corner(copy, copy.size(1) - rest.rows(), copy.size(2) - rest.columns());
}

}  // namespace

Remainder Remainder::after(const at::Tensor& rest, int64_t new_terms) const {
  // Nothing is empty, since that would take another kernel.
  const int64_t length = std::max<int64_t>(rest.size(1) - border, 1);
  Remainder next{rest, border, column.next(length), terms + new_terms, row_major};
  next.exponents = new_vectors(rest, ceil_div(length, kSlice), c10::kInt);
  next.shares = new_matrices(rest, std::max<int64_t>(next.dots(), 1), next.exponents.size(1)).mT();
  return next;
}

void Remainder::begin_panel() {
  subtract_product(matrix(), bordered.slice(1, 0, rows()).narrow(2, columns(), terms),
                   bordered.narrow(1, rows(), terms).slice(2, 0, columns()));
  if (bordered.stride(2) != 1) row_major = matrix().clone(c10::MemoryFormat::Contiguous);
  *this = after(bordered, -terms);

  Slices slices("band_panel", bordered);
  const Array a = slices.reads(bordered);
  const RemainderWriter writer(slices, *this);
  slices.run({rows(), dots()}, [&](const Slice& slice) {
    slice.each([&](Value own, Value row) { writer.store(slice, own, a.load({slice.batch, row, 0}), 0); });
    writer.store_shares(slice);
  });
}

RemainderWriter::RemainderWriter(Launch& launch, const Remainder& rest)
    : column_(launch, rest.column),
      bordered_(launch.reads(rest.bordered)),
      row_major_(launch.reads(with_contiguous_rows(rest))),
      shares_(launch.writes(rest.shares)),
      exponents_(launch.writes(rest.exponents)),
      columns_(launch.index(rest.columns())),
      dots_(launch.index(rest.dots())),
      unrolls_(launch.specialize(!launch.emulates(rest.bordered.scalar_type()))) {}

void RemainderWriter::store(const Slice& slice, Value own, Value element, Value newest) const {
  column_.store(slice.batch, slice.first + own, element);
  slice.vectors[kElements].set(own, element);
  slice.vectors[kNewest].set(own, newest);
}

// Zeros stand for the column's head, and for what lies past its end.
void RemainderWriter::scale_tail(const Slice& slice) const {
  const TeamScratch::ScratchArray& elements = slice.vectors[kElements];
  slice.team.each(0, select(dots_ > 0, kSlice, 0), [&](Value own) {
    Variable peak(largest_part(elements[0]));
    loop(1, slice.count, [&](Value other) { peak = maximum(peak, largest_part(elements[other])); });
    const Value exponent = -binary_exponent(peak);
    const Value in_tail = own < slice.count && slice.first + own > 0;
    slice.vectors[kScaledTail].set(own, select(in_tail, times_power_of_two(elements[own], exponent), 0));
    when(own == 0, [&] { exponents_.store({slice.batch, slice.number}, exponent); });
  });
}

Value RemainderWriter::dot_with_tail(const Slice& slice, const Array& matrices, Value column) const {
  Variable dot(convert(0, matrices.pointer().dtype()));
  const auto add_row = [&](Value own) {
    const Value x = matrices.load({slice.batch, slice.first + minimum(own, slice.count - 1), column});
    dot = multiply_add(conj(slice.vectors[kScaledTail][own]), x, dot);
  };
  // Written out, all loads can be under way at once.
  unrolls_ ? unroll(kSlice, add_row) : loop(0, slice.count, add_row);
  return dot;
}

void RemainderWriter::store_shares(const Slice& slice) const {
  outside_main_loop([&] { scale_tail(slice); });
  slice.team.each(0, dots_, [&](Value column) {
    Variable dot(convert(0, shares_.pointer().dtype()));
    const auto from_slice = [&] {
      const TeamScratch::ScratchArray& tail = slice.vectors[kScaledTail];
      loop(0, slice.count, [&](Value own) {
        dot = multiply_add(conj(tail[own]), select(column == 0, tail[own], slice.vectors[kNewest][own]), dot);
      });
    };
    const auto from_border = [&] {
      when(column == 0 || column == dots_ - 1, from_slice,
           [&] { dot = dot_with_tail(slice, bordered_, column); });
    };
    when(
        column > 0 && column < columns_, [&] { dot = dot_with_tail(slice, row_major_, column); },
        [&] { outside_main_loop(from_border); });
    shares_.store({slice.batch, slice.number, column}, dot);
  });
}

Reflector::Reflector(Launch& launch, const Remainder& rest, const at::Tensor& taus)
    : column_(launch, rest.column),
      bordered_(launch.writes(rest.bordered)),
      shares_(launch.reads(rest.shares)),
      exponents_(launch.reads(rest.exponents)),
      taus_(launch.writes(taus)),
      columns_(launch.index(rest.columns())),
      terms_(launch.index(rest.terms)) {}

// The last reflector has no other column to change, but still needs a thread.
Slices::Work Reflector::work(const Remainder& rest, int64_t results) {
  const int64_t length = std::max<int64_t>(rest.columns() - 1, 1);
  return {length, results, 1 + rest.terms + std::min<int64_t>(length, kSlice), rest.shares.size(1)};
}

// The sums are the dot products with the column itself, with each term, and with the columns of this slice.
void Reflector::add_up_shares(const Slice& slice) const {
  const Value exponent = column_.exponent(slice.batch);
  slice.add_up([&](Value sum, Value share) {
    const Value column =
        select(sum > terms_, minimum(slice.first + sum - terms_, columns_ - 1), columns_ + sum - 1);
    const Value shift = minimum(exponent - exponents_.load({slice.batch, share}), 0);
    return times_power_of_two(shares_.load({slice.batch, share, select(sum == 0, 0, column)}),
                              select(sum == 0, 2 * shift, shift));
  });
}

void Reflector::apply(const Slice& slice, c10::function_ref<void(const Effect&)> use) const {
  const Array& a = bordered_;
  const Value batch = slice.batch;
  const Value rows = column_.length();
  add_up_shares(slice);
  slice.each([&](Value own, Value place) {
    const Mirror mirror = column_.mirror(batch, real(slice.sums[0]));
    const auto vector = [&](Value row) {
      return select(row == 0, 1, mirror.vector_element(column_.element(batch, row)));
    };
    when(place == 0, [&] { taus_.store({batch, 0}, mirror.tau); });
    loop(place, rows, maximum(columns_ - 1, 1), [&](Value row) {
      const Value v = vector(row);
      a.store({batch, row, 0}, select(row == 0, mirror.new_head, v));
      a.store({batch, row, columns_ + terms_}, v);
    });
    const Value column = place + 1;
    when(column < columns_, [&] {
      Variable head(a.load({batch, 0, column}));
      Variable dot(slice.sums[1 + terms_ + own]);
      loop(0, terms_, [&](Value term) {
        const Value weight = -a.load({batch, rows + term, column});
        head = multiply_add(weight, a.load({batch, 0, columns_ + term}), head);
        dot = multiply_add(weight, slice.sums[1 + term], dot);
      });
      const Value projection = mirror.projection(head, dot);
      a.store({batch, rows + terms_, column}, projection);
      use({own, place, projection, head - projection, [&] { return vector(place); }});
    });
  });
}

}  // namespace torch_vk::linalg
