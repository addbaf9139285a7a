#include "engines/attention/forms.h"

#include "engines/core/random.h"
#include "engines/matmul/units.h"
#include "launch/interned.h"
#include "tune/heuristics.h"
#include "tune/tuner.h"
#include "tune/validation.h"

namespace torch_vk::attention {
namespace {

constexpr int64_t kMostUnscaledRows = 32;

// One number for all counts of queries that get the same tiles.
int64_t rows_class(const Problem& problem) {
  constexpr int64_t kMany = 152;
  return problem.rows() <= kFewestRows ? kFewestRows : problem.rows() <= kFewRows ? kFewRows : kMany;
}

constexpr int64_t kLowestTile = 32;
// A trial is not halved below these.
constexpr int64_t kLeastTrialKeys = 512;
constexpr int64_t kLeastTrialQueries = 128;

// In multiply-adds. A tile has some rows, however few the queries are.
double work_of(const Problem& problem) {
  return static_cast<double>(problem.key.numel() + problem.value.numel()) *
         static_cast<double>(std::max<int64_t>(problem.rows(), kLowestTile));
}

c10::ArrayRef<tune::AttentionConfig> candidates_of(const Launch& launch, const Problem& problem,
                                                   Form::Kind kind) {
  constexpr int64_t kWidestRoomyHead = 128;
  if (kind != Form::kOnUnits) return tune::kAttentionConfigs;
  if (!matmul::has_narrow_units(launch)) return tune::kUnitAttentionConfigs;
  const bool plain = !problem.mask.defined() && problem.dropout == 0 && problem.widest() <= kWidestRoomyHead;
  return plain ? tune::kNarrowUnitAttentionConfigs : tune::kLeanUnitAttentionConfigs;
}

// Those that fit and differ. With few queries, the lowest tiles come first.
tune::Candidates candidates_for(const Launch& launch, const Problem& problem, Form::Kind kind) {
  const c10::ArrayRef<tune::AttentionConfig> all = candidates_of(launch, problem, kind);
  const bool roomy = launch.capabilities().max_shared_bytes >= kRoomySharedBytes;
  tune::Candidates candidates;
  for (uint32_t candidate = 0; candidate < all.size(); ++candidate) {
    const tune::AttentionConfig& it = all[candidate];
    const bool repeats =
        it.columns != all[0].columns && problem.widest() <= std::min(it.columns, all[0].columns);
    const bool offered =
        !it.wide || fits_units(launch, problem.query.scalar_type(), problem.widest(), it.wide);
    if (offered && !repeats && (roomy || it.rows <= all[0].rows)) candidates.push_back(candidate);
  }
  std::ranges::stable_partition(candidates, [&](uint32_t candidate) {
    return all[candidate].rows < 2 * std::max<int64_t>(problem.rows(), kLowestTile);
  });
  return candidates;
}

tune::TuningKey key_of(const char* name, const Problem& problem, Form::Kind kind, int64_t rows,
                       int64_t last) {
  return {
      name,
      {kind, static_cast<int64_t>(problem.query.scalar_type()), problem.query.size(3), problem.value.size(3),
       problem.mask.defined() ? static_cast<int64_t>(problem.mask.scalar_type()) : -1,
       problem.dropout > 0 ? 1 : 0, problem.group() > 1 ? 1 : 0, rows, last}};
}

// The first keys, samples and queries, so that a trial is short.
std::pair<Problem, Saved> beginning_of(Problem problem, Saved saved, double most_work) {
  if (problem.mask.defined()) problem.mask = problem.mask.expand(problem.per_query(problem.key.size(2)));
  const auto halve = [](std::initializer_list<at::Tensor*> tensors, int64_t dim) {
    for (at::Tensor* tensor : tensors) {
      if (tensor->defined()) *tensor = tensor->narrow(dim, 0, tensor->size(dim) / 2);
    }
  };
  const auto of_queries = {&problem.query, &problem.mask, &saved.grad, &saved.out, &saved.logsumexp};
  while (work_of(problem) > most_work && problem.key.size(2) >= 2 * kLeastTrialKeys) {
    halve({&problem.key, &problem.value}, 2);
    halve({&problem.mask}, 3);
  }
  while (work_of(problem) > most_work && problem.key.size(0) > 1) {
    halve({&problem.key, &problem.value}, 0);
    halve(of_queries, 0);
  }
  while (work_of(problem) > most_work && problem.query.size(2) >= 2 * kLeastTrialQueries)
    halve(of_queries, 2);
  return {problem, saved};
}

matmul::FactorLayout layout_of(const at::Tensor& vectors, const Problem& problem) {
  return matmul::FactorLayout(by_key_head(vectors, problem.key.size(1)));
}

// What a long sweep adds to a kernel.
struct LongSweeps {
  LongSweeps(const Launch& launch, const Problem& problem, Form::Kind kind) {
    const Spans spans(launch, {kind, candidates_of(launch, problem, kind)[0]}, problem.query.scalar_type(),
                      problem.rows(), problem.value.size(3));
    const int64_t keys = problem.key.size(2);
    const int64_t features = problem.query.size(3) + problem.value.size(3);
    // Other candidates have up to twice the rows, and twice the columns.
    const double group_cost =
        4.0 * spans.threads() * spans.step_cost(launch, features) * static_cast<double>(keys);
    in_runs = spans.in_runs(keys, keys);
    in_segments = keys > LoopSegments::kUnit &&
                  LoopSegments::may_cut(launch, group_cost * launch.capabilities().watchdog.least_piece);
  }

