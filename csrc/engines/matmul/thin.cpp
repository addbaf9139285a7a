// A matrix times a few vectors, which is bound by reading the matrix once. The members of a team take turns
// along k, each with a block of lines and terms, and add their sums up at the end.
#include <bit>

#include "engines/matmul/kernels.h"
#include "engines/matmul/operands/pack_loader.h"
#include "tune/candidates.h"
#include "tune/heuristics.h"

namespace torch_vk::matmul {
namespace {

constexpr int kVectorStep = 4;
constexpr int kFewestMembers = 4;

// As many as registers hold with the widest loads.
int roomy_vectors(const Launch& launch) {
  return kVectorStep * (launch.capabilities().few_registers ? 1 : 2);
}

// Of those that a thread multiplies at once. More go in equal shares.
int vectors_in_tile(const Launch& launch, int64_t count) {
  if (count <= 2 * kVectorStep) return static_cast<int>(std::bit_ceil<uint64_t>(count));
  const int64_t shares = ceil_div(count, 2 * roomy_vectors(launch));
  return static_cast<int>(ceil_div(count, shares * kVectorStep) * kVectorStep);
}

constexpr int kWideLoad = 8;  // elements
constexpr int kNarrowLoad = 4;

// A longer run of packed weights shares more of the work on its scales, if registers are left for it.
int run_along_k(const Matrices& matrix, int vectors, int width) {
  constexpr int kMostVectors = 2;
  return matrix.weights && vectors <= kMostVectors ? matrix.weights->format->longest_run() : width;
}

struct GemvPlan {
  GemvPlan(const Launch& launch, const Shape& shape, const Matrices& left, const Matrices& right,
           const tune::GemvConfig& config)
      : tall(shape.rows > shape.columns),
        along_k((tall ? left : right).lies_along_rows()),
        vectors(vectors_in_tile(launch, std::min(shape.rows, shape.columns))),
        width(std::min(
            vectors > roomy_vectors(launch) && !along_k ? kNarrowLoad : kWideLoad,
            std::min(pack_width(left.tensor.scalar_type()), pack_width(right.tensor.scalar_type())))),
        lines(along_k ? config.lines : width),
        terms(along_k ? run_along_k(tall ? left : right, vectors, width) : std::min(width, kNarrowLoad)),
        members(static_cast<int>(std::clamp<int64_t>(
            static_cast<int64_t>(std::bit_floor<uint64_t>(shape.depth / terms)), kFewestMembers,
            along_k ? tune::heuristics(launch).members_along_k : tune::heuristics(launch).members_across_k))),
        teams(config.threads / members) {}

  int vector_width() const { return std::min(terms, width); }
  int threads() const { return teams * members; }
  // Of one vector's sums, in workgroup memory. The padding spreads them over the banks.
  int gathered() const { return teams * lines * (members + 1); }

  Flag tall;  // the matrix is the left factor
  Flag along_k;
  int vectors;
  int width;
  int lines, terms;  // of a block
  int members, teams;
};

class GemvSums {
 public:
  GemvSums(const Specialized<GemvPlan>& plan, const KeyedLayouts& layouts, const Product& product,
           const Tiles& tiles, const Tiles::Place& place)
      : plan_(plan),
        type_(product.sum_type()),
        matrix_(*(plan.tall ? product.left_view : product.right_view), layouts[plan.tall ? kLeft : kRight],
                place.batch, plan.tall ? tiles.rows() : tiles.columns(),
                plan.along_k ? plan.terms : plan.width, plan.along_k),
        vectors_(*(plan.tall ? product.right_view : product.left_view), layouts[plan.tall ? kRight : kLeft],
                 place.batch, plan.tall ? tiles.columns() : tiles.rows(), plan.vector_width(), true),
        sums_(LocalArray::kThread, type_, plan.vectors * plan.lines) {
    // Neighbouring threads read neighbouring memory of the matrix.
    const int run = plan.along_k ? plan.members : plan.teams;
    std::tie(team_, member_) = split_bits(thread_index(), run);
    if (!plan.along_k) std::swap(member_, team_);
    const Value line = (plan.tall ? place.row : place.column) + team_ * literal(plan.lines);
    const Value k = member_ * literal(plan.terms);
    for (int i = 0; i < (plan.along_k ? plan.lines : plan.terms); ++i) {
      matrix_cells_.push_back(plan.along_k ? matrix_.cell(line + literal(i), k)
                                           : matrix_.cell(line, k + literal(i)));
    }
    for (int i = 0; i < plan.vectors; ++i) {
      for (int term = 0; term < plan.terms; term += plan.vector_width())
        vector_cells_.push_back(
            vectors_.cell((plan.tall ? place.column : place.row) + literal(i), k + literal(term)));
    }
    unroll(plan.vectors * plan.lines, [&](Value slot) { sums_.set(slot, 0); });
  }

  void sweep(Value begin, Value end, Value depth) const {
    const Value span = literal(plan_.members * plan_.terms);
    const Value whole_until = minimum(end, minimum(matrix_.whole_until(depth), vectors_.whole_until(depth)));
    const Value rest = begin + ((whole_until - begin) & -span);
    loop(begin, rest, span, [&](Value first_k) { add_block(first_k, {}); });
    outside_main_loop([&] { loop(rest, end, span, [&](Value first_k) { add_block(first_k, end); }); });
  }

