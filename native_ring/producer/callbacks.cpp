#include "producer/callbacks.hpp"

#include <cstdlib>

namespace hrrs::producer {
namespace {

// Never changed or freed, since another thread may be about to call it.
struct Registration {
  hrrs_callback on_enter, on_exit;
  void* user;
  bool any_category;
  Thread::Label category;

  bool wants(std::string_view other) const { return any_category || category.view() == other; }
};

std::atomic<const Registration*> registrations[HRRS_MAX_CALLBACKS];

const Registration* registration_at(size_t index) {
  return registrations[index].load(acquire);  // pairs with the release in hrrs_add_callback
}

}  // namespace

struct Call {
  hrrs_call told;
  const Registration* audience[HRRS_MAX_CALLBACKS];
  // The texts follow.
};

namespace {

void run(const Call& call, hrrs_callback Registration::* which) {
  Thread* thread = calling_thread();
  if (!thread) return;
  const int error = errno;
  const bool nested = thread->in_callback, held_gil = thread->visible.holds_gil;
  thread->in_callback = true;  // A callback's own spans would otherwise call it without end.
  thread->visible.holds_gil = false;
  for (size_t index = 0; index < HRRS_MAX_CALLBACKS; ++index) {
    const Registration* registration = call.audience[index];
    if (registration && registration == registration_at(index) && registration->*which) {
      (registration->*which)(&call.told, registration->user);
    }
  }
  thread->in_callback = nested;
  thread->visible.holds_gil = held_gil;
  errno = error;
}

}  // namespace

bool any_callbacks() {
  for (size_t index = 0; index < HRRS_MAX_CALLBACKS; ++index) {
    if (registration_at(index)) return true;
  }
  return false;
}

bool has_callbacks(std::string_view category) {
  for (size_t index = 0; index < HRRS_MAX_CALLBACKS; ++index) {
    const Registration* registration = registration_at(index);
    if (registration && registration->wants(category)) return true;
  }
  return false;
}

Call* prepare_call(const Draft& begin, std::string_view descriptor) {
  std::string_view category, name;
  next_item(descriptor, category);
  next_item(descriptor, name);
  auto* call =
      static_cast<Call*>(std::calloc(1, sizeof(Call) + category.size() + name.size() + kMaxLabel));
  if (!call) return nullptr;
  char* at = reinterpret_cast<char*>(call + 1);
  const auto keep = [&](std::string_view text, size_t limit) {
    const hrrs_text kept{at, copy_cut(at, text, limit)};
    at += kept.size;
    return kept;
  };
  call->told.category = keep(category, category.size());
  call->told.name = keep(name, name.size());
  if (begin.external.data) call->told.external = keep(view(begin.external), kMaxLabel);
  call->told.id = begin.first;
  call->told.parent = begin.parent & kMaxId;
  for (size_t index = 0; index < HRRS_MAX_CALLBACKS; ++index) {
    const Registration* registration = registration_at(index);
    if (registration && registration->wants(category)) call->audience[index] = registration;
  }
  return call;
}

void run_enter_callbacks(Call* call) { run(*call, &Registration::on_enter); }

void run_exit_callbacks(Call* call) {
  run(*call, &Registration::on_exit);
  std::free(call);
}

}  // namespace hrrs::producer

using namespace hrrs::producer;

uint64_t hrrs_add_callback(hrrs_text category, hrrs_callback on_enter, hrrs_callback on_exit,
                           void* user) {
  auto* registration = static_cast<Registration*>(std::malloc(sizeof(Registration)));
  if (!registration) return 0;
  *registration = {on_enter, on_exit, user, !category.data, {}};
  registration->category.size = copy_cut(registration->category.bytes, view(category), kMaxLabel);
  {
    const Lock lock;
    for (auto& place : registrations) {
      if (place.load(relaxed)) continue;
      place.store(registration, release);  // pairs with the acquire in registration_at
      publish_epoch();
      return reinterpret_cast<uintptr_t>(registration);
    }
  }
  std::free(registration);
  return 0;
}

void hrrs_remove_callback(uint64_t handle) {
  const Lock lock;
  for (auto& place : registrations) {
    if (reinterpret_cast<uintptr_t>(place.load(relaxed)) == handle) place.store(nullptr, relaxed);
  }
  publish_epoch();
}
