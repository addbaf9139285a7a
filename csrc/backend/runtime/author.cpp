#include "backend/runtime/author.h"

#include <ATen/ThreadLocalPythonObjects.h>
#include <torch/csrc/autograd/graph_task.h>

namespace torch_vk {
namespace {

// Autograd hands these from the caller of a backward pass to the thread that runs it.
using Inherited = at::impl::ThreadLocalPythonObjects;

constexpr auto kAuthorKey = "torch_vk.author";

struct InheritedAuthor : c10::SafePyObject {
  explicit InheritedAuthor(vulkan::Author author) : SafePyObject(nullptr, nullptr), author(author) {}

  vulkan::Author author;
};

vulkan::Author enrol_this_thread() {
  static std::atomic<vulkan::Author> last = vulkan::kNoAuthor;
  const vulkan::Author author = ++last;
  Inherited::set(kAuthorKey, std::make_shared<InheritedAuthor>(author));
  return author;
}

// Unknown if the caller had never used the device.
vulkan::Author caller_of_backward() {
  if (!Inherited::contains(kAuthorKey)) return vulkan::kNoAuthor;
  return static_cast<const InheritedAuthor&>(*Inherited::get(kAuthorKey)).author;
}

}  // namespace

vulkan::Author current_author() {
  thread_local struct {
    vulkan::Author own = vulkan::kNoAuthor;
    vulkan::Author caller = vulkan::kNoAuthor;
    int backward_pass = -1;
  } known;
  const int pass = torch::autograd::get_current_graph_task_id();
  if (pass < 0) return known.own != vulkan::kNoAuthor ? known.own : known.own = enrol_this_thread();
  if (std::exchange(known.backward_pass, pass) != pass) known.caller = caller_of_backward();
  return known.caller;
}

}  // namespace torch_vk