  void store(const Tiles& tiles, const Tiles::Place& place) const {
    const LocalArray gathered(LocalArray::kWorkgroup, type_, plan_.gathered());
    const Value pitch = literal(plan_.members + 1);
    const Value rest = plan_.tall ? tiles.columns() - place.column : tiles.rows() - place.row;
    loop(0, convert(minimum(rest, literal(plan_.vectors)), c10::kInt), [&](Value vector) {
      unroll(plan_.vectors, [&](Value held) {
        when(held == vector, [&] {
          unroll(plan_.lines, [&](Value i) {
            gathered.set((team_ * literal(plan_.lines) + i) * pitch + member_,
                         sums_[held * literal(plan_.lines) + i]);
          });
        });
      });
      barrier();
      loop(thread_index(), literal(plan_.teams * plan_.lines), literal(plan_.threads()), [&](Value line) {
        Variable sum(convert(0, type_));
        unroll(plan_.members, [&](Value member) { sum += gathered[line * pitch + member]; });
        tiles.store(place, plan_.tall ? line : vector, plan_.tall ? vector : line, {sum});
      });
      barrier();
    });
  }

 private:
  static std::vector<Elements> load(const PackLoader& loader, const std::vector<PackLoader::Cell>& cells,
                                    Value first_k, Value end) {
    std::vector<Elements> loaded;
    loaded.reserve(cells.size());
    for (const PackLoader::Cell& cell : cells) loaded.push_back(loader.load(cell, first_k, end));
    return loaded;
  }

  void add_block(Value first_k, Value end) const {
    const std::vector<Elements> matrix = load(matrix_, matrix_cells_, first_k, end);
    const std::vector<Elements> vectors = load(vectors_, vector_cells_, first_k, end);
    for (int k = 0; k < plan_.terms; ++k) {
      const LocalArray elements(LocalArray::kThread, type_, plan_.lines);
      for (int i = 0; i < plan_.lines; ++i)
        elements.set(literal(i), plan_.along_k ? matrix[i](k) : matrix[k](i));
      for (int vector = 0; vector < plan_.vectors; ++vector) {
        const Value factor = convert(
            vectors[(vector * plan_.terms + k) / plan_.vector_width()](k % plan_.vector_width()), type_);
        unroll(plan_.lines, [&](Value i) {
          const Value slot = literal(vector * plan_.lines) + i;
          sums_.set(slot, multiply_add(elements[i], factor, sums_[slot]));
        });
      }
    }
  }

  const GemvPlan& plan_;
  ScalarType type_;
  PackLoader matrix_, vectors_;
  LocalArray sums_;
  Value member_, team_;
  std::vector<PackLoader::Cell> matrix_cells_, vector_cells_;
};

tune::Candidates thin_candidates(const Launch& launch, const Operands& operands) {
  constexpr size_t kMostThinSumBytes = 256;
  constexpr size_t kThinSumBytesInFewRegisters = 64;
  const size_t size = c10::elementSize(compute_type(operands.dtype));
  tune::Candidates candidates;
  for (uint32_t candidate = 0; candidate < tune::kGemvConfigs.size(); ++candidate) {
    const tune::GemvConfig& config = tune::kGemvConfigs.at(candidate);
    const GemvPlan plan(launch, operands.shape, operands.left, operands.right, config);
    const bool repeats = !plan.along_k && config.lines != tune::kGemvConfigs[0].lines;
    if (!repeats && plan.vectors * plan.lines * size <= kMostThinSumBytes &&
        plan.gathered() * size + WeightFormat::kTableBytes <= launch.capabilities().max_shared_bytes &&
        std::cmp_less_equal(plan.threads(), launch.capabilities().max_workgroup_size)) {
      candidates.push_back(candidate);
    }
  }
  if (launch.capabilities().few_registers) {
    std::ranges::stable_partition(candidates, [&](uint32_t candidate) {
      const GemvPlan plan(launch, operands.shape, operands.left, operands.right,
                          tune::kGemvConfigs.at(candidate));
      return plan.vectors * plan.lines * size <= kThinSumBytesInFewRegisters;
    });
  }
  return candidates;
}

void multiply_thin(Launch& launch, const Product& product, uint32_t candidate) {
  const Shape& shape = product.shape;
  const Matrices& left = product.left_view->matrices();
  const Matrices& right = product.right_view->matrices();
  const auto plan = launch.specialize(GemvPlan(launch, shape, left, right, tune::kGemvConfigs.at(candidate)));
  const KeyedLayouts layouts = specialize_layouts(launch, product);

  // No member adds up more than a run. Threads are counted as if each took the fewest lines.
  constexpr int kFewestLines = 2;
  const int64_t threads =
      shape.batches *
      ceil_div(std::max(shape.rows, shape.columns), plan.along_k ? kFewestLines : plan.width) * plan.members;
  const int64_t wanted = shape.depth < tune::heuristics(launch).least_split_depth
                             ? 1
                             : std::max<int64_t>(tune::heuristics(launch).threads_to_fill / threads, 1);
  const SplitK parts(launch, product, wanted,
                     std::min<int64_t>(plan.members * kRunLength, longest_sum(launch)));
  const int lines = plan.teams * plan.lines;
  Tiles tiles(launch, product, plan.tall ? lines : plan.vectors, plan.tall ? plan.vectors : lines, parts);
  tiles.run(plan.threads(), plan.members * plan.terms, [&](const Tiles::Place& place) {
    const GemvSums sums(plan, layouts, product, tiles, place);
    sums.sweep(parts.begin(place.part), parts.end(place.part, place.batch), parts.depth(place.batch));
    outside_main_loop([&] { sums.store(tiles, place); });
  });
}

}  // namespace

const Family kThin{"thin_matmul", tune::FastPath::kThin, thin_candidates, multiply_thin};

}  // namespace torch_vk::matmul
