// Which memory holds what a faulty launch wrote, or was computed from that, and who has yet to hear of it.
// It is told of finished commands, in their order.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <ranges>
#include <set>
#include <span>
#include <vector>

#include "vulkan/base/errors.h"
#include "vulkan/base/range.h"

namespace torch_vk::vulkan {

class FaultLedger {
 public:
  // A launch may read what it writes.
  void note_launch(Author author, std::span<const Access> accesses, const Fault& report);
  void note_copy(Author author, const Access& to, const Access& from);
  // A launch that was given up before its end.
  void note_abandoned(std::span<const Access> accesses);
  // The range has a new owner, or new contents from the host.
  void clear(const Access& range);

  // Whether `reader` must raise: for a launch of its own, or for what the range holds.
  bool concerns(Author reader, const Access& range) const;
  // The same, and notes that it has.
  std::optional<Fault> tell(Author reader, const Access& range);

  // A fault that no thread has raised.
  std::optional<Fault> take_unheard();

 private:
  struct Incident {
    Fault fault;
    Author author;
    std::set<Author> told = {};

    bool is_owed_to(Author reader) const { return author == reader || author == kNoAuthor; }
  };

  // A result that would not exist on the CPU raises at every read. A tensor that was changed in place
  // raises once in each thread, so that the rest of its data can be saved.
  struct Taint {
    uint64_t end;
    std::shared_ptr<Incident> incident;
    bool lasting;

    bool concerns(Author reader) const { return lasting || !incident->told.contains(reader); }
  };
  using Taints = std::map<uint64_t, Taint>;  // by first address; they do not overlap

  std::ranges::subrange<Taints::const_iterator> taints_in(const Access& range) const;
  std::shared_ptr<Incident> open_incident(Author author, const Fault& report);
  std::shared_ptr<Incident> inherited(Author author, const Access& access) const;
  void write(Author author, const Access& range, const std::shared_ptr<Incident>& incident);

  Taints taints_;
  std::vector<std::shared_ptr<Incident>> owed_;  // to their authors
};

}  // namespace torch_vk::vulkan
