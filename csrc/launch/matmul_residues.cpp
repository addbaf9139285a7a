// Emulated float64 products through exact products of small integers. docs/matmul.md explains the scheme.
#include "backend/allocator.h"
#include "launch/code.h"
#include "launch/matmul_kernels.h"
#include "launch/team.h"

namespace torch_vk::matmul {
namespace {

constexpr int kModuli = 19;  // MODULUS_COUNT in kernels/residues.glsl
// The last plane holds each magnitude's top seven bits, for the guard.
constexpr int kPlanes = kModuli + 1;
// Sums of this many products of residues are whole numbers up to 2^24, which float32 holds.
constexpr int64_t kExactInFloat = 1024;
// An element this many binades below its line's largest keeps too few bits to survive cancellation.
constexpr int kFarBelow = 32;
constexpr int kLargestExponent = 1023;
constexpr int kResidueThreads = 128;

struct Span {
  int64_t first;
  int64_t count;
};

void for_each_span(int64_t total, int64_t most, c10::function_ref<void(Span)> visit) {
  const int64_t even = std::min(most, ceil_div(ceil_div(total, ceil_div(total, most)), 16) * 16);
  for (int64_t first = 0; first < total; first += even) visit({first, std::min(even, total - first)});
}

// Runs `formula` for each element of a block of three dims.
void for_each_element(Launch& stage, const std::array<int64_t, 3>& sizes, double repeats,
                      Traced<void(Value, Value, Value)> formula) {
  const int64_t total = sizes[0] * sizes[1] * sizes[2];
  const Value count = stage.index(total);
  const Divisor middle = stage.divisor(sizes[1]);
  const Divisor inner = stage.divisor(sizes[2]);
  stage.option(formula.identity());
  stage.dispatch({ceil_div(total, kResidueThreads), kResidueThreads, repeats}, [&] {
    when(global_index() < count, [&] {
      const auto [line, last] = inner.divmod(global_index());
      const auto [first, second] = middle.divmod(line);
      formula(first, second, last);
    });
  });
}

// The rows of the left factor or the columns of the right one, as real lines along k. A complex product is
// a real one of twice the depth and twice the columns, whose right factor has blocks [re im; -im re].
class Lines {
 public:
  Lines(const Launch& launch, const Product& product, bool right)
      : launch_(launch),
        product_(product),
        right_(launch_.option(right)),
        parts_(c10::isComplexType(product.dtype) ? 2 : 1),
        count_(right ? product.shape.columns * parts_ : product.shape.rows),
        scales_(new_tensor({product.shape.batches, count_, 3}, c10::kInt, launch.device())) {
    measure();
  }

  // For each line: its largest exponent, how many elements lose bits, and how many lose most of them.
  const at::Tensor& scales() const { return scales_; }

  // As [batch and plane][line][k].
  at::Tensor split(Span batches, Span lines, Span depth, ScalarType dtype) const {
    // Tiles for matrix units are read along k; a float32 kernel reads the right factor across it.
    const bool along_k = !right_ || dtype == c10::kChar;
    const int64_t outer = along_k ? lines.count : depth.count;
    const int64_t inner = along_k ? depth.count : lines.count;
    at::Tensor planes = new_tensor({batches.count * kPlanes, outer, inner}, dtype, launch_.device());
    Launch stage = launch_;
    const Array scales = stage.reads(scales_);
    const Array out = stage.writes(planes);
    const Values first = stage.indices({batches.first, lines.first, depth.first});
    for_each_element(stage, {batches.count, outer, inner}, 1, [&](Value batch, Value slow, Value fast) {
      const Value line = first[1] + (along_k ? slow : fast);
      const Value x = element(first[0] + batch, line, first[2] + (along_k ? fast : slow));
      const Value units = call(c10::kUInt64, "residue_units", {x, scales.load({first[0] + batch, line, 0})});
      const Value negative = signbit(x);
      for (int plane = 0; plane < kPlanes; ++plane) {
        const Value small = plane < kModuli ? call(c10::kInt, "residue_of", {units, negative, literal(plane)})
                                            : convert(units >> 57, c10::kInt);
        out.store({batch * kPlanes + literal(plane), slow, fast}, small);
      }
    });
    return along_k ? planes : planes.mT();
  }

 private:
  Value element(Value batch, Value line, Value k) const {
    const ScalarType type = product_.sum_type();
    if (parts_ == 1)
      return convert(right_ ? product_.right(batch, k, line) : product_.left(batch, line, k), type);
    const Value z =
        convert(right_ ? product_.right(batch, k >> 1, line >> 1) : product_.left(batch, line, k >> 1), type);
    if (!right_) return select(k & 1, imag(z), real(z));
    return select((k ^ line) & 1, select(k & 1, -imag(z), imag(z)), real(z));
  }

