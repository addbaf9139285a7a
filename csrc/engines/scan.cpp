#include "engines/scan.h"

#include "tune/numbers.h"

namespace torch_vk {
namespace {

void scan_states(const char* name, const Fold& fold, c10::ArrayRef<at::Tensor> states) {
  Scan scan(name, states[0], 0);
  Values inputs;
  c10::SmallVector<Output, 4> outputs;
  for (const at::Tensor& part : states) {
    inputs.push_back(scan.input(part));
    outputs.push_back(scan.output(part));
  }
  scan.run(
      fold.of_states(), [&] { return inputs; },
      [&](const Values& state) {
        for (size_t i = 0; i < state.size(); ++i) outputs[i].store(state[i]);
      });
}

}  // namespace

// Each thread takes one part of a row. Long rows are first totalled by part, and the totals are scanned.
void Scan::run(const Fold& fold, Keyed<Values()> element, Keyed<void(const Values&)> finish) {
  const Layout layout = lay_out(/*packed=*/false);
  if (layout.rows == 0 || layout.length == 0) return;
  fold.add_to_key(*this);
  specialize(element.identity());
  specialize(finish.identity());
  const int64_t part_length = tune::numbers(*this).scan_length;
  const int64_t parts = ceil_div(layout.length, part_length);
  c10::SmallVector<at::Tensor, 4> totals;
  if (parts > 1) totals = state_tensors(fold, {parts, layout.rows}, device());

  const auto pass = [&](bool totalling) {
    Launch stage = *this;  // NOLINT(cppcoreguidelines-slicing): each stage adds to the same arguments
    const StateArray states(stage, totals, stage.specialize(totalling));
    const Teams threads(stage, parts * layout.rows, 1);
    const Divisor rows = stage.divisor(layout.rows);
    const Value step = stage.index(part_length);
    const Value end = stage.index(layout.length);
    stage.dispatch(threads.grid(std::min(part_length, layout.length)), [&] {
      const Value job = threads.job();
      const auto [part, row] = rows.divmod(job);
      const Value begin = part * step;
      const Values at = layout.across.coordinates(row);
      Variables state(fold.zeros());
      const bool carries = states.defined() && !totalling;
      if (carries) when(begin > 0, [&] { state = states.load(job - rows.size); });
      threads.each(begin, minimum(begin + step, end), [&](Value i) {
        visit(layout, at, i, [&] {
          fold.absorb(state, i != (carries ? 0 : begin), fold.lift(element()));
          if (!totalling) finish(fold.result(state));
        });
      });
      if (totalling) when(threads.is_leader(), [&] { states.store(job, state); });
    });
  };
  if (parts > 1) {
    pass(true);
    scan_states(name(), fold, totals);
  }
  pass(false);
}

}  // namespace torch_vk
