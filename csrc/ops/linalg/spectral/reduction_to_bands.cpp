#include "ops/linalg/spectral/reduction_to_bands.h"

#include "ops/linalg/common/householder.h"
#include "ops/linalg/spectral/remainder.h"

namespace torch_vk::linalg {
namespace {

// Uninitialised and column-major. Each step makes a column, and so does each panel.
Remainder with_border(const at::Tensor& like, int64_t steps) {
  const int64_t border = std::clamp<int64_t>(like.size(2) / 8 * 2, 2, reflectors_in_panel(like));
  return {new_matrices(like, like.size(1) + border, like.size(2) + border), border,
          Column::before_first(like, 2 * steps + 1)};
}

// The first row of the other columns afterwards is the column of the transposed rest.
Remainder reflect_and_transpose(const Remainder& rest, const at::Tensor& taus) {
  Remainder next = rest.after(rest.bordered.slice(2, 1).mT(), 1);
  Slices slices("band_reflector", rest.bordered);
  const Reflector reflector(slices, rest, taus);
  const RemainderWriter writer(slices, next);
  slices.run(Reflector::work(rest, next.dots()), [&](const Slice& slice) {
    outside_main_loop([&] {
      reflector.apply(slice, [&](const Reflector::Effect& effect) {
        writer.store(slice, effect.own, effect.new_head, effect.projection);
      });
    });
    writer.store_shares(slice);
  });
  return next;
}

// With v the reflector's vector and p its projection: the first row of the other columns afterwards, and the
// elements of v times those of p, as (batch, 2, element).
at::Tensor reflect_from_left(const Remainder& rest, const at::Tensor& taus) {
  at::Tensor effects = new_matrices(rest.bordered, rest.rows(), 2).mT();
  Slices slices("band_from_left", rest.bordered);
  const Reflector reflector(slices, rest, taus);
  const Array out = slices.writes(effects);
  slices.run(Reflector::work(rest, 0), [&](const Slice& slice) {
    reflector.apply(slice, [&](const Reflector::Effect& effect) {
      out.store({slice.batch, 0, effect.place}, effect.new_head);
      out.store({slice.batch, 1, effect.place}, effect.vector() * effect.projection);
    });
  });
  return effects;
}

// The second term is z v^H, where z = conj(p) - tau (p . v) v.
Remainder reflect_from_right(const Remainder& rest, const at::Tensor& taus, const at::Tensor& effects) {
  Remainder next = rest.after(corner(rest.bordered, 1, 1), 2);
  Slices slices("band_from_right", rest.bordered);
  const Array left = slices.reads(effects);
  const Array tau = slices.reads(taus);
  const Array a = slices.writes(rest.bordered.slice(2, 1));
  const RemainderWriter writer(slices, next);
  const Value term = slices.index(rest.rows() + rest.terms);
  slices.run({next.column.elements.size(1), next.dots(), 1, rest.rows()}, [&](const Slice& slice) {
    const Value batch = slice.batch;
    const auto v = [&](Value i) { return a.load({batch, i, term}); };
    const auto finish_row = [&](Value own, Value place) {
      const Value overlap = real(tau.load({batch, 0}) * slice.sums[0]);
      const auto z = [&](Value i) { return conj(a.load({batch, term, i})) - overlap * v(i); };
      const Value first_z = z(0);
      // Row 0 goes with row 1.
      loop(select(place == 0, 0, place + 1), minimum(place + 2, left.size(2)), [&](Value i) {
        const Value own_z = z(i);
        a.store({batch, i, term + 1}, own_z);
        a.store({batch, term + 1, i}, conj(v(i)));
        const Value element = conj(left.load({batch, 0, i}) - first_z * conj(v(i)));
        when(
            i == 0, [&] { a.store({batch, 0, 0}, real(element)); },
            [&] { writer.store(slice, own, element, own_z); });
      });
    };
    outside_main_loop([&] {
      slice.add_up([&](Value /*only*/, Value i) { return left.load({batch, 1, i}); });
      slice.each(finish_row);
    });
    writer.store_shares(slice);
  });
  return next;
}

}  // namespace

Banded to_tridiagonal(const at::Tensor& lower) {
  const int64_t n = lower.size(1);
  Remainder rest = with_border(lower, n);
  rest.bordered = rest.bordered.mT();  // row-major, so that it needs no copy
  Banded result{rest.matrix(), new_vectors(lower, n - 1), {}};
  Cells cells("hermitian_fill", result.packed);
  const Array given = cells.reads(lower);
  const Array a = cells.writes(result.packed);
  cells.run([&](Value batch, Value row, Value column) {
    a.store({batch, row, column}, hermitian_element(given, batch, row, column));
  });

  rest.bordered = rest.bordered.slice(1, 1);
  for (int64_t step = 0; step + 1 < n; ++step) {
    if (step == 0 || rest.is_full()) rest.begin_panel();
    const at::Tensor tau = result.left_taus.narrow(1, step, 1);
    rest = reflect_from_right(rest, tau, reflect_from_left(rest, tau));
  }
  return result;
}

// A reflector from the right is one from the left, on the transpose.
Banded to_bidiagonal(const at::Tensor& tall) {
  const int64_t n = tall.size(2);
  Remainder rest = with_border(tall, 2 * n);
  Banded result{rest.matrix().copy_(tall), new_vectors(tall, n), new_vectors(tall, n - 1)};
  for (int64_t step = 0; step < 2 * n - 1; ++step) {
    if (step == 0 || rest.is_full()) rest.begin_panel();
    const at::Tensor& taus = step % 2 == 0 ? result.left_taus : result.right_taus;
    rest = reflect_and_transpose(rest, taus.narrow(1, step / 2, 1));
  }
  return result;
}

}  // namespace torch_vk::linalg
