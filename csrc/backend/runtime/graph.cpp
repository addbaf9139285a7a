#include "backend/runtime/graph.h"

#include <c10/util/Synchronized.h>
#include <c10/util/overloaded.h>

#include "backend/runtime/address_lock.h"
#include "backend/runtime/author.h"
#include "backend/runtime/devices.h"
#include "backend/runtime/pinned.h"
#include "vulkan/base/platform.h"

namespace torch_vk {
namespace {

std::mutex capture_mutex;
std::atomic<Graph*> open_graph = nullptr;
std::atomic<vulkan::Author> capturer = vulkan::kNoAuthor;
thread_local int open_exemptions = 0;
auto* const used_graphs = new c10::Synchronized<std::set<Graph*>>();

// The operators that this thread is within, outermost first. Known only during a capture.
thread_local std::vector<std::string> entered_operators;

std::string bytes_of(const at::Tensor& number) {
  return {static_cast<const char*>(number.const_data_ptr()), number.itemsize()};
}

// Among the arguments of an operator that works on the device.
void freeze_numbers(Graph& graph, c10::ArrayRef<const c10::IValue> arguments) {
  std::vector<at::Tensor> tensors;
  for (const c10::IValue& argument : arguments) {
    if (argument.isTensor()) tensors.push_back(argument.toTensor());
    if (argument.isTensorList()) std::ranges::copy(argument.toTensorVector(), std::back_inserter(tensors));
  }
  std::erase_if(tensors, [](const at::Tensor& it) { return !it.defined(); });
  if (std::ranges::none_of(tensors, &at::Tensor::is_privateuseone)) return;
  for (const at::Tensor& it : tensors) {
    if (it.is_cpu() && it.dim() == 0 && !it.unsafeGetTensorImpl()->is_wrapped_number())
      graph.freeze_number(it);
  }
}

at::CallbackHandle observe_operators() {
  const auto enter = [](const at::RecordFunction& call) -> std::unique_ptr<at::ObserverContext> {
    Graph* const graph = Graph::capturing();
    // A copy reads a pinned tensor anew.
    if (graph != nullptr && entered_operators.empty() && std::string_view(call.name()) != "aten::copy_")
      freeze_numbers(*graph, call.inputs());
    entered_operators.emplace_back(call.name());
    return nullptr;
  };
  const auto leave = [](const at::RecordFunction& /*call*/, at::ObserverContext* /*context*/) {
    entered_operators.pop_back();
  };
  return at::addThreadLocalCallback(
      at::RecordFunctionCallback(enter, leave).needsInputs(true).scopes({at::RecordScope::FUNCTION}));
}

}  // namespace

vulkan::PoolId Graph::new_pool() {
  static std::atomic<vulkan::PoolId> last = vulkan::kCommonPool;
  return ++last;
}

void Graph::begin_capture(std::optional<vulkan::PoolId> pool) {
  TORCH_CHECK(state_ == State::kEmpty, "vk: this graph has been used for a capture; reset() it first");
  vulkan::Device& device = vulkan_device(-1);
  const std::scoped_lock lock(capture_mutex);
  TORCH_CHECK(open_graph == nullptr, "vk: another graph is being captured");
  device_ = current_index();
  pool_ = pool.value_or(vulkan::kCommonPool) == vulkan::kCommonPool ? new_pool() : pool.value();
  device.join_pool(pool_);
  state_ = State::kCapturing;
  used_graphs->withLock([&](std::set<Graph*>& all) { all.insert(this); });
  observer_ = observe_operators();
  capturer = current_author();
  open_graph = this;
}

void Graph::stop_capturing() {
  at::removeCallback(observer_);
  open_graph = nullptr;
}

void Graph::end_capture() {
  TORCH_CHECK(open_graph == this, "vk: this graph is not being captured");
  stop_capturing();
  if (state_ == State::kCapturing) state_ = State::kReady;
}

void Graph::reset() {
  if (state_ == State::kEmpty || vulkan::in_forked_child()) return;
  if (open_graph == this) stop_capturing();
  used_graphs->withLock([&](std::set<Graph*>& all) { all.erase(this); });
  state_ = State::kEmpty;
  lost_a_tensor_ = false;
  vulkan::Device::get(device_).leave_pool(pool_, std::vector(held_.begin(), held_.end()));
  commands_.clear();
  held_.clear();
  draws_.clear();
  frozen_.clear();
  numbers_.clear();
}

vulkan::PoolId Graph::pool() const {
  TORCH_CHECK(state_ != State::kEmpty, "vk: a graph has no pool until it has been captured");
  return pool_;
}

void Graph::replay() {
  refuse("replays a graph");
  TORCH_CHECK(state_ != State::kSpoilt, "vk: this graph cannot be replayed, because its capture failed");
  TORCH_CHECK(state_ == State::kReady, "vk: this graph cannot be replayed before it has been captured");
  for (const auto& [version, then] : frozen_) {
    TORCH_CHECK(version.current_version() == then,
                "vk: this graph copies a CPU tensor that has changed since the capture. Only a pinned tensor "
                "is read anew by each replay.");
  }
  for (const auto& [number, then] : numbers_) {
    TORCH_CHECK(number.numel() == 1 && bytes_of(number) == then,
                "vk: this graph computes with a CPU tensor that has changed since the capture. Keep such a "
                "number on the device, and change it in place.");
  }
  const AddressesInUse addresses;
  TORCH_CHECK(!lost_a_tensor_,
              "vk: a tensor of this graph was passed to another process, which moved it to shared memory. "
              "Pass a clone(), or call share_memory_() before the capture.");
  const std::scoped_lock lock(mutex_);
  vulkan::Device& device = vulkan_device(device_);
  const vulkan::Author author = current_author();
  for (const auto& draws : draws_) draws->advance();
  const auto queue = c10::overloaded(
      [&](Launched& it) {
        for (const auto& [word, draws, offset] : it.patches) {
          const RandomStream stream = draws->at(offset);
          std::memcpy(&it.arguments[word], &stream, sizeof(stream));
        }
        device.launch({it.pipeline, it.arguments, it.accesses, it.groups, it.group_cost, author, it.plain});
      },
      [&](const Copied& it) { device.copy(it.to, it.from, it.size, author); },
      [](const Uploaded& it) {
        const at::AutoDispatchBelowADInplaceOrView unrecorded;
        it.transfer(it.to, it.from);
      });
  for (auto& command : commands_) std::visit(queue, command);
}

std::string Graph::describe() const {
  const auto line = c10::overloaded(
      [](const Launched& it) {
        return c10::str(vulkan::name_of(*it.pipeline), ": ", it.groups, " workgroups");
      },
      [](const Copied& it) { return c10::str("copy: ", it.size, " bytes"); },
      [](const Uploaded& it) { return c10::str("upload: ", it.to.nbytes(), " bytes"); });
  std::string text;
  for (const auto& command : commands_) text += std::visit(line, command) + "\n";
  return text;
}

Graph* Graph::capturing() {
  Graph* const graph = open_graph;
  return graph != nullptr && open_exemptions == 0 && current_author() == capturer ? graph : nullptr;
}

Graph* Graph::capturing(c10::DeviceIndex device) {
  Graph* const graph = capturing();
  if (graph != nullptr && graph->device_ != device) refuse("works on another device");
  return graph;
}

void Graph::refuse(const char* action) {
  Graph* const graph = capturing();
  if (graph == nullptr) return;
  graph->state_ = State::kSpoilt;
  TORCH_CHECK(false, entered_operators.empty() ? "this call" : entered_operators.front(), " ", action,
              ", which is not possible while a vk graph is being captured");
}

void Graph::note_move(c10::DeviceIndex device, const vulkan::Access& range) {
  used_graphs->withLock([&](const std::set<Graph*>& all) {
    for (Graph* const graph : all) {
      if (graph->device_ == device && graph->uses(range)) graph->lost_a_tensor_ = true;
    }
  });
}

bool Graph::uses(const vulkan::Access& range) {
  const auto meets = [&](uint64_t address) { return address >= range.begin && address < range.end; };
  const auto does = c10::overloaded(
      [&](const Launched& it) { return std::ranges::any_of(it.accesses, meets, &vulkan::Access::begin); },
      [&](const Copied& it) { return meets(it.to) || meets(it.from); },
      [](const Uploaded& /*follows_its_tensor*/) { return false; });
  const std::scoped_lock lock(mutex_);
  return std::ranges::any_of(commands_, [&](const auto& command) { return std::visit(does, command); });
}

void Graph::hold(uint64_t address) {
  if (!held_.contains(address) && vulkan_device(device_).hold(pool_, address)) held_.insert(address);
}

void Graph::add_launch(const vulkan::Dispatch& dispatch, c10::ArrayRef<size_t> streams) {
  Launched launch{dispatch.pipeline,
                  {dispatch.arguments.begin(), dispatch.arguments.end()},
                  {dispatch.accesses.begin(), dispatch.accesses.end()},
                  dispatch.groups,
                  dispatch.group_cost,
                  dispatch.plain,
                  {}};
  for (const size_t word : streams) {
    RandomStream stream{};
    std::memcpy(&stream, &launch.arguments[word], sizeof(stream));
    if (auto draws = CapturedDraws::behind(stream)) launch.patches.push_back({word, draws, stream.offset});
  }
  const std::scoped_lock lock(mutex_);
  for (const vulkan::Access& access : launch.accesses) hold(access.begin);
  commands_.emplace_back(std::move(launch));
}

void Graph::add_copy(uint64_t to, uint64_t from, uint64_t size) {
  const std::scoped_lock lock(mutex_);
  hold(to);
  hold(from);
  commands_.emplace_back(Copied{to, from, size});
}

void Graph::add_upload(const at::Tensor& to, const at::Tensor& from,
                       void (*transfer)(const at::Tensor&, const at::Tensor&)) {
  const bool pinned = is_pinned(from.storage().data());
  Uploaded upload{to.tensor_data(), pinned ? from.tensor_data() : from.clone(), transfer};
  const std::scoped_lock lock(mutex_);
  const c10::VariableVersion& version = from.unsafeGetTensorImpl()->version_counter();
  if (!pinned && !from.is_inference()) frozen_.emplace_back(version, version.current_version());
  commands_.emplace_back(std::move(upload));
}

void Graph::freeze_number(const at::Tensor& number) {
  if (!number.has_storage() || number.unsafeGetTensorImpl()->is_python_dispatch()) return;
  const std::scoped_lock lock(mutex_);
  numbers_.emplace_back(number.tensor_data(), bytes_of(number));
}

RandomStream& Graph::stream_of(const at::Generator& generator, const RandomStream& own) {
  const std::scoped_lock lock(mutex_);
  const auto known = std::ranges::find(draws_, generator, &CapturedDraws::generator);
  if (known != draws_.end()) return (*known)->captured;
  // A generator that was cloned within this capture goes on from its original's place in it.
  const bool is_clone = std::ranges::count(draws_, own.seed, &CapturedDraws::token) > 0;
  RandomStream& captured = draws_.emplace_back(CapturedDraws::of(generator))->captured;
  if (is_clone) captured = own;
  return captured;
}

Uncaptured::Uncaptured() { ++open_exemptions; }

Uncaptured::~Uncaptured() { --open_exemptions; }

void copy_bytes(c10::DeviceIndex device, uint64_t to, uint64_t from, uint64_t size) {
  if (Graph* const graph = Graph::capturing(device)) return graph->add_copy(to, from, size);
  vulkan_device(device).copy(to, from, size, current_author());
}

}  // namespace torch_vk
