// The general way of emitting: any values, several collectors, callbacks and retirement.
#include <bit>

#include "producer/callbacks.hpp"
#include "producer/encoding.hpp"
#include "producer/retirement.hpp"
#include "producer/sites.hpp"
#include "producer/spans.hpp"

namespace hrrs::producer {
namespace {

// Returns the slots that took the record.
uint32_t deliver(Thread& thread, uint32_t slots, const Draft& draft) {
  if (!slots) return 0;
  const uint32_t bytes = encode(draft, thread.record, thread.max_record_bytes);
  uint32_t taken = 0;
  for_each_slot(slots, [&](unsigned slot) {
    Writer& writer = thread.writers[slot];
    if (writer.used() + bytes > writer.limit && !make_room(thread, slot, bytes, draft.type)) return;
    std::memcpy(writer.cursor(), thread.record, bytes);
    writer.advance(bytes, is_row(draft.type));
    taken |= 1u << slot;
  });
  return taken;
}

uint32_t listening(Thread& thread, uint32_t slots, bool even_if_paused) {
  for_each_slot(slots, [&](unsigned slot) {
    const uint32_t mode = thread.writers[slot].control->mode.load(relaxed);
    if (mode == kClosed) thread.epoch = ~0u;  // The next call closes the session.
    if (mode == kClosed || (mode == kPaused && !even_if_paused)) slots &= ~(1u << slot);
  });
  return slots;
}

void inherit(const Thread& thread, hrrs_id& parent, hrrs_text& external) {
  parent = thread.innermost;
  external = {};
  if (thread.externals) {
    const auto& label =
        thread.external_stack[std::min(thread.externals, Thread::kMaxExternals) - 1];
    if (label.size) external = {label.bytes, label.size};
  }
  if (!thread.visible.runs_tasks) return;
  const hrrs_private_hooks* hooks = runtime.hooks.load(acquire);  // pairs with set_hooks
  if (hooks && hooks->task_context) hooks->task_context(&parent, &external);
}

// Fills in the name and the fields, and returns the Route bits. `whole` is the uncut descriptor.
uint32_t name_draft(Thread& thread, const hrrs_event& event, Draft& draft,
                    std::string_view& whole) {
  const hrrs_site* site = event.site;
  uint32_t keys = site ? site->keys : 0;
  whole = site ? site->descriptor()
               : describe(event, thread.descriptor, sizeof thread.descriptor, keys);
  if (!site) site = intern(whole, keys);
  const uint32_t route = site ? route_of(thread, *site) : find_route(thread, whole);
  if (site && !(route & kUnpublished)) {
    draft.site = site->id;
  } else {
    whole = draft.descriptor = shorten(whole, thread.descriptor, thread.max_record_bytes / 2, keys);
  }
  const size_t given = event.fields ? event.field_count : 0;
  draft.fields = event.fields;
  draft.field_count = std::min<size_t>(given, keys);
  if (given > keys) draft.flags |= kCut;
  return route;
}

void let_go(Thread& thread, hrrs_id id) {
  const uint32_t slots = drop_reference(id) & thread.retiring_slots;
  for_each_slot(listening(thread, slots, true), [&](unsigned slot) {
    Ring* ring = thread.writers[slot].ring;
    // Pairs with the acquire in RingReader::retirements: a collector that has seen this number
    // finds every record that carries the id.
    const uint64_t ordinal =
        ring ? ring->retirements.fetch_add(1, std::memory_order_acq_rel) + 1 : 0;
    deliver(
        thread, 1u << slot,
        {.type = Type::retire, .time = read_clock(runtime.clock), .first = id, .second = ordinal});
  });
}

// Keeps an id from retiring while a record carries it. Returns what to let go afterwards.
hrrs_id hold(const Thread& thread, hrrs_id& id) {
  if (!thread.retiring_slots || !is_counted(id)) return 0;
  if (add_reference(id)) return id;
  id |= kRetired;
  return 0;
}

// One event on its way: named, addressed, and holding its parent until it is written.
struct Outgoing {
  Thread& thread;
  Draft draft{};
  std::string_view descriptor;
  uint32_t route, slots;
  hrrs_id held_parent = 0;

