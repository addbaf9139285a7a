// Balancing, a reduction to Hessenberg form, and Francis's double-shift sweeps, all by plane rotations.
// The arithmetic is complex, but stays real for a real matrix until its 2 x 2 blocks are split.
#include "ops/linalg/spectral/schur.h"

namespace torch_vk::linalg {
namespace {

constexpr int kMostSweepsForOneValue = 300;
constexpr int kExceptionalEvery = 10;
// One launch rotates about this many pairs of elements in each thread, which keeps it short.
constexpr int64_t kPairsInLaunch = 1 << 13;

// One thread's matrix and basis.
struct Similarity {
  Value operator()(Value row, Value column) const { return matrix.load({batch, row, column}); }
  void set(Value row, Value column, Value x) const { matrix.store({batch, row, column}, x); }
  Value size() const { return matrix.size(1); }

  // By the rotation of `p` and `q` that takes (a, b) to (r, 0). Gives r.
  Value rotate(Value p, Value q, Value a, Value b) const {
    Variable length(a);
    when(b != 0, [&] {
      const Value scale = maximum(largest_part(a), largest_part(b));
      const Value norm = sqrt(squared_magnitude(a / scale) + squared_magnitude(b / scale));
      const Value c = a / scale / norm;
      const Value s = b / scale / norm;
      const auto turn = [&](const Array& in, const Values& first, const Values& second, Value cosine,
                            Value sine) {
        const Values x{in.load(first), in.load(second)};
        in.store(first, x[0] * cosine + x[1] * sine);
        in.store(second, x[1] * conj(cosine) - x[0] * conj(sine));
      };
      loop(0, size(), [&](Value i) { turn(matrix, {batch, p, i}, {batch, q, i}, conj(c), conj(s)); });
      loop(0, size(), [&](Value i) {
        turn(matrix, {batch, i, p}, {batch, i, q}, c, s);
        turn(basis, {batch, i, p}, {batch, i, q}, c, s);
      });
      length = scale * norm;
    });
    return length;
  }

  Array matrix, basis;
  Value batch;
};

class Similarities : public Cells {
 public:
  Similarities(const char* name, const Schur& schur)
      : Cells(name, schur.basis.device(), 1, schur.basis.size(0)),
        matrix_(writes(schur.triangle)),
        basis_(writes(schur.basis)) {}

  void run_each(Keyed<void(const Similarity&)> unkeyed, int64_t repeats) {
    const auto formula = specialize(unkeyed);
    run([&](Value /*only*/, Value batch) { formula({matrix_, basis_, batch}); }, repeats);
  }