  void measure() const {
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

  Launch launch_;
  const Product& product_;
  bool right_;
  int64_t parts_;
  int64_t count_;
  at::Tensor scales_;
};

void multiply_planes(const char* name, const at::Tensor& left, const at::Tensor& right,
                     const at::Tensor& sums, bool adds) {
  Matmul planes(name, sums.device(),
                {sums.size(0), sums.size(1), sums.size(2), left.size(2), true, right.stride(2) == 1},
                left.scalar_type());
  const Array a = planes.reads(left);
  const Array b = planes.reads(right);
  const Array c = planes.writes(sums);
  const Value keeps = planes.scalar(adds, c10::kBool);
  planes.run([&](Value plane, Value row, Value k) { return a.load({plane, row, k}); },
             [&](Value plane, Value k, Value column) { return b.load({plane, column, k}); },
             [&](Value plane, Value row, Value column, Value sum) {
               const Value earlier = value_if(keeps, [&] { return c.load({plane, row, column}); }, 0);
               c.store({plane, row, column}, earlier + convert(sum, c10::kInt));
             });
}

struct Rebuilt {
  Value number;
  Value trusted;
};

// In squared units, each element that lost bits moves the sum by less than 2^64, and the last plane's sum
// times 2^114 is at most the sum of the products' magnitudes.
Rebuilt rebuild(c10::function_ref<Value(int)> plane_sum, const Values& row, const Values& column) {
  std::string sums;
  for (int plane = 0; plane < kModuli; ++plane) sums += (plane == 0 ? "" : ", ") + plane_sum(plane).glsl();
  const Value power = row[0] + column[0] - 126;
  const Value number =
      code().define(c10::kDouble, code().call("residue_rebuild", {"int[](" + sums + ")", power.glsl()}));
  const Value lossy = row[1] + column[1];
  const Value finite = maximum(row[0], column[0]) <= kLargestExponent;
  const Value within_rounding = 32 * lossy <= plane_sum(kModuli);
  const Value spare_bits = call(c10::kInt, "residue_exponent", number) - power - 64 - 53;
  const Value survives =
      row[2] + column[2] == 0 || (spare_bits >= 0 && lossy <= 1 << clamp(spare_bits, 0, 30));
  return {number, finite && within_rounding && survives};
}

// Stores a block of results, summing in plain emulated arithmetic those that the guard does not trust.
void finish_block(const Launch& launch, const Product& product, const Lines& left, const Lines& right,
                  const at::Tensor& sums, Span batches, Span rows, Span columns) {
  Launch stage = launch;
  const Array planes = stage.reads(sums);
  const Array row_scales = stage.reads(left.scales());
  const Array column_scales = stage.reads(right.scales());
  const Values first = stage.indices({batches.first, rows.first, columns.first});
  const Value depth = stage.index(product.shape.depth);
  const double repeats = static_cast<double>(product.shape.depth) / 2;  // the loop is half of the text
  for_each_element(
      stage, {batches.count, rows.count, columns.count}, repeats, [&](Value b, Value i, Value j) {
        const Value batch = first[0] + b;
        const Value row = first[1] + i;
        const Value column = first[2] + j;
        const auto scales_of = [&](const Array& scales, Value line) {
          return Values{scales.load({batch, line, 0}), scales.load({batch, line, 1}),
                        scales.load({batch, line, 2})};
        };
        const bool complex = c10::isComplexType(product.dtype);
        const Value parts = literal(complex ? 2 : 1);
        Variable sum(convert(0, product.sum_type()));
        Variable trusted(true);
        loop(0, parts, [&](Value part) {
          const Rebuilt rebuilt = rebuild(
              [&](int plane) { return planes.load({b * kPlanes + literal(plane), i, j * parts + part}); },
              scales_of(row_scales, row), scales_of(column_scales, column * parts + part));
          sum = complex ? make_complex(imag(sum), rebuilt.number) : rebuilt.number;
          trusted = trusted && rebuilt.trusted;
        });
        when(!trusted, [&] { sum = dot_in_runs(product, batch, row, column, 0, depth); });
        product.store(batch, row, column, sum);
      });
}

}  // namespace

bool residues_pay(const Launch& launch, const Product& product) {
  const Matmul::Shape& shape = product.shape;
  const int64_t parts = c10::isComplexType(product.dtype) ? 2 : 1;
  return c10::toRealValueType(product.dtype) == c10::kDouble && launch.emulates(product.dtype) &&
         std::min({shape.rows, shape.columns, shape.depth}) >= 64 &&
         product.results() * shape.depth >= 1 << 21 && shape.depth * parts <= longest_sum(launch);
}

void multiply_by_residues(Launch& launch, const Product& product) {
  const Matmul::Shape& shape = product.shape;
  const ScalarType small = has_matrix_units(launch, c10::kChar) ? c10::kChar : c10::kFloat;
  launch.option(small);
  const int64_t parts = c10::isComplexType(product.dtype) ? 2 : 1;
  const Lines left(launch, product, false);
  const Lines right(launch, product, true);

  // Each of the three workspaces takes at most 80 MiB, or half of that on a small device.
  const int64_t side = launch.capabilities().total_memory > uint64_t{2} << 30 ? 1024 : 512;
  const int64_t most_depth = kExactInFloat * (small == c10::kChar ? 4 : 1);
  const int64_t height = std::min(shape.rows, side);
  const int64_t width = std::min(shape.columns * parts, side);
  const int64_t length = std::min(shape.depth * parts, kExactInFloat);
  const int64_t most_batches =
      side * kExactInFloat / std::max({height * width, height * length, width * length});
  const int64_t deep =
      small == c10::kChar ? ceil_div(std::min(shape.depth * parts, most_depth), kExactInFloat) : 1;

  for_each_span(shape.batches, std::max<int64_t>(most_batches / deep, 1), [&](Span batches) {
    for_each_span(shape.rows, side, [&](Span rows) {
      for_each_span(shape.columns, side / parts, [&](Span columns) {
        const Span real_columns{columns.first * parts, columns.count * parts};
        const at::Tensor sums =
            new_tensor({batches.count * kPlanes, rows.count, real_columns.count}, c10::kInt, launch.device());
        for_each_span(shape.depth * parts, most_depth, [&](Span depth) {
          multiply_planes(launch.name(), left.split(batches, rows, depth, small),
                          right.split(batches, real_columns, depth, small), sums, depth.first > 0);
        });
        finish_block(launch, product, left, right, sums, batches, rows, columns);
      });
    });
  });
}

}  // namespace torch_vk::matmul
