#include "vulkan/queue/queue.h"

#include <cstring>
#include <utility>

#include "vulkan/queue/pieces.h"

namespace torch_vk::vulkan {
namespace {

// i915 cancels work that has been pending for 20 s.
constexpr double kMostBudgetsInFlight = 16;
constexpr size_t kMostBatchesInFlight = 64;
// After Ctrl-C the host may get this many times as far ahead, to let the operator return.
constexpr int kOverdraft = 4;
constexpr uint64_t kMostLaunchesInFlight = FaultJournal::kMostLaunches / kOverdraft;
constexpr size_t kMostClearingsInBatch = 1 << 16;
constexpr double kCostOfByte = 8;  // in a copy
constexpr uint64_t kSpillBytes = 256 << 10;

using Event = FaultJournal::Event;

// How far the host is ahead of the device.
struct Backlog {
  double budgets = 0;
  uint64_t batches = 0;
  uint64_t launches = 0;

  bool exceeds_usual(int times = 1) const {
    return budgets > times * kMostBudgetsInFlight || batches > times * kMostBatchesInFlight ||
           launches >= times * kMostLaunchesInFlight;
  }
};

using Stage = vk::PipelineStageFlagBits;
constexpr vk::PipelineStageFlags kKernels = Stage::eComputeShader;
constexpr vk::PipelineStageFlags kCommands = Stage::eComputeShader | Stage::eTransfer;

void record_barrier(vk::CommandBuffer commands, vk::PipelineStageFlags before, vk::PipelineStageFlags after) {
  using enum vk::AccessFlagBits;
  vk::MemoryBarrier barrier{.srcAccessMask = eShaderWrite};
  if (before & Stage::eTransfer) barrier.srcAccessMask |= eTransferWrite;
  if (after & Stage::eComputeShader) barrier.dstAccessMask |= eShaderRead | eShaderWrite;
  if (after & Stage::eTransfer) barrier.dstAccessMask |= eTransferRead | eTransferWrite;
  if (after & Stage::eHost) barrier.dstAccessMask |= eHostRead;
  commands.pipelineBarrier(before, after, {}, barrier, {}, {});
}

}  // namespace

const std::string& name_of(const Pipeline& pipeline) { return pipeline.name; }

Queue::Queue(const Context& context)
    : context_(context),
      device_(*context.device),
      queue_(device_.getQueue(context.adapter.queue_family, 0)),
      timeline_(context),
      journal_(context),
      queries_(context),
      batch_length_(context.capabilities.batching.shortest) {}

template <class Action>
auto Queue::guarded(const Action& action) {
  const std::scoped_lock lock(mutex_);
  timeline_.refuse_if_lost();
  return action();
}

void Queue::launch(const Dispatch& dispatch) {
  for (uint64_t first = 0; first < dispatch.groups;) {
    const uint64_t left = dispatch.groups - first;
    const double group_cost = dispatch.group_cost / dispatch.pipeline->speedup;
    const uint64_t groups = next_piece(context_.capabilities, left, group_cost);
    keep_pace(dispatch, static_cast<double>(left) * group_cost);
    guarded([&] { record_piece(dispatch, first, groups, static_cast<double>(groups) * group_cost); });
    first += groups;
  }
  ++launches_;
}

bool Queue::fills_a_batch(double cost) const {
  return cost >= context_.capabilities.batching.share_of_budget * budget();
}

void Queue::set_apart_if(bool timed) {
  if (timed && context_.capabilities.late_timestamps) submit();
}

void Queue::record_piece(const Dispatch& dispatch, uint64_t first, uint64_t groups, double cost) {
  if (journal_.open_launches() == FaultJournal::kMostLaunches) drain();
  follow_copies(dispatch.accesses);
  const bool timed = fills_a_batch(cost) && context_.capabilities.has_timestamps;
  set_apart_if(timed || current_tracer() != nullptr);
  const size_t words = dispatch.arguments.size();
  const size_t pushed = dispatch.plain ? words : pushed_words(words, context_.capabilities.max_push_bytes);
  std::array<uint64_t, 32> push{first, journal_.next_report()};
  size_t header = dispatch.plain ? 0 : kHeaderWords / 2;
  if (pushed < words) push[header++] = spill(dispatch.arguments);
  std::memcpy(&push[header], dispatch.arguments.data(), pushed * 4);
  const auto push_bytes = static_cast<uint32_t>(header * 8 + pushed * 4);

  // The pieces of one launch do not depend on each other.
  const bool continues = first > 0 && unfinished_ == &dispatch;
  const bool is_last = first + groups == dispatch.groups;
  Batch& batch =
      begin_command(continues ? Barrier::kNone : hazards_.admit(dispatch.accesses, /*is_copy=*/false));
  unfinished_ = is_last ? nullptr : &dispatch;
  journal_.add(batch.page, Event::kLaunch, dispatch.author, dispatch.accesses, is_last);
  const vk::CommandBuffer commands = batch.commands;
  if (std::exchange(bound_, dispatch.pipeline) != dispatch.pipeline) {
    commands.bindPipeline(vk::PipelineBindPoint::eCompute, *dispatch.pipeline->handle);
  }
  if (push_bytes > 0)
    commands.pushConstants(*context_.layout, vk::ShaderStageFlagBits::eCompute, 0, push_bytes, push.data());
  const Timestamp began = timed ? queries_.write(commands, batch.number) : nullptr;
  if (const auto& others = dispatch.plain) {
    commands.dispatchBase(first, 0, 0, groups, others->front(), others->back());
  } else {
    commands.dispatch(groups, 1, 1);
  }
  if (timed) {
    batch.timed = {dispatch.pipeline, static_cast<double>(groups) * dispatch.group_cost, began,
                   queries_.write(commands, batch.number)};
  }
  end_command(cost, dispatch.pipeline->name);
}

// After Ctrl-C, the operator is queued to its end without waiting, and Python raises when it returns.
// Only one that is too long for that is given up. Less is too long if that loses no data.
void Queue::keep_pace(const Dispatch& dispatch, double cost_left) {
  if (timeline_.await(pace_, Interruptible::kYes)) return;
  const bool abandoned = guarded([&] {
    retire_finished();
    const double rest = cost_left / budget();
    Backlog backlog{rest, in_flight_.size(), journal_.open_launches()};
    for (const auto& batch : in_flight_) backlog.budgets += batch->cost / budget();
    const bool cheaply_lost = rest > kMostBudgetsInFlight && journal_.only_creates(dispatch.accesses);
    if (!cheaply_lost && !backlog.exceeds_usual(kOverdraft)) return false;
    journal_.add(open_batch().page, Event::kAbandoned, dispatch.author, dispatch.accesses);
    return true;
  });
  if (abandoned) Timeline::interrupts.load()->deliver();
}

uint64_t Queue::copy_piece() const { return round_up(static_cast<uint64_t>(budget() / kCostOfByte), 256); }

uint64_t Queue::copy(Location to, Location from, uint64_t size, Author author) {
  const uint64_t piece = copy_piece();
  uint64_t number = 0;
  for (uint64_t done = 0; done < size; done += piece) {
    const vk::BufferCopy region{from.offset + done, to.offset + done, std::min(piece, size - done)};
    const std::array accesses =
        accesses_of({to.buffer, region.dstOffset}, {from.buffer, region.srcOffset}, region.size);
    timeline_.await(pace_, Interruptible::kNo);
    guarded([&] {
      follow_copies(accesses);
      set_apart_if(current_tracer() != nullptr);
      Batch& batch = begin_command(hazards_.admit(accesses, /*is_copy=*/true));
      unfinished_ = nullptr;
      journal_.add(batch.page, Event::kCopy, author, accesses, done + region.size == size);
      number = batch.number;
      batch.commands.copyBuffer(from.buffer->handle(), to.buffer->handle(), region);
      end_command(kCostOfByte * static_cast<double>(region.size));
    });
  }
  return number;
}

Mark Queue::copy_beside(Location to, Location from, uint64_t size, Author author) {
  // The profiler's clock is this queue's.
  if (!context_.capabilities.features.copy_queue || current_tracer() != nullptr) {
    copy(to, from, size, author);
    return {flush(), 0};
  }
  return guarded([&] {
    CopyQueue& copies = copies_ ? *copies_ : copies_.emplace(context_);
    const std::array accesses = accesses_of(to, from, size);
    const uint64_t batch = last_batch_in_conflict(accesses);
    if (batch > submitted_) submit();
    for (uint64_t done = 0; done < size; done += copy_piece()) {
      copies.submit({to.buffer, to.offset + done}, {from.buffer, from.offset + done},
                    std::min(copy_piece(), size - done), timeline_, batch);
    }
    journal_.add_host_write(latest_page(), accesses[0]);
    return Mark{0, copies.submitted()};
  });
}

void Queue::follow_copy(uint64_t copy) {
  if (copy <= followed_copy_) return;
  // What has been recorded need not wait.
  if (recording_ && recording_->command_count > 0) submit();
  open_batch().awaited_copy = followed_copy_ = copy;
}

void Queue::follow_copies(std::span<const Access> accesses) {
  if (copies_ && copies_->submitted() > followed_copy_) follow_copy(copies_->last_conflict(accesses));
}

void Queue::change_owner(std::span<const vk::Buffer> buffers, Owner owner) {
  using enum vk::AccessFlagBits;
  const bool takes = owner == Owner::kThisProcess;
  const uint32_t ours = context_.adapter.queue_family;
  std::vector<vk::BufferMemoryBarrier> barriers;
  for (const vk::Buffer buffer : buffers) {
    barriers.push_back({.srcAccessMask = eMemoryWrite,
                        .dstAccessMask = eMemoryRead | eMemoryWrite,
                        .srcQueueFamilyIndex = takes ? VK_QUEUE_FAMILY_EXTERNAL : ours,
                        .dstQueueFamilyIndex = takes ? ours : VK_QUEUE_FAMILY_EXTERNAL,
                        .buffer = buffer,
                        .size = VK_WHOLE_SIZE});
  }
  guarded([&] { open_batch().commands.pipelineBarrier(kCommands, kCommands, {}, {}, barriers, {}); });
}

uint64_t Queue::flush() {
  return guarded([&] {
    submit();
    batch_length_ = context_.capabilities.batching.shortest;
    return submitted_;
  });
}

bool Queue::is_done(uint64_t batch) {
  timeline_.refuse_if_lost();
  return timeline_.finished() >= batch;
}

Mark Queue::latest() {
  const std::scoped_lock lock(mutex_);  // even on a lost device, as destructors come here
  return {recording_ ? recording_->number : submitted_, copies_ ? copies_->submitted() : 0};
}

bool Queue::has_reached(const Mark& mark) {
  return guarded([&] {
    if (mark.batch > submitted_) submit();
    return timeline_.finished() >= mark.batch && (!copies_ || copies_->timeline().finished() >= mark.copy);
  });
}

void Queue::wait(const Mark& mark, Interruptible interruptible) {
  wait(mark.batch, interruptible);
  if (mark.copy > 0 && !copies_.value().timeline().await(mark.copy, interruptible))
    Timeline::interrupts.load()->deliver();
}

bool Queue::has_long_work() {
  return guarded([&] {
    retire_finished();
    double cost = 0;
    for (const auto& batch : in_flight_) cost += batch->cost;
    return cost > budget();
  });
}

void Queue::wait(uint64_t batch, Interruptible interruptible) {
  guarded([&] {
    if (batch > submitted_) submit();
  });
  // Without the lock, so that other threads go on recording.
  if (!timeline_.await(batch, interruptible)) Timeline::interrupts.load()->deliver();
}

void Queue::while_idle(const std::function<void()>& action) {
  wait(latest(), Interruptible::kNo);
  guarded([&] {
    drain();  // whatever other threads have recorded meanwhile
    action();
  });
}

uint64_t Queue::last_batch_in_conflict(std::span<const Access> accesses) {
  retire_finished();
  const auto conflicts = [&](const std::unique_ptr<Batch>& it) {
    return any_conflict(it->page.accesses, accesses);
  };
  if (recording_ && conflicts(recording_)) return recording_->number;
  const auto found = std::find_if(in_flight_.rbegin(), in_flight_.rend(), conflicts);
  return found == in_flight_.rend() ? 0 : (*found)->number;
}

Mark Queue::last_conflict(const Access& access) {
  return guarded([&] {
    return Mark{last_batch_in_conflict({&access, 1}), copies_ ? copies_->last_conflict({&access, 1}) : 0};
  });
}

void Queue::note_allocation(const Access& block) {
  guarded([&] { journal_.add_allocation(latest_page(), block); });
}

void Queue::note_host_write(const Access& range) {
  guarded([&] { journal_.add_host_write(latest_page(), range); });
}

std::optional<Fault> Queue::take_fault(Author reader, const Access& range) {
  const bool concerned = guarded([&] {
    retire_finished();
    return journal_.ledger().concerns(reader, range);
  });
  std::optional<Fault> fault;
  // The ledger must see what the reader queued before it knew.
  if (concerned) while_idle([&] { fault = journal_.ledger().tell(reader, range); });
  return fault;
}

std::optional<Fault> Queue::take_unheard_fault() {
  std::optional<Fault> fault;
  while_idle([&] { fault = journal_.ledger().take_unheard(); });
  return fault;
}

Timestamp Queue::timestamp(uint64_t after_copy) {
  return guarded([&] {
    follow_copy(after_copy);
    ++commands_;
    const Batch& batch = open_batch();
    return queries_.write(batch.commands, batch.number);
  });
}

double Queue::nanoseconds_between(const Timestamp& from, const Timestamp& to) {
  wait(std::max(from->batch, to->batch));
  return queries_.nanoseconds_between(*from, *to);
}

void Queue::drain() {
  submit();
  timeline_.await(submitted_, Interruptible::kNo);
  if (copies_) copies_->timeline().await(copies_->submitted(), Interruptible::kNo);
  retire_finished();
}

FaultJournal::Page* Queue::latest_page() {
  if (!recording_ && in_flight_.empty()) return nullptr;
  FaultJournal::Page& page = (recording_ ? recording_ : in_flight_.back())->page;
  if (page.cleared.size() < kMostClearingsInBatch) return &page;
  drain();  // or a program that only allocates would lengthen the page for ever
  return nullptr;
}

Queue::Batch& Queue::open_batch() {
  if (recording_) return *recording_;
  retire_finished();
  if (spare_.empty()) {
    auto fresh = std::make_unique<Batch>();
    fresh->pool = device_.createCommandPoolUnique({.queueFamilyIndex = context_.adapter.queue_family});
    fresh->commands =
        device_.allocateCommandBuffers({.commandPool = *fresh->pool, .commandBufferCount = 1})[0];
    spare_.push_back(std::move(fresh));
  }
  Batch& batch = *spare_.back();
  device_.resetCommandPool(*batch.pool);
  batch.commands.begin({.flags = vk::CommandBufferUsageFlagBits::eOneTimeSubmit});
  batch.spilled_bytes = batch.awaited_copy = batch.command_count = 0;
  batch.cost = 0;
  batch.number = submitted_ + 1;
  bound_ = nullptr;
  recording_ = std::move(spare_.back());
  spare_.pop_back();
  return batch;
}

Queue::Batch& Queue::begin_command(Barrier barrier) {
  Batch& batch = open_batch();
  const bool traced = current_tracer() != nullptr;
  const vk::PipelineStageFlags stages = barrier == Barrier::kBetweenKernels && !traced ? kKernels : kCommands;
  if (barrier != Barrier::kNone || traced) record_barrier(batch.commands, stages, stages);
  if (traced) command_began_ = queries_.write(batch.commands, batch.number);
  return batch;
}

void Queue::end_command(double cost, const std::string& kernel) {
  if (Timestamp began = std::exchange(command_began_, nullptr)) {
    if (const Tracer tracer = current_tracer()) {
      const auto device = static_cast<int>(&context_.adapter - adapters().usable.data());
      tracer({device, kernel, std::move(began), queries_.write(recording_->commands, recording_->number)});
    }
  }
  const Batching& batching = context_.capabilities.batching;
  ++commands_;
  recording_->cost += cost;
  if (++recording_->command_count >= batch_length_) {
    batch_length_ = std::min(2 * batch_length_, batching.longest);
    submit();
  } else if (fills_a_batch(recording_->cost)) {
    submit();
  }
}

uint64_t Queue::spill(std::span<const uint32_t> arguments) {
  const uint64_t size = round_up(arguments.size_bytes(), 16);
  if (size > kSpillBytes) throw std::length_error("vk: a kernel has too many arguments");
  if (open_batch().spilled_bytes + size > kSpillBytes) submit();
  Batch& batch = open_batch();
  if (!batch.spilled) batch.spilled.emplace(context_, kSpillBytes, Placement::kArguments);
  const Location place{&*batch.spilled, std::exchange(batch.spilled_bytes, batch.spilled_bytes + size)};
  std::memcpy(place.mapped(), arguments.data(), arguments.size_bytes());
  return place.address();
}

void Queue::submit() {
  if (!recording_) return;
  try {
    // Later kernels wait for this batch, unless the next is another piece of its last.
    record_barrier(recording_->commands, kCommands, unfinished_ ? Stage::eTransfer : kCommands);
    timeline_.record_receipt(recording_->commands, recording_->number);
    record_barrier(recording_->commands, kCommands, Stage::eHost);
    recording_->commands.end();
  } catch (const vk::SystemError& error) {
    // Operators that have already returned will never run, so no later read could be trusted.
    timeline_.report_loss(error.what());
  }
  timeline_.submit(queue_, recording_->commands, recording_->number, copies_ ? &copies_->timeline() : nullptr,
                   recording_->awaited_copy, vk::PipelineStageFlagBits::eAllCommands);
  if (!unfinished_) hazards_.clear();
  submitted_ = recording_->number;
  in_flight_.push_back(std::move(recording_));

  Backlog backlog;
  const auto too_far_back = std::find_if(in_flight_.rbegin(), in_flight_.rend(), [&](const auto& batch) {
    backlog.budgets += batch->cost / budget();
    backlog.batches += 1;
    backlog.launches += batch->page.launches;
    return backlog.exceeds_usual();
  });
  if (too_far_back != in_flight_.rend()) pace_ = (*too_far_back)->number;
}

void Queue::retire_finished() {
  if (in_flight_.empty()) return;
  const uint64_t finished = timeline_.finished();
  while (!in_flight_.empty() && in_flight_.front()->number <= finished) {
    const std::optional<TimedPiece> piece = std::exchange(in_flight_.front()->timed, {});
    // A wait in here would hold the lock, and be deaf to Ctrl-C.
    if (piece && (finished == submitted_ || !context_.capabilities.timestamps_wait_for_idle)) {
      const double seconds = 1e-9 * queries_.nanoseconds_between(*piece->begin, *piece->end);
      std::atomic<double>& speedup = piece->pipeline->speedup;
      speedup = next_speedup(context_.capabilities.watchdog, speedup, piece->cost, seconds);
    }
    journal_.close(in_flight_.front()->page);
    spare_.push_back(std::move(in_flight_.front()));
    in_flight_.pop_front();
  }
}

}  // namespace torch_vk::vulkan
