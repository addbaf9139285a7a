#include "vulkan/queue.h"

#include <cstring>
#include <utility>

namespace torch_vk::vulkan {
namespace {

// i915 cancels work that has been pending for 20 s.
constexpr double kMostBudgetsInFlight = 16;
constexpr size_t kMostBatchesInFlight = 64;
constexpr uint64_t kSpillBytes = 256 << 10;

void record_barrier(vk::CommandBuffer commands, bool also_for_host) {
  using enum vk::AccessFlagBits;
  using Stage = vk::PipelineStageFlagBits;
  constexpr auto kStages = Stage::eComputeShader | Stage::eTransfer;
  constexpr auto kWrites = eShaderWrite | eTransferWrite;
  constexpr auto kAll = kWrites | eShaderRead | eTransferRead;
  const vk::MemoryBarrier barrier{.srcAccessMask = kWrites,
                                  .dstAccessMask = also_for_host ? kAll | eHostRead : kAll};
  commands.pipelineBarrier(kStages, also_for_host ? kStages | Stage::eHost : kStages, {}, barrier, {}, {});
}

}  // namespace

Queue::Queue(const Context& context)
    : context_(context),
      device_(*context.device),
      queue_(device_.getQueue(context.adapter.queue_family, 0)),
      timeline_(context),
      fault_(context, sizeof(Fault), Placement::kDownload),
      queries_(context),
      batch_length_(context.capabilities.batching.shortest) {
  std::memset(fault_.mapped(), 0, sizeof(Fault));
}

template <class Action>
auto Queue::guarded(const Action& action) {
  const std::scoped_lock lock(mutex_);
  timeline_.refuse_if_lost();
  return action();
}

void Queue::launch(const Dispatch& dispatch) {
  const Capabilities& limits = context_.capabilities;
  const double affordable =
      std::clamp<double>(limits.batch_budget / dispatch.group_cost, 1, limits.max_groups);
  const auto piece = static_cast<uint64_t>(affordable);
  const bool spills = kHeaderWords * 4 + dispatch.arguments.size_bytes() > limits.max_push_bytes;

  std::array<uint64_t, 32> push{0, fault_.address()};
  if (!spills) std::memcpy(&push[2], dispatch.arguments.data(), dispatch.arguments.size_bytes());
  const uint32_t push_bytes = kHeaderWords * 4 + (spills ? 8 : dispatch.arguments.size_bytes());

  for (uint64_t first = 0; first < dispatch.groups; first += piece) {
    const uint64_t groups = std::min(piece, dispatch.groups - first);
    timeline_.await(pace_, Interruptible::kYes);
    guarded([&] {
      push[0] = first;
      if (spills) push[2] = spill(dispatch.arguments);
      const vk::CommandBuffer commands = begin_command(dispatch.accesses).commands;
      if (std::exchange(bound_, dispatch.pipeline) != dispatch.pipeline) {
        commands.bindPipeline(vk::PipelineBindPoint::eCompute, *dispatch.pipeline->handle);
      }
      commands.pushConstants(*context_.layout, vk::ShaderStageFlagBits::eCompute, 0, push_bytes, push.data());
      commands.dispatch(groups, 1, 1);
      end_command(static_cast<double>(groups) * dispatch.group_cost, dispatch.pipeline->name);
    });
  }
  ++launches_;
}

uint64_t Queue::copy(Location to, Location from, uint64_t size) {
  const uint64_t piece = round_up(static_cast<uint64_t>(context_.capabilities.batch_budget) / 8, 256);
  uint64_t number = 0;
  for (uint64_t done = 0; done < size; done += piece) {
    const vk::BufferCopy region{from.offset + done, to.offset + done, std::min(piece, size - done)};
    const std::array accesses{Access{to.address() + done, to.address() + done + region.size, true},
                              Access{from.address() + done, from.address() + done + region.size, false}};
    timeline_.await(pace_, Interruptible::kNo);
    guarded([&] {
      const Batch& batch = begin_command(accesses);
      number = batch.number;
      batch.commands.copyBuffer(from.buffer->handle(), to.buffer->handle(), region);
      end_command(8 * static_cast<double>(region.size));
    });
  }
  return number;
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

bool Queue::has_long_work() {
  return guarded([&] {
    retire_finished();
    double cost = 0;
    for (const auto& batch : in_flight_) cost += batch->cost;
    return cost > context_.capabilities.batch_budget;
  });
}

void Queue::wait(uint64_t batch, Interruptible interruptible) {
  guarded([&] {
    if (batch > submitted_) submit();
  });
  timeline_.await(batch, interruptible);  // without the lock, so that other threads go on recording
}

void Queue::while_idle(const std::function<void()>& action) {
  wait(flush());
  guarded([&] {
    submit();  // whatever other threads have recorded meanwhile
    timeline_.await(submitted_, Interruptible::kNo);
    action();
  });
}

bool Queue::blocks_host(const Access& access) {
  const auto conflicts = [&](const std::unique_ptr<Batch>& batch) {
    return batch && std::ranges::any_of(batch->accesses, [&](auto& it) { return it.conflicts_with(access); });
  };
  return guarded([&] {
    retire_finished();
    return conflicts(recording_) || std::ranges::any_of(in_flight_, conflicts);
  });
}

std::optional<Fault> Queue::take_fault() {
  auto* const record = reinterpret_cast<Fault*>(fault_.mapped());
  std::optional<Fault> fault;
  if (std::atomic_ref(record->kind).load() == 0) return fault;
  while_idle([&] {
    if (record->kind != 0) fault = std::exchange(*record, {});
  });
  return fault;
}

Timestamp Queue::timestamp() {
  return guarded([&] {
    const Batch& batch = open_batch();
    return queries_.write(batch.commands, batch.number);
  });
}

double Queue::nanoseconds_between(const Timestamp& from, const Timestamp& to) {
  wait(std::max(from->batch, to->batch));
  return queries_.nanoseconds_between(*from, *to);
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
  batch.accesses.clear();
  batch.spilled_bytes = batch.command_count = 0;
  batch.cost = 0;
  batch.number = submitted_ + 1;
  bound_ = nullptr;
  recording_ = std::move(spare_.back());
  spare_.pop_back();
  return batch;
}

Queue::Batch& Queue::begin_command(std::span<const Access> accesses) {
  Batch& batch = open_batch();
  const bool traced = current_tracer() != nullptr;
  if (hazards_.admit(accesses) || traced) record_barrier(batch.commands, false);
  if (traced) command_began_ = queries_.write(batch.commands, batch.number);
  batch.accesses.insert(batch.accesses.end(), accesses.begin(), accesses.end());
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
  recording_->cost += cost;
  if (++recording_->command_count >= batch_length_) {
    batch_length_ = std::min(2 * batch_length_, batching.longest);
    submit();
  } else if (recording_->cost >= batching.share_of_budget * context_.capabilities.batch_budget) {
    submit();
  }
}

uint64_t Queue::spill(std::span<const uint32_t> arguments) {
  const uint64_t size = round_up(arguments.size_bytes(), 16);
  if (size > kSpillBytes) throw std::length_error("vk: a kernel has too many arguments");
  if (open_batch().spilled_bytes + size > kSpillBytes) submit();
  Batch& batch = open_batch();
  if (!batch.spilled) batch.spilled.emplace(context_, kSpillBytes, Placement::kUpload);
  const Location place{&*batch.spilled, std::exchange(batch.spilled_bytes, batch.spilled_bytes + size)};
  std::memcpy(place.mapped(), arguments.data(), arguments.size_bytes());
  return place.address();
}

void Queue::submit() {
  if (!recording_) return;
  const vk::TimelineSemaphoreSubmitInfo values{.signalSemaphoreValueCount = 1,
                                               .pSignalSemaphoreValues = &recording_->number};
  try {
    record_barrier(recording_->commands, false);
    timeline_.record_receipt(recording_->commands, recording_->number);
    record_barrier(recording_->commands, true);
    recording_->commands.end();
    queue_.submit(vk::SubmitInfo{.pNext = &values,
                                 .commandBufferCount = 1,
                                 .pCommandBuffers = &recording_->commands,
                                 .signalSemaphoreCount = 1,
                                 .pSignalSemaphores = &timeline_.semaphore()});
  } catch (const vk::SystemError& error) {
    // Operators that have already returned will never run, so no later read could be trusted.
    timeline_.report_loss(error.what());
  }
  hazards_.clear();
  submitted_ = recording_->number;
  in_flight_.push_back(std::move(recording_));

  double allowance = kMostBudgetsInFlight * context_.capabilities.batch_budget;
  const auto too_far_back = std::find_if(in_flight_.rbegin(), in_flight_.rend(), [&](const auto& batch) {
    return (allowance -= batch->cost) < 0 || batch->number + kMostBatchesInFlight <= submitted_;
  });
  if (too_far_back != in_flight_.rend()) pace_ = (*too_far_back)->number;
}

void Queue::retire_finished() {
  if (in_flight_.empty()) return;
  const uint64_t finished = timeline_.finished();
  while (!in_flight_.empty() && in_flight_.front()->number <= finished) {
    spare_.push_back(std::move(in_flight_.front()));
    in_flight_.pop_front();
  }
}

}  // namespace torch_vk::vulkan