  Outgoing(Thread& state, const hrrs_event& event, Type type) : thread(state) {
    draft.type = type;
    route = name_draft(thread, event, draft, descriptor);
    const bool addressed = event.flags & HRRS_PRIVATE_AUDIENCE;
    const uint32_t audience = addressed ? event.flags >> HRRS_PRIVATE_AUDIENCE_SHIFT : ~0u;
    slots = listening(thread, route & audience & kSlotBits, addressed);

    const bool own_parent = event.parent || event.flags & HRRS_NO_PARENT;
    const bool own_external = event.external.data || event.flags & HRRS_NO_EXTERNAL;
    if (!own_parent || !own_external) inherit(thread, draft.parent, draft.external);
    if (own_parent) draft.parent = event.parent & kMaxId;
    if (own_external) draft.external = event.external.size ? event.external : hrrs_text{};
    if (event.parent && event.parent_process != runtime.process.load(relaxed)) {
      draft.parent_process = event.parent_process & kMaxId;
    }
    draft.track = event.track;
    if (!draft.parent_process) held_parent = hold(thread, draft.parent);
  }
  Outgoing(const Outgoing&) = delete;
  ~Outgoing() {
    if (held_parent) let_go(thread, held_parent);
  }

  // Takes the caller's time, or else reads the clock.
  uint32_t send(const int64_t* epoch_ns = nullptr) {
    if (epoch_ns) draft.flags |= kEpoch;
    draft.time = epoch_ns ? *epoch_ns : read_clock(runtime.clock);
    return deliver(thread, slots, draft);
  }

  hrrs_id issue_id() {
    if (runtime.finalizing.load(relaxed)) {
      for_each_slot(slots, [&](unsigned slot) { count_lost(thread.writers[slot], kFinalized); });
      return 0;
    }
    if (const uint32_t retiring = slots & thread.retiring_slots) {
      for (int tries = 0; tries < 256; ++tries) {
        if (const hrrs_id id = next_id(thread) + 1; start_counting(id, retiring)) return id;
      }
    }
    return next_id(thread);
  }
};

hrrs_id begin_span(hrrs_span* span, const hrrs_event* event, bool scoped, const int64_t* start_ns) {
  if (!span) return 0;
  *span = {};
  if (!event || !hrrs_enabled()) return 0;
  Call* call = nullptr;
  {
    const Emitter thread(1);
    if (!thread) return 0;
    Outgoing begin(*thread, *event, Type::begin);
    const bool calls = begin.route & kHasCallbacks && !thread->in_callback;
    if (!(begin.slots || calls) || !(begin.draft.first = begin.issue_id())) return 0;
    uint32_t ticket = begin.send(start_ns);
    if (scoped && push_span(*thread, begin.draft.first)) ticket |= kOnStack;
    if (scoped && event->external.data && thread->externals < Thread::kMaxExternals) {
      push_external(*thread, event->external, begin.draft.first);
      ticket |= kPushedExternal;
    }
    if (calls) call = prepare_call(begin.draft, begin.descriptor);
    *span = {begin.draft.first,
             {make_ticket(*thread, ticket), begin.held_parent, reinterpret_cast<uintptr_t>(call)}};
    begin.held_parent = 0;  // The row is made at the end, so the span holds it until then.
  }
  const hrrs_id id = span->id;
  if (call) run_enter_callbacks(call);
  return id;
}

void write_end(Thread& thread, uint32_t slots, Draft end, const hrrs_field* fields, size_t count) {
  if (fields && count) {
    Draft full = end;
    std::string_view descriptor;
    name_draft(thread, {.category = {"", 0}, .fields = fields, .field_count = count}, full,
               descriptor);
    slots &= ~deliver(thread, slots, full);
    end.flags |= kCut;  // A bare end may fit where that one did not.
  }
  for_each_slot(slots & ~deliver(thread, slots, end), [&](unsigned slot) {
    // Pairs with the acquire in RingReader::lost_ends, so the sweep after it finds the begin.
    if (Ring* ring = thread.writers[slot].ring) ring->lost_ends.fetch_add(1, release);
  });
}

void emit_instant(const hrrs_event* event, Type type, uint64_t word) {
  if (!event || !hrrs_enabled()) return;
  const Emitter thread(1);
  if (!thread) return;
  Outgoing instant(*thread, *event, type);
  const hrrs_id held = type == Type::link ? hold(*thread, word) : 0;
  instant.draft.first = word;
  instant.send();
  if (held) let_go(*thread, held);
}

}  // namespace

void end_span(hrrs_span& span, const int64_t* end_ns, const hrrs_field* fields, size_t count) {
  const hrrs_span ended = span;
  span = {};
  const uint64_t time = end_ns ? *end_ns : read_clock(runtime.clock);
  const uint64_t ticket = ended.opaque[kTicket];
  if (ended.opaque[kCall]) run_exit_callbacks(reinterpret_cast<Call*>(ended.opaque[kCall]));

  const Emitter thread(0, true);
  if (!thread) return;
  if (ticket & kOnStack && !pop_span(*thread, ended.id)) {
    pop_elsewhere(ended.id);
  } else if (ticket & kPushedExternal) {
    drop_external_of(*thread, ended.id);
  }
  uint32_t slots = ticket & thread->slots & kSlotBits;
  for_each_slot(slots, [&](unsigned slot) {
    if (thread->writers[slot].serial > ticket >> 32) slots &= ~(1u << slot);
  });
  if ((slots = listening(*thread, slots, true))) {
    const uint32_t flags = end_ns ? uint32_t(kEpoch) : 0;
    write_end(*thread, slots, {.type = Type::end, .flags = flags, .time = time, .first = ended.id},
              fields, count);
  }
  let_go(*thread, ended.id);
  let_go(*thread, ended.opaque[kHeldParent]);
}

}  // namespace hrrs::producer

