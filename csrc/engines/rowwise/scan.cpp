#include "engines/rowwise/scan.h"

#include "tune/heuristics.h"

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

// Merges the element at some position into a state, which holds nothing yet unless `started`.
using Advance = c10::function_ref<void(Variables& state, Value started, Value position, bool finishes)>;

// In each round the members total a run of neighbours each, scan those totals, and go through their runs
// again.
class TeamSweep {
 public:
  TeamSweep(Launch& launch, const Teams& team, int64_t team_size, int64_t length)
      : team_(team),
        run_(launch.index(tune::heuristics(launch).scan_run)),
        span_(launch.index(team_size * tune::heuristics(launch).scan_run)),
        length_(launch.index(length)) {}

  void operator()(const Fold& fold, Variables& carried, Value carries, Value begin, Value end, bool finishes,
                  Advance advance) const {
    loop(0, length_, span_, [&](Value done) {
      const Value left = select(team_.has_job(), end - begin - done, 0);
      const Value first = begin + done + team_.member() * run_;
      const Value last = minimum(first + run_, begin + done + left);
      Variables own(fold.zeros());
      loop(first, last, [&](Value i) { advance(own, i != first, i, false); });
      const Teams::Scanned scanned = team_.scan(fold, own, (left + run_ - 1) / run_);
      const Value has_carried = carries || done > 0;
      if (finishes) {
        Variables state{Values(carried)};
        when(team_.member() > 0, [&] { fold.absorb(state, has_carried, scanned.before); });
        loop(first, last, [&](Value i) { advance(state, has_carried || i != begin, i, true); });
      }
      when(left > 0, [&] { fold.absorb(carried, has_carried, scanned.total); });
    });
  }

 private:
  const Teams& team_;
  Value run_, span_, length_;
};

struct Cut {
  int64_t team_size;
  int64_t part_length;
};

Cut cut_rows(const Launch& launch, int64_t rows, int64_t length, bool along_memory) {
  const tune::Heuristics& heuristics = tune::heuristics(launch);
  const bool teams_pay = length > heuristics.scan_length && (along_memory || rows < heuristics.scan_length);
  if (!launch.plans_for_gpu() || !teams_pay) return {1, heuristics.scan_length};
  const int64_t team_size =
      Teams::size_for(launch, ceil_div(length, heuristics.scan_run) * heuristics.steps_per_member);
  const int64_t span = team_size * heuristics.scan_run;
  // One team can then scan the parts' totals.
  const int64_t longest = heuristics.longest_row;
  const int64_t parts = length <= longest ? 1 : std::min(ceil_div(length, longest / 4), longest);
  return {team_size, ceil_div(length, parts * span) * span};
}

}  // namespace

// A thread or a team takes one part of a row. Long rows are first totalled by part, and the totals are
// scanned. No workgroup waits for another, as some GPUs do not promise that both advance.
void Scan::run(const Fold& fold, Keyed<Values()> unkeyed_element, Keyed<void(const Values&)> unkeyed_finish) {
  const Layout layout = lay_out(/*packed=*/false);
  if (layout.rows == 0 || layout.length == 0) return;
  fold.add_to_key(*this);
  const auto element = specialize(unkeyed_element);
  const auto finish = specialize(unkeyed_finish);
  const Cut cut = cut_rows(*this, layout.rows, layout.length, layout.along_memory);
  const int64_t parts = ceil_div(layout.length, cut.part_length);
  const int64_t longest = std::min(cut.part_length, layout.length);
  will_reach(layout.length + cut.part_length);
  c10::SmallVector<at::Tensor, 4> totals;
  if (parts > 1) totals = state_tensors(fold, {parts, layout.rows}, device());

  const auto pass = [&](bool totalling) {
    Launch stage = *this;  // NOLINT(cppcoreguidelines-slicing): each stage adds to the same arguments
    const StateArray states(stage, totals, stage.specialize(totalling));
    const Teams team(stage, parts * layout.rows, cut.team_size);
    std::optional<TeamSweep> sweep;
    if (cut.team_size > 1) sweep.emplace(stage, team, cut.team_size, longest);
    const Divisor rows = stage.divisor(layout.rows);
    const Value step = stage.index(cut.part_length);
    const Value length = stage.index(layout.length);
    stage.dispatch(team.grid(longest), [&] {
      const Value job = team.job();
      const auto [part, row] = rows.divmod(job);
      const Value begin = part * step;
      const Value end = minimum(begin + step, length);
      const Values at = layout.across.coordinates(row);
      Binding of_row = bind_row(layout, at);
      const auto advance = [&](Variables& state, Value started, Value position, bool finishes) {
        visit(layout, at, of_row, position, [&] {
          fold.absorb(state, started, fold.lift(element()));
          if (finishes) finish(fold.result(state));
        });
      };
      Variables state(fold.zeros());
      const Value carries = states.defined() && !totalling ? begin > 0 : Value(false);
      if (states.defined() && !totalling) when(carries, [&] { state = states.load(job - rows.size); });
      if (sweep) {
        (*sweep)(fold, state, carries, begin, end, !totalling, advance);
      } else {
        team.each(begin, end, [&](Value i) { advance(state, carries || i != begin, i, !totalling); });
      }
      if (totalling) when(team.is_leader(), [&] { states.store(job, state); });
    });
  };
  if (parts > 1) {
    pass(true);
    scan_states(name(), fold, totals);
  }
  pass(false);
}

}  // namespace torch_vk
