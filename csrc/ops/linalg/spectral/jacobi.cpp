#include "ops/linalg/spectral/jacobi.h"

namespace torch_vk::linalg {
namespace {

// Convergence is quadratic, and takes about six.
constexpr int kMostSweeps = 16;

// The matrix [a, b; c, d].
struct Turn {
  Value a, b, c, d;
};

// x / |x|, or 1.
Value phase_of(Value x) {
  if (!x.is_complex()) return select(x < 0, -1, convert(1, x.type()));
  const Value scaled = times_power_of_two(x, -binary_exponent(largest_part(x)));
  return select(scaled == 0, 1, scaled / sqrt(squared_magnitude(scaled)));
}

// The one by the smaller angle that makes [top, beside; conj(beside), bottom] diagonal.
Turn jacobi_turn(Value top, Value beside, Value bottom) {
  const Value half_gap = (bottom - top) * 0.5;
  const Value reach = half_gap + copysign(sqrt(square(half_gap) + squared_magnitude(beside)), half_gap);
  const Value tangent = select(reach == 0, 0, beside / reach);
  const Value cosine = 1 / sqrt(1 + squared_magnitude(tangent));
  const Value sine = tangent * cosine;
  return {cosine, sine, -conj(sine), cosine};
}

// The unitary factor of the polar decomposition: its adjoint makes the matrix Hermitian.
Turn polar_turn(const Turn& m) {
  const Value phase = phase_of(m.a * m.d - m.b * m.c);
  const Value a = m.a + phase * conj(m.d);
  const Value b = m.b - phase * conj(m.c);
  const Value inverse = 1 / sqrt(squared_magnitude(a) + squared_magnitude(b));
  return {a * inverse, b * inverse, -phase * conj(b) * inverse, phase * conj(a) * inverse};
}

class Square {
 public:
  Square(ScalarType type, int n, c10::function_ref<Value(Value row, Value column)> element)
      : n_(n), elements_(LocalArray::kThread, type, int64_t{n} * n) {
    each([&](Value row, Value column) { set(row, column, element(row, column)); });
  }

  Value operator()(Value row, Value column) const { return elements_[row * literal(n_) + column]; }
  void set(Value row, Value column, Value x) const { elements_.set(row * literal(n_) + column, x); }

  void each(c10::function_ref<void(Value row, Value column)> body) const {
    unroll(n_, [&](Value row) { unroll(n_, [&](Value column) { body(row, column); }); });
  }

  // Times the turn, in the first two columns.
  void turn_columns(const Turn& turn) const {
    unroll(n_, [&](Value i) {
      const Values x{(*this)(i, 0), (*this)(i, 1)};
      set(i, 0, x[0] * turn.a + x[1] * turn.c);
      set(i, 1, x[0] * turn.b + x[1] * turn.d);
    });
  }

  // The turn's adjoint times this, in the first two rows.
  void turn_rows(const Turn& turn) const {
    unroll(n_, [&](Value i) {
      const Values x{(*this)(0, i), (*this)(1, i)};
      set(0, i, conj(turn.a) * x[0] + conj(turn.c) * x[1]);
      set(1, i, conj(turn.b) * x[0] + conj(turn.d) * x[1]);
    });
  }

  // Moves the rows or the columns, from number `first` on, one place forward and round.
  void cycle(int first, bool rows) const {
    unroll(n_, [&](Value i) {
      const auto place = [&](int k) { return rows ? literal(k * n_) + i : i * literal(n_) + literal(k); };
      const Value leaving = elements_[place(first)];
      for (int k = first; k + 1 < n_; ++k) elements_.set(place(k), elements_[place(k + 1)]);
      elements_.set(place(n_ - 1), leaving);
    });
  }

 private:
  int n_;  // NOLINT(custom-unkeyed-choice): given within the formula
  LocalArray elements_;
};

// given = left * middle * right^H, where rotations make the middle diagonal. It is scaled to below 1.
class Rotations {
 public:
  Rotations(ScalarType type, int n, c10::function_ref<Value(Value row, Value column)> given)
      : middle(type, n, given), left(type, n, identity), right(type, n, identity), n_(n) {
    Variable largest(convert(0, c10::toRealValueType(type)));
    middle.each(
        [&](Value row, Value column) { largest = maximum(largest, largest_part(middle(row, column))); });
    peak = largest;
    exponent_ = binary_exponent(peak);
    middle.each([&](Value row, Value column) {
      middle.set(row, column, select(isfinite(peak), times_power_of_two(middle(row, column), -exponent_), 0));
    });
  }

  // Only rows and columns 0 and 1 are ever turned, and the others take their place in turn. So registers have
  // fixed numbers, and the arithmetic is compiled once. Each sweep ends in the order in which it began.
  void diagonalize(bool hermitian) const {
    if (n_ == 1) return;
    Variable sweeps(0);
    Variable turned(true);
    loop_while([&] { return turned && sweeps < kMostSweeps; },
               [&] {
                 turned = false;
                 sweeps += 1;
                 loop(0, literal(n_), [&](Value finished) {
                   loop(1, literal(n_), [&](Value partner) {
                     when(finished + partner < literal(n_) && are_first_two_coupled(), [&] {
                       turn_first_two(hermitian);
                       turned = true;
                     });
                     cycle(1);
                   });
                   cycle(0);
                 });
               });
  }

