#include "engines/attention/forms.h"

#include <bit>

#include "tune/heuristics.h"
#include "tune/tuner.h"
#include "tune/validation.h"

namespace torch_vk::attention {
namespace {

int64_t rows_of(const Problem& problem) { return problem.query.size(2) * problem.group(); }

int64_t widest_of(const Problem& problem) { return std::max(problem.query.size(3), problem.value.size(3)); }

// In multiply-adds. A tile has some rows, however few the queries are.
double work_of(const Problem& problem) {
  return static_cast<double>(problem.key.numel() + problem.value.numel()) *
         static_cast<double>(std::max<int64_t>(rows_of(problem), 32));
}

c10::ArrayRef<tune::AttentionConfig> candidates_of(Form::Kind kind) {
  return kind == Form::kOnUnits ? c10::ArrayRef<tune::AttentionConfig>(tune::kUnitAttentionConfigs)
                                : tune::kAttentionConfigs;
}

// Those that fit and differ. With few queries, the lowest tiles come first.
tune::Candidates candidates_for(const Launch& launch, const Problem& problem, Form::Kind kind) {
  const c10::ArrayRef<tune::AttentionConfig> all = candidates_of(kind);
  const bool roomy = launch.capabilities().max_shared_bytes >= 1 << 15;
  tune::Candidates candidates;
  for (uint32_t candidate = 0; candidate < all.size(); ++candidate) {
    const tune::AttentionConfig& it = all[candidate];
    const bool repeats =
        it.columns != all[0].columns && widest_of(problem) <= std::min(it.columns, all[0].columns);
    if (!repeats && (roomy || it.rows <= all[0].rows)) candidates.push_back(candidate);
  }
  std::ranges::stable_partition(candidates, [&](uint32_t candidate) {
    return all[candidate].rows < 2 * std::max<int64_t>(rows_of(problem), 32);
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
  while (work_of(problem) > most_work && problem.key.size(2) >= 1024) {
    halve({&problem.key, &problem.value}, 2);
    halve({&problem.mask}, 3);
  }
  while (work_of(problem) > most_work && problem.key.size(0) > 1) {
    halve({&problem.key, &problem.value}, 0);
    halve(of_queries, 0);
  }
  while (work_of(problem) > most_work && problem.query.size(2) >= 256) halve(of_queries, 2);
  return {problem, saved};
}

// No length is a multiple of a tile's. The saved results need not be true ones, as both kernels get the same.
std::pair<Problem, Saved> sample_like(Problem problem, bool backward) {
  const int64_t heads = std::min<int64_t>(problem.group(), 2);
  const int64_t queries = rows_of(problem) <= 8 ? 3 : 75;
  constexpr int64_t kKeys = 107;
  int64_t seed = 0;
  const auto data = [&](const at::Tensor& like, c10::IntArrayRef sizes) {
    return tune::check_data(sizes, like.scalar_type(), like.device(), ++seed, 0.5);
  };
  problem.given_scale.reset();
  problem.causal = true;
  problem.blank = 0;
  problem.query = data(problem.query, {1, heads, queries, problem.query.size(3)});
  problem.key = data(problem.key, {1, 1, kKeys, problem.key.size(3)});
  problem.value = data(problem.value, {1, 1, kKeys, problem.value.size(3)});
  if (problem.mask.defined()) problem.mask = data(problem.mask, {queries, kKeys});
  if (!backward) return {problem, {}};
  const c10::DimVector sizes = problem.per_query(problem.value.size(3));
  const at::Tensor logsumexp = tune::check_data(
      {1, heads, queries}, compute_type(problem.query.scalar_type()), problem.query.device(), 0, 0.125);
  return {problem, {data(problem.query, sizes), data(problem.query, sizes), logsumexp}};
}

bool agrees_with_floor(const Problem& real, const Saved& real_saved, const Form& form, Pass pass) {
  const auto [problem, saved] = sample_like(real, real_saved.grad.defined());
  const double tolerance = problem.query.scalar_type() == c10::kBFloat16 ? 0x1p-5
                           : problem.query.scalar_type() == c10::kHalf   ? 0x1p-8
                                                                         : 0x1p-14;
  return std::ranges::equal(pass(problem, saved, form), pass(problem, saved, {}),
                            [&](const at::Tensor& fast, const at::Tensor& floor) {
                              if (!floor.defined()) return true;
                              const at::Tensor expected = floor.cpu().to(c10::kDouble);
                              return at::allclose(fast.cpu().to(c10::kDouble), expected, 0,
                                                  tolerance * expected.abs().max().item<double>());
                            });
}

}  // namespace

Form choose_form(const char* name, const Problem& problem, const Saved& saved, Pass pass) {
  const Launch launch(name, problem.query.device());
  const ScalarType dtype = problem.query.scalar_type();
  if (!launch.plans_for_gpu()) return {};
  // Emulated arithmetic dwarfs all that candidates differ in, and takes long to compile.
  if (launch.emulates(dtype)) return {Form::kStaged, tune::kAttentionConfigs[0]};

  const Form::Kind kind = fits_units(launch, dtype, widest_of(problem)) ? Form::kOnUnits : Form::kStaged;
  const tune::FastPath path =
      kind == Form::kOnUnits ? tune::FastPath::kMatrixUnits : tune::FastPath::kAttentionTiles;
  if (tune::is_switched_off(launch, path)) return {};
  const int64_t rows = rows_of(problem);
  const uint32_t candidate = tune::choose(
      launch, key_of(name, problem, kind, rows > tune::kSweepBlock ? 1 : 0, problem.causal ? 1 : 0),
      candidates_for(launch, problem, kind), work_of(problem), [&](uint32_t candidate) {
        const auto [shorter, its_saved] = beginning_of(problem, saved, tune::heuristics(launch).trial_work);
        pass(shorter, its_saved, {kind, candidates_of(kind)[candidate]});
      });
  const Form form{kind, candidates_of(kind)[candidate]};
  tune::TuningKey checked = key_of(name, problem, kind, rows > 8 ? 1 : 0, candidate);
  checked.name = saved.grad.defined() ? "check of attention's gradients" : "check of attention";
  const bool trusted =
      tune::is_trusted(launch, path, checked, [&] { return agrees_with_floor(problem, saved, form, pass); });
  return trusted ? form : choose_form(name, problem, saved, pass);
}

}  // namespace torch_vk::attention
