#include "ops/linalg/reduction_to_bands.h"

#include "engines/team.h"
#include "ops/linalg/householder.h"
#include "ops/linalg/reflection.h"

namespace torch_vk::linalg {
namespace {

// What is left to reduce. Each reflector subtracts an outer product from it. Those terms wait in a border,
// their columns to the right and their rows below, until one matrix product applies a whole panel of them.
struct Remainder {
  int64_t rows() const { return bordered.size(1) - border; }
  int64_t columns() const { return bordered.size(2) - border; }
  at::Tensor matrix() const { return bordered.slice(1, 0, rows()).slice(2, 0, columns()); }
  at::Tensor term_columns() const { return bordered.slice(1, 0, rows()).slice(2, columns()); }
  at::Tensor term_rows() const { return bordered.slice(1, rows()).slice(2, 0, columns()); }

  void apply_full_border() {
    if (terms < border) return;
    subtract_product(matrix(), term_columns(), term_rows());
    terms = 0;
  }

  // Packs the reflector of `column`, and adds its term. Gives the first row of the other columns afterwards.
  Column reflect(const Column& column, const at::Tensor& taus);
  // Applies the last reflector from the right too. Gives the next column, below its diagonal element.
  Column reflect_from_right(const Column& first_row, const at::Tensor& taus);

  at::Tensor bordered;
  int64_t border;
  int64_t terms = 0;
};

Remainder with_border(const at::Tensor& like) {
  const int64_t border = std::clamp<int64_t>(like.size(2) / 8 * 2, 2, reflectors_in_panel(like));
  return {new_matrices(like, like.size(1) + border, like.size(2) + border), border};
}

Column Remainder::reflect(const Column& column, const at::Tensor& taus) {
  const at::Tensor dots = column.dot_with(bordered.slice(1, 0, rows()).slice(2, 0, columns() + terms));
  Column first_row = column.next(columns() - 1);
  Cells cells("band_reflector", bordered.device(), bordered.size(0), std::max(rows(), columns()));
  const ColumnReader own(cells, column, dots);
  const ColumnWriter next(cells, first_row);
  const Array a = cells.writes(bordered);
  const Array tau = cells.writes(taus);
  const Value width = cells.index(columns());
  const Value earlier = cells.index(terms);
  cells.run(
      [&](Value batch, Value i) {
        const Mirror mirror = own.mirror(batch);
        const Value height = own.length();
        when(i == 0, [&] { tau.store({batch, 0}, mirror.tau); });
        when(i < height, [&] {
          const Value v = mirror.vector_element(own.element(batch, i));
          a.store({batch, i, 0}, select(i == 0, mirror.new_head, v));
          a.store({batch, i, width + earlier}, select(i == 0, 1, v));
        });
        when(i > 0 && i < width, [&] {
          Variable head(own.head_of(batch, i));
          Variable dot(own.dot_of(batch, i));
          loop(0, earlier, [&](Value term) {
            const Value weight = -a.load({batch, height + term, i});
            head = multiply_add(weight, own.head_of(batch, width + term), head);
            dot = multiply_add(weight, own.dot_of(batch, width + term), dot);
          });
          const Value projection = mirror.projection(head, dot);
          a.store({batch, height + earlier, i}, projection);
          next.store(batch, i - 1, head - projection);
        });
      },
      terms);
  ++terms;
  return first_row;
}

// With v the vector and p its projection, the term is z v^H, where z = conj(p) - tau (p . v) v.
Column Remainder::reflect_from_right(const Column& first_row, const at::Tensor& taus) {
  Column column = first_row.next(rows() - 1);
  Launch launch("band_symmetry", bordered.device());
  const Teams team(launch, bordered.size(0), Teams::size_for(launch, rows()));
  const Array row = launch.reads(first_row.elements);
  const Array tau = launch.reads(taus);
  const Array a = launch.writes(bordered.slice(2, 1));
  const ColumnWriter next(launch, column);
  const Value last_term = launch.index(rows() + terms - 1);
  launch.dispatch(team.grid(rows()), [&] {
    const Value batch = team.job();
    const auto v = [&](Value i) { return a.load({batch, i, last_term}); };
    const auto p = [&](Value i) { return a.load({batch, last_term, i}); };
    const Fold sum = Fold::sum(row.pointer().dtype());
    const Values total =
        sum.result(team.fold(sum, 0, row.size(1), [&](Value i) { return sum.lift({v(i) * p(i)}); }));
    const Value overlap = real(tau.load({batch, 0}) * total[0]);
    const auto z = [&](Value i) { return conj(p(i)) - overlap * v(i); };
    const Value first_z = z(0);
    team.each(0, row.size(1), [&](Value i) {
      a.store({batch, i, last_term + 1}, z(i));
      a.store({batch, last_term + 1, i}, conj(v(i)));
      const Value element = conj(row.load({batch, i}) - first_z * conj(v(i)));
      when(
          i == 0, [&] { a.store({batch, 0, 0}, real(element)); }, [&] { next.store(batch, i - 1, element); });
    });
  });
  ++terms;
  return column;
}

}  // namespace

Banded to_tridiagonal(const at::Tensor& lower) {
  const int64_t n = lower.size(1);
  Remainder rest = with_border(lower);
  Banded result{rest.matrix(), new_vectors(lower, n - 1), {}};
  Cells cells("hermitian_fill", result.packed);
  const Array given = cells.reads(lower);
  const Array a = cells.writes(result.packed);
  cells.run([&](Value batch, Value row, Value column) {
    a.store({batch, row, column}, hermitian_element(given, batch, row, column));
  });

  rest.bordered = rest.bordered.slice(1, 1);
  Column column = Column::first_of(rest.matrix(), 2 * n);
  for (int64_t step = 0; step + 1 < n; ++step) {
    const at::Tensor tau = result.left_taus.narrow(1, step, 1);
    column = rest.reflect_from_right(rest.reflect(column, tau), tau);
    rest.bordered = corner(rest.bordered, 1, 1);
    rest.apply_full_border();
  }
  return result;
}

// A reflector from the right is one from the left, on the transpose.
Banded to_bidiagonal(const at::Tensor& tall) {
  const int64_t n = tall.size(2);
  Remainder rest = with_border(tall);
  Banded result{rest.matrix().copy_(tall), new_vectors(tall, n), new_vectors(tall, n - 1)};
  Column column = Column::first_of(tall, 2 * n);
  for (int64_t step = 0; step < 2 * n - 1; ++step) {
    column =
        rest.reflect(column, (step % 2 == 0 ? result.left_taus : result.right_taus).narrow(1, step / 2, 1));
    rest.bordered = rest.bordered.slice(2, 1).mT();
    rest.apply_full_border();
  }
  return result;
}

}  // namespace torch_vk::linalg