using namespace hrrs::producer;

void hrrs_mark(const hrrs_event* event) { emit_instant(event, Type::mark, 0); }

void hrrs_counter(const hrrs_event* event, double value) {
  emit_instant(event, Type::counter, std::bit_cast<uint64_t>(value));
}

void hrrs_link(hrrs_id id, const hrrs_event* event) {
  if (id & kMaxId) emit_instant(event, Type::link, id & kMaxId);
}

hrrs_id hrrs_enter(hrrs_span* span, const hrrs_event* event) {
  return begin_span(span, event, true, nullptr);
}

hrrs_id hrrs_begin(hrrs_span* span, const hrrs_event* event) {
  return begin_span(span, event, false, nullptr);
}

hrrs_id hrrs_begin_at(hrrs_span* span, const hrrs_event* event, int64_t start_ns) {
  return begin_span(span, event, false, &start_ns);
}

void hrrs_end_at(hrrs_span* span, int64_t end_ns, const hrrs_field* fields, size_t field_count) {
  if (span && span->id) end_span(*span, &end_ns, fields, field_count);
}

hrrs_id hrrs_record(const hrrs_event* event, int64_t start_ns, int64_t end_ns) {
  if (!event || !hrrs_enabled()) return 0;
  const Emitter thread(1);
  if (!thread) return 0;
  Outgoing span(*thread, *event, Type::span);
  if (!span.slots || !(span.draft.first = span.issue_id())) return 0;
  span.draft.second = end_ns;
  span.send(&start_ns);
  let_go(*thread, span.draft.first);
  return span.draft.first;
}

int hrrs_retain(hrrs_id id) { return add_reference(id); }

void hrrs_release(hrrs_id id) {
  if (!is_counted(id)) return;
  if (const Emitter thread(0, true); thread) let_go(*thread, id);
}

hrrs_id hrrs_current(void) {
  hrrs_id parent = 0;
  hrrs_text external;
  if (this_thread) inherit(*this_thread, parent, external);
  return parent;
}

hrrs_text hrrs_current_external(void) {
  hrrs_id parent;
  hrrs_text external{};
  if (this_thread) inherit(*this_thread, parent, external);
  return external;
}
