// bfloat16 products on hardware that multiplies float16. Each line is scaled by a power of two, after which
// float16 holds exactly all elements within 2^30 of its largest. The few sums that smaller ones could change
// are marked, and a second launch does them again in float32.
#include "backend/runtime/allocator.h"
#include "engines/matmul/kernels.h"
#include "engines/matmul/line_scales.h"

namespace torch_vk::matmul {
namespace {

constexpr int kMarksInWord = 32;
constexpr int kRedoThreads = 64;

// A workgroup takes some words of marks, and all its threads share each marked sum.
void redo_marked(const Launch& launch, const Product& product, const at::Tensor& marks) {
  constexpr int64_t kMostTerms = 1 << 23;  // of a workgroup, were all its sums marked
  constexpr double kTermCost = 24;
  const Shape& shape = product.shape;
  const int64_t words = std::clamp<int64_t>(kMostTerms / (shape.depth * kMarksInWord), 1, kRedoThreads);
  Launch stage = launch;
  stage.name_method("marked_sums");
  const Pointer all_marks = stage.pointer(marks, false);
  const Value total = stage.index(marks.numel());
  const Value own_count = stage.index(words);
  const Value most_terms = stage.index(shape.depth);
  const Divisor words_in_row = stage.divisor(marks.size(2));
  const Divisor rows = stage.divisor(shape.rows);
  const double cost =
      static_cast<double>(words * kMarksInWord * ceil_div(shape.depth, kRedoThreads)) * kTermCost;
  stage.dispatch({ceil_div(marks.numel(), words), kRedoThreads, 1, cost}, [&] {
    const LocalArray own(LocalArray::kWorkgroup, c10::kInt, kRedoThreads);
    const LocalArray shares(LocalArray::kWorkgroup, c10::kFloat, kRedoThreads);
    const auto redo = [&](Value batch, Value row, Value column) {
      const Value depth = product.left_view->depth(batch, most_terms);
      const Value share = (depth + (kRedoThreads - 1)) / kRedoThreads;
      const Value begin = thread_index() * share;
      shares.set(thread_index(),
                 dot_in_runs(product, batch, row, column, begin, minimum(begin + share, depth)));
      barrier();
      when(thread_index() == 0, [&] {
        Variable sum(0.0);
        loop(0, kRedoThreads, [&](Value thread) { sum += shares[thread]; });
        product.store(batch, row, column, {sum});
      });
      barrier();
    };
    const Value first = group_index() * own_count;
    const Value count = minimum(total - first, own_count);
    own.set(thread_index(),
            value_if(thread_index() < count, [&] { return all_marks.load(first + thread_index()); }, 0));
    barrier();
    Variable any(0);
    unroll(kRedoThreads, [&](Value number) { any = any | own[number]; });
    loop(0, select(any != 0, count, 0), [&](Value number) {
      const Value word = own[number];
      when(word != 0, [&] {
        const std::pair<Value, Value> line_and_word = words_in_row.divmod(first + number);
        const std::pair<Value, Value> batch_and_row = rows.divmod(line_and_word.first);
        loop(0, kMarksInWord, [&](Value bit) {
          when((word >> bit & 1) != 0, [&] {
            redo(batch_and_row.first, batch_and_row.second, line_and_word.second * kMarksInWord + bit);
          });
        });
      });
    });
  });
}

template <const Family& kOfHalves>
void multiply_scaled(Launch& launch, const Product& product, uint32_t candidate) {
  // Rounding to a subnormal half moves a scaled term by less than 2^-8, so a sum of this much for each term
  // is right to 2^-10.
  constexpr int kLeastSafeMean = 4;
  const Shape& shape = product.shape;
  const at::Tensor marks = new_tensor({shape.batches, shape.rows, ceil_div(shape.columns, kMarksInWord)},
                                      c10::kInt, launch.device())
                               .zero_();
  Launch stage = launch;
  const std::array roots{stage.reads(measure_lines(launch, product.left_view->matrices(), shape.batches,
                                                   shape.rows, shape.depth)),
                         stage.reads(measure_lines(launch, product.right_view->matrices(), shape.batches,
                                                   shape.columns, shape.depth))};
  const Array marked = stage.writes(marks);
  const auto least_safe = std::bit_cast<int32_t>(static_cast<float>(kLeastSafeMean * shape.depth));
  const Value safe_bits = stage.scalar(least_safe, c10::kUInt32);
  const Value safe_span =
      stage.scalar(std::bit_cast<int32_t>(static_cast<float>(kInfinity)) - least_safe, c10::kUInt32);

  const auto root_at = [&](Side side, Value batch, Value line) {
    return roots[side].pointer().load(batch * roots[side].size(1) + line);
  };
  const auto scale = [&](Side side, Value batch, Value line) {
    return factor_for(root_at(side, batch, line));
  };
  const auto store = [&](Value batch, Value row, Value column, const Values& sums) {
    const Value of_row = root_at(kLeft, batch, row);
    constexpr size_t kInPack = 4;
    std::vector<Pack> of_columns;
    for (size_t j = 0; j < sums.size(); j += kInPack) {
      of_columns.emplace_back(c10::kFloat)
          .assign(roots[kRight].pointer().load_raw(batch * roots[kRight].size(1) + column + literal(j),
                                                   static_cast<int>(std::min(sums.size(), kInPack)),
                                                   /*aligned=*/false));
    }
    Values true_sums;
    Value signs = call(c10::kUInt32, "f32_bits", of_row);
    Value small = false;
    for (size_t j = 0; j < sums.size(); ++j) {
      const Value root = of_row * of_columns[j / kInPack][literal(j % kInPack)];
      true_sums.push_back(sums[j] * root * root);
      signs = signs | of_columns[j / kInPack].word(literal(j % kInPack));
      // One comparison finds NaN too, which a vanished element makes of an infinity.
      small = small || (magnitude_bits(sums[j]) - safe_bits > safe_span && magnitude_bits(root) != 0);
    }
    const Value doubtful = small && convert(signs, c10::kInt) < 0;
    when(
        doubtful,
        [&] {
          const auto [word, bit] = split_bits(column, kMarksInWord);
          marked.pointer().atomic_add(marked.offset({batch, row, word}), literal((1 << sums.size()) - 1)
                                                                             << convert(bit, c10::kInt));
        },
        [&] { product.store(batch, row, column, true_sums); });
  };
  Product halves = product;
  halves.dtype = c10::kHalf;
  halves.store = store;
  halves.scale_to_half = scale;
  kOfHalves.run(stage, halves, candidate);
  redo_marked(launch, product, marks);
}

template <const Family& kOfHalves>
tune::Candidates scaled_candidates(const Launch& launch, const Operands& operands) {
  Operands halves = operands;
  halves.dtype = c10::kHalf;
  return kOfHalves.candidates(launch, halves);
}

}  // namespace

const Family kScaledPackedDots{"packed_matmul", tune::FastPath::kPackedDot, scaled_candidates<kPackedDots>,
                               multiply_scaled<kPackedDots>};
const Family kScaledOnUnits{"matmul_on_units", tune::FastPath::kMatrixUnits, scaled_candidates<kOnUnits>,
                            multiply_scaled<kOnUnits>};

}  // namespace torch_vk::matmul
