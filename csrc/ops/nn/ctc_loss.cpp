// Connectionist temporal classification (Graves and others, 2006), with one launch for each time step.
// A sample's states are its labels, with a blank before, between and after them.
#include "backend/operators/registration.h"
#include "backend/runtime/allocator.h"
#include "engines/elementwise/map.h"

namespace torch_vk::ctc_loss_ops {
namespace {

using at::Tensor;

Value log_sum_exp(const Values& terms) {
  Value peak = terms[0];
  for (size_t i = 1; i < terms.size(); ++i) peak = maximum(peak, terms[i]);
  peak = select(peak == -kInfinity, 0, peak);
  Value sum = 0;
  for (const Value& term : terms) sum = sum + exp(term - peak);
  return log(sum) + peak;
}

// Tensors are [sample, time, state or class], with size 1 where they do not vary.
class Trellis {
 public:
  Trellis(const Tensor& log_probs, const Tensor& targets, c10::IntArrayRef input_lengths,
          c10::IntArrayRef target_lengths, int64_t blank) {
    check_dtype("ctc_loss", log_probs.scalar_type(), kFloats);
    TORCH_CHECK(log_probs.dim() == 3 && log_probs.numel() > 0,
                "ctc_loss: log_probs must be 3-D and must not be empty");
    TORCH_CHECK(
        (targets.dim() == 1 || targets.dim() == 2) && c10::isIntegralType(targets.scalar_type(), false),
        "ctc_loss: targets must be a 1-D or 2-D tensor of integers");
    TORCH_CHECK(blank >= 0 && blank < log_probs.size(2), "ctc_loss: blank must be in label range");
    scores = log_probs.transpose(0, 1);
    const Tensor table = describe_samples(targets, input_lengths, target_lengths).to(scores.device());
    steps = table.select(0, 0);
    states = table.select(0, 1);
    labels = new_tensor({scores.size(0), 1, 2 * std::ranges::max(target_lengths) + 1}, c10::kLong,
                        scores.device());

    Map map("ctc_loss", labels);
    const Array given = map.reads(targets.to(scores.device()).reshape(-1));
    const Value start = map.input(table.select(0, 2));
    const Value count = map.input(states);
    const Value state = map.coordinate(2);
    const Value blank_label = map.index(blank);
    const Value classes = map.index(scores.size(2));
    const Output label = map.output(labels);
    map.run([&] {
      const auto checked = [&] { return check_index(given.load(start + (state >> 1)), classes).index; };
      label.store(value_if((state & 1) == 1 && state < count, checked, blank_label));
    });
  }

  // The log probability of all paths that reach each state from the start, or else from the end.
  Tensor paths(bool forward) const {
    Tensor table = new_tensor({scores.size(0), scores.size(1), labels.size(2)},
                              compute_type(scores.scalar_type()), scores.device());
    const int64_t length = table.size(1);
    for (int64_t i = 0; i < length; ++i) advance(table, forward ? i : length - 1 - i, forward ? 1 : -1);
    return table;
  }

  Tensor scores, steps, states, labels;

 private:
  // Each sample's number of steps and of states, and where its labels start.
  Tensor describe_samples(const Tensor& targets, c10::IntArrayRef input_lengths,
                          c10::IntArrayRef target_lengths) const {
    const int64_t samples = scores.size(0);
    TORCH_CHECK(std::ssize(input_lengths) == samples && std::ssize(target_lengths) == samples,
                "ctc_loss: input_lengths and target_lengths must be of size batch_size");
    const bool padded = targets.dim() == 2;
    std::vector<int64_t> table(3 * samples);
    int64_t start = 0;
    for (int64_t i = 0; i < samples; ++i) {
      TORCH_CHECK(input_lengths[i] >= 0 && input_lengths[i] <= scores.size(1),
                  "ctc_loss: Expected input_lengths to be between 0 and ", scores.size(1), ", but got ",
                  input_lengths[i]);
      TORCH_CHECK(target_lengths[i] >= 0 && target_lengths[i] <= targets.size(-1),
                  "ctc_loss: Expected target_lengths to be between 0 and ", targets.size(-1), ", but got ",
                  target_lengths[i]);
      table[i] = input_lengths[i];
      table[samples + i] = 2 * target_lengths[i] + 1;
      table[2 * samples + i] = start;
      start += padded ? targets.size(1) : target_lengths[i];
    }
    TORCH_CHECK(targets.size(0) == (padded ? samples : start), "ctc_loss: Expected targets to have size ",
                padded ? samples : start, " at dimension 0, but got size ", targets.size(0));
    return at::tensor(table).view({3, samples, 1, 1});
  }