  bool in_runs;
  bool in_segments;
};

// No length is a multiple of a tile's, and vectors lie as the real ones do. The saved results need not be
// true ones, as both kernels get the same.
std::pair<Problem, Saved> sample_like(const Problem& real, const Saved& real_saved,
                                      const LongSweeps& sweeps) {
  // In bfloat16, a second sample is one that float16 cannot hold.
  const int64_t samples = real.query.scalar_type() == c10::kBFloat16 ? 2 : 1;
  const int64_t heads = std::min<int64_t>(real.group(), 2);
  const int64_t queries = (rows_class(real) - 1) / heads;
  constexpr int64_t kRaggedKeys = 107;
  const int64_t keys = kRaggedKeys + (sweeps.in_runs       ? matmul::kLongestPlainSum
                                      : sweeps.in_segments ? LoopSegments::kUnit
                                                           : 0);
  int64_t seed = 0;
  const auto data = [&](const at::Tensor& like, c10::IntArrayRef sizes) {
    return tune::check_data(sizes, like.scalar_type(), like.device(), ++seed, 0.5);
  };
  const auto vectors = [&](const at::Tensor& like, int64_t its_heads, int64_t length) {
    const Packing packing = layout_of(like, real).packing;
    const at::Tensor spaced = data(like, {samples, its_heads, length, like.size(3), 2}).select(4, 0);
    return packing.possible ? tune::with_alignment(spaced, packing.aligned) : spaced;
  };
  Problem problem{vectors(real.query, heads, queries), vectors(real.key, 1, keys),
                  vectors(real.value, 1, keys),
                  real.mask.defined() ? data(real.mask, {queries, keys}) : at::Tensor()};
  problem.causal = !sweeps.in_runs && !sweeps.in_segments;
  problem.dropout = real.dropout;
  constexpr double kFarBelowFloat16 = 0x1p-120;
  if (samples > 1) problem.key[1][0][0].fill_(kFarBelowFloat16);
  if (!real_saved.grad.defined()) return {problem, {}};
  const at::Tensor logsumexp = tune::check_data(
      {samples, heads, queries}, compute_type(real.query.scalar_type()), real.query.device(), 0, 0.125);
  return {problem,
          {vectors(real_saved.grad, heads, queries), vectors(real_saved.out, heads, queries), logsumexp}};
}

bool agrees_with_reference(const Problem& real, const Saved& real_saved, Form form, Pass pass,
                           const LongSweeps& sweeps) {
  const std::pair<Problem, Saved> sample = sample_like(real, real_saved, sweeps);
  const ScalarType dtype = real.query.scalar_type();
  // Of the largest result: eight roundings in half precision, and those of a long sum otherwise.
  constexpr int kRoundingBits = 3;
  constexpr double kOfLongSum = 0x1p-14;
  const double tolerance = c10::isReducedFloatingType(dtype)
                               ? std::ldexp(1.0, kRoundingBits - significant_bits(dtype))
                               : kOfLongSum;
  const std::vector<at::Tensor> reference = pass(sample.first, sample.second, {});
  const auto agrees = [&](matmul::Cuts cuts) {
    form.cuts = cuts;
    return std::ranges::equal(pass(sample.first, sample.second, form), reference,
                              [&](const at::Tensor& fast, const at::Tensor& slow) {
                                if (!slow.defined()) return true;
                                const at::Tensor expected = slow.cpu().to(c10::kDouble);
                                return at::allclose(fast.cpu().to(c10::kDouble), expected, 0,
                                                    tolerance * expected.abs().max().item<double>());
                              });
  };
  return agrees(matmul::Cuts::kNone) && (!sweeps.in_segments || agrees(matmul::Cuts::kShortSegments));
}

}  // namespace

Form choose_form(const char* name, const Problem& problem, const Saved& saved, Pass pass) {
  const Launch launch(name, problem.query.device());
  const ScalarType dtype = problem.query.scalar_type();
  if (!launch.plans_for_gpu()) return {};
  // Emulated arithmetic dwarfs all that candidates differ in, and takes long to compile.
  if (launch.emulates(dtype)) return {Form::kStaged, tune::kAttentionConfigs[0]};

  // Few queries are bound by reading the keys once. Units would idle, and scaling would read them twice.
  const bool units_pay =
      problem.rows() > (matmul::dtype_on_units(launch, dtype) == dtype ? kFewRows : kMostUnscaledRows);
  const Form::Kind kind =
      units_pay && fits_units(launch, dtype, problem.widest()) ? Form::kOnUnits : Form::kStaged;
  const tune::FastPath path =
      kind == Form::kOnUnits ? tune::FastPath::kMatrixUnits : tune::FastPath::kAttentionTiles;
  if (tune::is_switched_off(launch, path)) return {};
  const int64_t rows = problem.rows();
  const uint32_t candidate = tune::choose(
      launch, key_of(name, problem, kind, rows > tune::kSweepBlock ? 1 : 0, problem.causal ? 1 : 0),
      candidates_for(launch, problem, kind), work_of(problem), [&](uint32_t candidate) {
        const auto [shorter, its_saved] = beginning_of(problem, saved, tune::heuristics(launch).trial_work);
        pass(shorter, its_saved, {kind, candidates_of(launch, problem, kind)[candidate]});
      });
  const Form form{kind, candidates_of(launch, problem, kind)[candidate]};
  tune::TuningKey checked = key_of(name, problem, kind, rows_class(problem), candidate);
  const LongSweeps sweeps(launch, problem, kind);
  int64_t forms = (sweeps.in_runs ? 2 : 0) + (sweeps.in_segments ? 1 : 0);
  for (const at::Tensor& vectors : {problem.query, problem.key, problem.value, saved.grad})
    forms = forms << CHAR_BIT | (vectors.defined() ? layout_of(vectors, problem).traits() : 0);
  checked.traits.push_back(forms);
  checked.name = interned(std::string("check of ") + name);
  const bool trusted = tune::is_trusted(
      launch, path, checked, [&] { return agrees_with_reference(problem, saved, form, pass, sweeps); });
  return trusted ? form : choose_form(name, problem, saved, pass);
}

}  // namespace torch_vk::attention