 private:
  Array matrix_, basis_;
};

// Moves rows and columns that hold an eigenvalue alone out of [low, high), so that it is found exactly.
void isolate(const Similarity& h, Variable& low, Variable& high) {
  Variable next(convert(0, h.size().type()));
  loop_while([&] { return next < high; },
             [&] {
               const Value i = next;
               Variable row_is_bare(true);
               Variable column_is_bare(true);
               loop(low, high, [&](Value j) {
                 row_is_bare = row_is_bare && (i == j || h(i, j) == 0);
                 column_is_bare = column_is_bare && (i == j || h(j, i) == 0);
               });
               next = i + 1;
               when(row_is_bare || column_is_bare, [&] {
                 const Value place = select(row_is_bare, high - 1, low);
                 const ScalarType type = h.matrix.pointer().dtype();
                 h.rotate(i, place, cast(0, type), cast(place != i, type));
                 when(row_is_bare, [&] { high += -1; }, [&] { low += 1; });
                 next = low;
               });
             });
}

// Scales by powers of two until each row is about as long as its column.
void equalize(const Similarity& h, Value low, Value high) {
  Variable changed(true);
  loop_while(
      [&] { return Value(changed); },
      [&] {
        changed = false;
        loop(low, high, [&](Value i) {
          Variable row(largest_part(cast(0, h.matrix.pointer().dtype())));
          Variable column{Value(row)};
          loop(low, high, [&](Value j) {
            row += largest_part(h(i, j));
            column += largest_part(h(j, i));
          });
          const Value power = (binary_exponent(row) - binary_exponent(column)) / 2;
          when(row > 0 && column > 0 && ldexp(column, power) + ldexp(row, -power) < 0.95 * (row + column),
               [&] {
                 changed = true;
                 loop(0, h.size(), [&](Value j) {
                   h.basis.store({h.batch, j, i}, times_power_of_two(h.basis.load({h.batch, j, i}), power));
                   when(j != i, [&] {
                     h.set(j, i, times_power_of_two(h(j, i), power));
                     h.set(i, j, times_power_of_two(h(i, j), -power));
                   });
                 });
               });
        });
      });
}

void balance(const Schur& schur) {
  Similarities each("eig_balance", schur);
  const Array exponents = each.writes(schur.exponents);
  each.run_each(
      [&](const Similarity& h) {
        const auto each_element = [&](c10::function_ref<void(Value, Value)> body) {
          loop(0, h.size(), [&](Value i) { loop(0, h.size(), [&](Value j) { body(i, j); }); });
        };
        Variable low(convert(0, h.size().type()));
        Variable high(h.size());
        isolate(h, low, high);
        equalize(h, low, high);
        Variable largest(largest_part(h(0, 0)));
        each_element([&](Value i, Value j) { largest = maximum(largest, largest_part(h(i, j))); });
        const Value exponent = binary_exponent(largest);
        each_element([&](Value i, Value j) { h.set(i, j, times_power_of_two(h(i, j), -exponent)); });
        exponents.store(h.batch, exponent);
      },
      4 * schur.basis.size(1) * schur.basis.size(1));
}

void reduce_column(const Schur& schur, int64_t number) {
  Similarities each("eig_hessenberg", schur);
  const Value column = each.index(number);
  each.run_each(
      [&](const Similarity& h) {
        loop(column + 2, h.size(), [&](Value row) {
          h.rotate(column + 1, row, h(column + 1, column), h(row, column));
          h.set(row, column, 0);
        });
      },
      schur.basis.size(1) * schur.basis.size(1));
}

// The first row of the block that ends at `last` and has no negligible element below its diagonal.
Value start_of_block(const Similarity& h, Value last) {
  Variable first(last);
  Variable goes_on(last > 0);
  loop_while([&] { return Value(goes_on); },
             [&] {
               const Value below = largest_part(h(first, first - 1));
               const Value diagonal = largest_part(h(first, first)) + largest_part(h(first - 1, first - 1));
               const Value beside = select(diagonal > 0, diagonal,
                                           largest_part(h(first - 1, maximum(first - 2, 0))) +
                                               largest_part(h(minimum(first + 1, last), first)));
               goes_on = below > maximum(epsilon_of(below) * beside, negligible_beside_one(below));
               when(goes_on, [&] { first += -1; }, [&] { h.set(first, first - 1, 0); });
               goes_on = goes_on && first > 0;
             });
  return first;
}

// The top of the first column of (H - shift)(H - other shift), scaled. The shifts are the eigenvalues of the
// block's last corner, unless those have failed for a while.
Values shifted_column(const Similarity& h, Value first, Value last, Value is_exceptional) {
  const Value jolt = largest_part(h(last, last - 1)) + largest_part(h(last - 1, last - 2));
  const Value d = h(last, last) + select(is_exceptional, 0.75 * jolt, 0);
  const Value a = select(is_exceptional, d, h(last - 1, last - 1));
  const Value b = select(is_exceptional, -0.4375 * jolt, h(last - 1, last));
  const Value c = select(is_exceptional, jolt, h(last, last - 1));
  const Value top = h(first, first);
  const Value scale = largest_part(top - d) + largest_part(c) + largest_part(h(first + 1, first));
  const Value below = h(first + 1, first) / scale;
  return {(top - a) * ((top - d) / scale) - b * (c / scale) + h(first, first + 1) * below,
          below * ((top - a) + (h(first + 1, first + 1) - d)), below * h(first + 2, first + 1)};
}

void sweep(const Similarity& h, Value first, Value last, const Values& start) {
  Variable carried(start[2]);
  // Two rotations clear each column of the bulge, from the bottom up.
  loop(2 * first, 2 * last, [&](Value step) {
    const Value column = (step >> 1) - 1;
    const Value row = column + 3 - (step & 1);
    when(row <= last, [&] {
      const Value begins = column < first;
      const Value left = maximum(column, 0);
      carried = h.rotate(row - 1, row, select(begins, select(step & 1, start[0], start[1]), h(row - 1, left)),
                         select(begins, carried, h(row, left)));
      when(!begins, [&] { h.set(row, left, 0); });
    });
  });
}

// `progress` holds each matrix's last unfinished row, and its sweeps since the last eigenvalue.
void sweep_for_a_while(const Schur& schur, const at::Tensor& progress) {
  const int64_t n = schur.basis.size(1);
  Similarities each("eig_sweeps", schur);
  const Array state = each.writes(progress);
  const Value rounds = each.index(std::clamp<int64_t>(kPairsInLaunch / (n * n), 1, 4 * n));
  each.run_each(
      [&](const Similarity& h) {
        Variable last(state.load({h.batch, 0}));
        Variable sweeps(state.load({h.batch, 1}));
        loop(0, rounds, [&](Value /*round*/) {
          when(last > 0, [&] {
            const Value first = start_of_block(h, last);
            sweeps += 1;
            fault_unless(sweeps < kMostSweepsForOneValue, "the algorithm failed to converge");
            const Value sweeps_on = last - first >= 2 && sweeps < kMostSweepsForOneValue;
            when(
                sweeps_on,
                [&] {
                  sweep(h, first, last, shifted_column(h, first, last, sweeps % kExceptionalEvery == 0));
                },
                [&] {
                  last = first - 1;
                  sweeps = 0;
                });
          });
        });
        state.store({h.batch, 0}, last);
        state.store({h.batch, 1}, sweeps);
      },
      std::min(kPairsInLaunch, 4 * n * n * n));
}

void split_blocks(const Schur& schur, bool was_real) {
  Similarities each("eig_blocks", schur);
  const Value is_real = each.scalar(was_real, c10::kBool);
  each.run_each(
      [&](const Similarity& h) {
        loop(1, h.size(), [&](Value q) {
          const Value p = q - 1;
          when(h(q, p) != 0, [&] {
            const Value middle = (h(p, p) + h(q, q)) * 0.5;
            const Value scale =
                largest_part(h(p, p) - h(q, q)) + largest_part(h(p, q)) + largest_part(h(q, p));
            const Value half_gap = (h(p, p) - h(q, q)) * 0.5 / scale;
            const Value below = h(q, p) / scale;
            const Value discriminant = half_gap * half_gap + h(p, q) / scale * below;
            const Value is_pair = is_real && real(discriminant) < 0;
            const Value root = sqrt(discriminant);
            // The root that adds to the gap, so that nothing cancels.
            const Value negates = select(is_pair, imag(root) < 0, real(conj(half_gap) * root) < 0);
            h.rotate(p, q, half_gap + select(negates, -root, root), below);
            h.set(q, p, 0);
            when(is_pair, [&] {
              h.set(p, p, make_complex(real(middle), abs(imag(root)) * scale));
              h.set(q, q, conj(h(p, p)));
            });
          });
        });
      },
      schur.basis.size(1) * schur.basis.size(1));
}

// Neighbouring threads take neighbouring matrices.
at::Tensor interleaved(const at::Tensor& matrices, ScalarType dtype) {
  const int64_t n = matrices.size(1);
  return new_tensor({n, n, matrices.size(0)}, dtype, matrices.device()).permute({2, 0, 1}).copy_(matrices);
}

}  // namespace

Value epsilon_of(Value like) { return literal(like.type() == c10::kDouble ? 0x1p-52 : 0x1p-23); }

Value negligible_beside_one(Value like) { return literal(like.type() == c10::kDouble ? 0x1p-960 : 0x1p-100); }

Schur schur_form(const at::Tensor& matrices) {
  const int64_t n = matrices.size(1);
  const ScalarType dtype = c10::toComplexType(matrices.scalar_type());
  const at::TensorOptions counts = matrices.options().dtype(c10::kInt);
  Schur schur{interleaved(matrices, dtype),
              interleaved(at::eye(n, matrices.options()).expand_as(matrices), dtype),
              at::empty(matrices.size(0), counts)};
  balance(schur);
  for (int64_t column = 0; column + 2 < n; ++column) reduce_column(schur, column);
  const at::Tensor progress = at::zeros({matrices.size(0), 2}, counts);
  const at::Tensor last_rows = progress.select(1, 0).fill_(n - 1);
  do {
    sweep_for_a_while(schur, progress);
  } while (last_rows.max().item<int>() > 0);
  split_blocks(schur, !matrices.is_complex());
  return schur;
}

}  // namespace torch_vk::linalg