  void advance(const Tensor& table, int64_t step, int direction) const {
    Map map("ctc_loss", labels);
    const Array paths = map.writes(table, {1, 2});
    const Array log_probs = map.reads(scores, {1, 2});
    const Array label_of = map.reads(labels, 2);
    const Value length = map.input(steps);
    const Value count = map.input(states);
    const Value state = map.coordinate(2);
    const Value time = map.index(step);
    const Value way = map.index(direction);
    map.run([&] {
      const Value label = label_of.load(state);
      const auto from = [&](Value distance) {
        const Value source = state - distance * way;
        // A path may skip a blank, unless that joins two equal labels.
        const auto allowed = [&] { return distance < 2 || label_of.load(source) != label; };
        return value_if(
            value_if(source >= 0 && source < count, allowed, false),
            [&] { return paths.load({time - way, source}); }, -kInfinity);
      };
      const auto total = [&] {
        const Value at_outset = select(way > 0, time == 0, time == length - 1);
        const Value may_begin = select(way > 0, state < 2, state >= count - 2);
        return log_probs.load({time, label}) + value_if(
                                                   !at_outset,
                                                   [&] { return log_sum_exp({from(0), from(1), from(2)}); },
                                                   select(may_begin, 0, -kInfinity));
      };
      paths.store({time, state}, value_if(time < length && state < count, total, -kInfinity));
    });
  }
};

std::tuple<Tensor, Tensor> ctc_loss(const Tensor& log_probs, const Tensor& targets,
                                    c10::IntArrayRef input_lengths, c10::IntArrayRef target_lengths,
                                    int64_t blank, bool /*zero_infinity*/) {
  const Trellis trellis(log_probs, targets, input_lengths, target_lengths, blank);
  const Tensor log_alpha = trellis.paths(/*forward=*/true);
  const Tensor losses = log_probs.new_empty({log_probs.size(1)});
  Map map("ctc_loss", trellis.steps);
  const Array paths = map.reads(log_alpha, {1, 2});
  const Value length = map.input(trellis.steps);
  const Value count = map.input(trellis.states);
  const Output loss = map.output(losses.view({-1, 1, 1}));
  map.run([&] {
    const auto ending = [&](Value state) {
      return value_if(state >= 0, [&] { return paths.load({length - 1, state}); }, -kInfinity);
    };
    loss.store(value_if(
        length > 0, [&] { return -log_sum_exp({ending(count - 1), ending(count - 2)}); },
        select(count == 1, 0, kInfinity)));
  });
  return {losses, log_alpha};
}

// How likely the paths are to be at each class at each time.
Tensor occupancies(const Trellis& trellis, const Tensor& log_alpha, const Tensor& losses) {
  const Tensor table = trellis.paths(/*forward=*/false);
  Map map("ctc_loss_backward", table);
  const Array log_probs = map.reads(trellis.scores, 2);
  const Value label = map.input(trellis.labels);
  const Value before = map.input(log_alpha);
  const Value after = map.input(table);
  const Value loss = map.input(losses);
  const Output share = map.output(table);
  map.run([&] {
    share.store(select(after == -kInfinity, 0, exp(before + after + loss - log_probs.load(label))));
  });
  return table.new_zeros(trellis.scores.sizes()).scatter_add_(2, trellis.labels.expand_as(table), table);
}

// As on the CPU, this is the gradient for log_probs that came from log_softmax.
Tensor ctc_loss_backward(const Tensor& grad_output, const Tensor& log_probs, const Tensor& targets,
                         c10::IntArrayRef input_lengths, c10::IntArrayRef target_lengths,
                         const Tensor& neg_log_likelihood, const Tensor& log_alpha, int64_t blank,
                         bool zero_infinity) {
  const Trellis trellis(log_probs, targets, input_lengths, target_lengths, blank);
  const Tensor losses = neg_log_likelihood.reshape({-1, 1, 1});
  const Tensor shares = occupancies(trellis, log_alpha, losses);
  Tensor grad_input = log_probs.new_empty(log_probs.sizes());
  Map map("ctc_loss_backward", shares);
  const Value score = map.input(trellis.scores);
  const Value share = map.input(shares);
  const Value loss = map.input(losses);
  const Value grad = map.input(grad_output.reshape({-1, 1, 1}));
  const Value length = map.input(trellis.steps);
  const Value time = map.coordinate(1);
  const Value if_impossible = map.scalar(zero_infinity ? 0 : kNaN, shares.scalar_type());
  const Output y = map.output(grad_input.transpose(0, 1));
  map.run([&] {
    y.store(select(time < length, select(loss == kInfinity, if_impossible, (exp(score) - share) * grad), 0));
  });
  return grad_input;
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  m.impl("_ctc_loss", ctc_loss);
  m.impl("_ctc_loss_backward", ctc_loss_backward);
  shared_kernels(m, {"_ctc_loss.Tensor", "_ctc_loss_backward.Tensor"});
}

}  // namespace torch_vk::ctc_loss_ops