  Value unscaled(Value x) const { return select(isfinite(peak), ldexp(x, exponent_), kNaN); }

  // Hands each column's key its place in rising order. Equal ones keep theirs.
  void in_order(c10::function_ref<Value(Value column)> key_of,
                c10::function_ref<void(Value column, Value place)> body) const {
    const LocalArray keys(LocalArray::kThread, peak.type(), n_);
    unroll(n_, [&](Value column) { keys.set(column, key_of(column)); });
    unroll(n_, [&](Value column) {
      Variable place(0);
      unroll(n_, [&](Value other) {
        place +=
            select(select(other < column, keys[other] <= keys[column], keys[other] < keys[column]), 1, 0);
      });
      body(column, place);
    });
  }

  const Square middle, left, right;
  Value peak;

 private:
  static Value identity(Value row, Value column) { return select(row == column, 1, 0); }

  Value beside() const { return maximum(largest_part(middle(0, 1)), largest_part(middle(1, 0))); }
  Value diagonal() const { return maximum(largest_part(middle(0, 0)), largest_part(middle(1, 1))); }

  // Judged by their own size, so that a small block beside a large one keeps its digits.
  Value are_first_two_coupled() const {
    const bool single = peak.type() == c10::kFloat;
    return beside() >
           maximum(diagonal() * literal(single ? 0x1p-26 : 0x1p-55), literal(single ? 0x1p-120 : 0x1p-1000));
  }

  void turn_first_two(bool hermitian) const {
    const Value exponent = -binary_exponent(maximum(beside(), diagonal()));
    const auto scaled = [&](Value row, Value column) {
      return times_power_of_two(middle(row, column), exponent);
    };
    if (!hermitian) {
      const Turn polar = polar_turn({scaled(0, 0), scaled(0, 1), scaled(1, 0), scaled(1, 1)});
      middle.turn_rows(polar);
      left.turn_columns(polar);
    }
    const Turn turn = jacobi_turn(real(scaled(0, 0)), scaled(0, 1), real(scaled(1, 1)));
    middle.turn_rows(turn);
    middle.turn_columns(turn);
    middle.set(0, 1, 0);
    middle.set(1, 0, 0);
    if (!hermitian) left.turn_columns(turn);
    right.turn_columns(turn);
  }

  void cycle(int first) const {
    middle.cycle(first, true);
    for (const Square* square : {&middle, &left, &right}) square->cycle(first, false);
  }

  int n_;  // NOLINT(custom-unkeyed-choice): given within the formula
  Value exponent_;
};

}  // namespace

void eigh_by_rotations(const at::Tensor& lower, const at::Tensor& values, const at::Tensor& vectors,
                       const at::Tensor& failures) {
  Cells cells("eigh", lower.device(), lower.size(0), 1);
  const auto n = static_cast<int>(cells.specialize(lower.size(1)));
  const Array given = cells.reads(lower);
  const Array value = cells.writes(values);
  const Array vector = cells.writes(vectors);
  const Array failure = cells.writes(failures);
  cells.run(
      [&](Value batch, Value /*only*/) {
        const Rotations it(given.pointer().dtype(), n, [&](Value row, Value column) {
          return hermitian_element(given, batch, row, column);
        });
        it.diagonalize(true);
        const auto key_of = [&](Value column) { return real(it.middle(column, column)); };
        it.in_order(key_of, [&](Value column, Value place) {
          value.store({batch, place}, it.unscaled(key_of(column)));
          if (vector.defined())
            unroll(n, [&](Value row) { vector.store({batch, row, place}, it.right(row, column)); });
        });
        failure.store(batch, n > kLargestClosedForm ? !isfinite(it.peak) : Value(false));
      },
      int64_t{n} * n);
}

void svd_by_rotations(const at::Tensor& a, const at::Tensor& u, const at::Tensor& values, const at::Tensor& v,
                      const at::Tensor& failures, int code_of_nan) {
  Cells cells("svd", a.device(), a.size(0), 1);
  const auto n = static_cast<int>(cells.specialize(a.size(1)));
  const Array given = cells.reads(a);
  const Array value = cells.writes(values);
  const Array left = cells.writes(u);
  const Array right = cells.writes(v);
  const Array failure = cells.writes(failures);
  const Value code = cells.scalar(code_of_nan, c10::kInt);
  cells.run(
      [&](Value batch, Value /*only*/) {
        const Rotations it(given.pointer().dtype(), n,
                           [&](Value row, Value column) { return given.load({batch, row, column}); });
        it.diagonalize(false);
        const auto size_of = [&](Value column) { return abs(it.middle(column, column)); };
        it.in_order([&](Value column) { return -size_of(column); },
                    [&](Value column, Value place) {
                      value.store({batch, place}, it.unscaled(size_of(column)));
                      if (!left.defined()) return;
                      const Value phase = phase_of(it.middle(column, column));
                      unroll(n, [&](Value row) {
                        left.store({batch, row, place}, it.left(row, column) * phase);
                        right.store({batch, row, place}, conj(it.right(row, column)));
                      });
                    });
        failure.store(batch, select(isnan(it.peak), code, 0));
      },
      int64_t{n} * n);
}

}  // namespace torch_vk::linalg
