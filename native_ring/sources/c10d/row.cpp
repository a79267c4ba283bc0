#include "sources/c10d/row.hpp"

#include <algorithm>

#include "sources/c10d/call_site.hpp"
#include "sources/common/fields.hpp"
#include "sources/common/ranks.hpp"

namespace hrrs::c10d {
namespace {

constexpr size_t kMaxErrorBytes = 500;

std::string as_ranges(std::vector<int> ranks) {
  std::sort(ranks.begin(), ranks.end());
  std::string text(sources::format_ranks(ranks.data(), ranks.size(), nullptr, 0), '\0');
  sources::format_ranks(ranks.data(), ranks.size(), text.data(), text.size() + 1);
  return text;
}

}  // namespace

Group::Group(std::string group_name, std::vector<int> ranks)
    : name(std::move(group_name)),
      world_ranks(std::move(ranks)),
      members(as_ranges(world_ranks)),
      sends_(world_ranks.size()),
      receives_(world_ranks.size()) {}

std::atomic<uint64_t>* Group::count_of(const Operation& operation) {
  if (!operation.is_transfer()) return &collectives_;
  if (!has(operation.peer)) return nullptr;
  return &(operation.name == "send" ? sends_ : receives_)[operation.peer];
}

Row::Row(std::shared_ptr<Group> group, const Operation& operation)
    : group_(std::move(group)),
      count_(group_->count_of(operation)),
      awaits_peer_(operation.name == "recv" && operation.peer == kAnyPeer) {
  // Counting goes on while nothing is recorded, so that the ranks still agree afterwards.
  if (count_) number_ = ++*count_;
  if (!hrrs_enabled() || !recording) return;

  sources::Fields<9> fields;
  fields.string("group", group_->name);
  fields.string("members", group_->members);
  if (count_) fields.integer("number", number_);
  if (count_ && operation.is_transfer())
    fields.integer("peer", group_->world_ranks[operation.peer]);
  if (operation.is_transfer() && operation.device >= 0) fields.integer("gpu", operation.device);
  fields.integer("bytes", operation.bytes);
  if (!operation.dtype.empty()) fields.string("dtype", operation.dtype);
  if (operation.uneven) fields.flag("uneven");
  const CallSite site;
  if (!site.text().empty()) fields.string("site", site.text());
  const hrrs_event event = fields.event("collective", operation.name);
  hrrs_begin(&span_, &event);
}

Row::~Row() {
  sources::Fields<4> fields;
  if (late_peer_ != kAnyPeer) {
    fields.integer("number", number_);
    fields.integer("peer", group_->world_ranks[late_peer_]);
  }
  if (!error_.empty()) {
    fields.string("error", error_);
  } else if (queued_) {
    fields.flag("queued");
  }
  hrrs_end(&span_, fields.data(), fields.size());
}

void Row::received_from(int peer) {
  if (!group_->has(peer)) return;
  const std::lock_guard lock(mutex_);
  late_peer_ = peer;
  number_ = ++*group_->count_of({.name = "recv", .peer = peer});
}

void Row::set_queued() {
  const std::lock_guard lock(mutex_);
  queued_ = true;
}

void Row::set_error(std::string_view message) {
  const std::lock_guard lock(mutex_);
  if (error_.empty()) error_ = message.substr(0, std::min(message.find('\n'), kMaxErrorBytes));
  if (error_.empty()) error_ = "unknown error";
}

void Row::set_error(const std::exception_ptr& exception) {
  try {
    if (exception) std::rethrow_exception(exception);
  } catch (const std::exception& error) {
    set_error(error.what());
  } catch (...) {
    set_error("");
  }
}

void Row::return_number() {
  uint64_t latest = number_;
  if (count_) count_->compare_exchange_strong(latest, number_ - 1);
}

}  // namespace hrrs::c10d
