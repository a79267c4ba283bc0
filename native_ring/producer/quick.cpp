// The quick way of emitting: one collector, a known name, numbers only, and room in the lane.
// It is a clock read, plain stores and one release store. All else goes to events.cpp.
#include "producer/encoding.hpp"
#include "producer/spans.hpp"

using namespace hrrs::producer;

namespace {

constexpr uint32_t kRealBits = 0x555555;
constexpr uint32_t kLargestRecord = 8 * 4 + sizeof hrrs_private_prepared::words;
static_assert(HRRS_MAX_NUMBERS == kTypedFields);

[[gnu::always_inline]] inline bool has_room(const Writer& writer) {
  return writer.used() + kLargestRecord <= writer.limit &&
         writer.control->mode.load(relaxed) == kRunning;
}

// Marks the thread busy and returns its one writer, if `is_plain` and the rest allow the quick way.
template <typename Condition>
[[gnu::always_inline]] inline Writer* claim_if(Thread* thread, Condition is_plain) {
  if (!thread || thread->busy.load(relaxed)) [[unlikely]]
    return nullptr;
  set_busy(*thread, true);
  if (__builtin_expect(is_current(*thread) && is_plain() && has_room(*thread->only), 1)) {
    if (!thread->only) __builtin_unreachable();
    return thread->only;
  }
  set_busy(*thread, false);
  return nullptr;
}

[[gnu::always_inline]] inline Writer* claim(Thread* thread) {
  return claim_if(thread, [&] { return thread->only; });
}

[[gnu::always_inline]] inline bool is_plain(const Thread& thread, const hrrs_site* site) {
  // Pairs with the release in renew_route, so a record never gets ahead of its name.
  return __builtin_expect(site && site->route.load(acquire) == thread.plain_route, 1);
}

[[gnu::always_inline]] inline Writer* claim(Thread* thread, const hrrs_site* site) {
  return claim_if(thread, [&] {
    return is_plain(*thread, site) &&
           __builtin_expect(!(thread->externals | thread->visible.runs_tasks), 1);
  });
}

// `header` is that of a mark with these words and no parent.
template <Type type>
[[gnu::always_inline]] inline void write(Writer& writer, uint64_t header, hrrs_id id,
                                         hrrs_id parent, const uint64_t* words, uint32_t size) {
  uint64_t* const record = writer.cursor();
  record[1] = read_cpu_counter();
  uint64_t* at = record + 2;
  if (type == Type::begin) {
    *at++ = id;
    header += Header::of(Type::begin, 0, 0, 0, 1).bits;
  }
  if (parent) {
    *at++ = parent;
    header += Header::of(Type::mark, kParent, 0, 0, 1).bits;
  }
  record[0] = header;
  for (uint32_t index = 0; index < size; ++index) {
    uint64_t word = words[index];
    asm("" : "+r"(word));  // A wider load would stall on the caller's narrow stores.
    at[index] = word;
  }
  writer.advance(Header{header}.words() * 8, true);
}

[[gnu::always_inline]] inline uint64_t header_of(const hrrs_site& site, uint32_t types) {
  return site.header | Header::of(Type::mark, 0, 0, types & kRealBits, 0).bits;
}

[[gnu::always_inline]] inline hrrs_id enter(Thread& thread, Writer& writer, hrrs_span& span,
                                            uint64_t header, const uint64_t* words, uint32_t size) {
  const hrrs_id id = next_id(thread);
  write<Type::begin>(writer, header, id, thread.innermost, words, size);
  const uint32_t on_stack = push_span(thread, id) ? uint32_t(kOnStack) : 0;
  span = {id, {make_ticket(thread, thread.slots | on_stack), 0, 0}};
  set_busy(thread, false);
  return id;
}

[[gnu::noinline]] hrrs_id emit_generally(hrrs_span* span, const hrrs_site* site, uint32_t types,
                                         const uint64_t* numbers) {
  hrrs_field fields[HRRS_MAX_NUMBERS];
  hrrs_event event{};
  event.site = site;
  event.fields = fields;
  event.field_count = site ? std::min(site->keys, kTypedFields) : 0;
  for (size_t index = 0; index < event.field_count; ++index) {
    fields[index].key = {};
    fields[index].type = types >> 2 * index & 1 ? HRRS_DOUBLE : HRRS_INT;
    fields[index].value.u = numbers[index];
  }
  if (span) return hrrs_enter(span, &event);
  hrrs_mark(&event);
  return 0;
}

}  // namespace

void hrrs_mark_numbers(const hrrs_site* site, uint32_t types, const uint64_t* numbers) {
  Thread* thread = this_thread;
  Writer* writer = claim(thread, site);
  if (!writer) [[unlikely]]
    return void(emit_generally(nullptr, site, types, numbers));
  write<Type::mark>(*writer, header_of(*site, types), 0, thread->innermost, numbers, site->keys);
  set_busy(*thread, false);
}

hrrs_id hrrs_enter_numbers(hrrs_span* span, const hrrs_site* site, uint32_t types,
                           const uint64_t* numbers) {
  if (!span) [[unlikely]]
    return 0;
  Thread* thread = this_thread;
  Writer* writer = claim(thread, site);
  if (!writer) [[unlikely]]
    return emit_generally(span, site, types, numbers);
  return enter(*thread, *writer, *span, header_of(*site, types), numbers, site->keys);
}

hrrs_id hrrs_private_begin_numbers(hrrs_span* span, const hrrs_site* site, uint32_t types,
                                   const uint64_t* numbers, hrrs_id parent) {
  Thread* thread = this_thread;
  Writer* writer = claim_if(thread, [&] { return is_plain(*thread, site) && !thread->externals; });
  if (!writer) [[unlikely]]
    return 0;
  const hrrs_id id = next_id(*thread);
  write<Type::begin>(*writer, header_of(*site, types), id, parent ? parent : thread->innermost,
                     numbers, site->keys);
  *span = {id, {make_ticket(*thread, thread->slots), 0, 0}};
  set_busy(*thread, false);
  return id;
}

void hrrs_private_prepare(const hrrs_event* event, hrrs_private_prepared* prepared) {
  // Room to spare, so that a value that had to be cut still shows as too large.
  uint64_t record[2 * std::size(hrrs_private_prepared{}.words)];
  const Draft draft{
      .type = Type::mark, .fields = event->fields, .field_count = uint32_t(event->field_count)};
  const uint32_t size = encode(draft, record, sizeof record) / 8 - 2;
  *prepared = {};
  if (size > std::size(prepared->words) || Header{record[0]}.flags()) return;
  *prepared = {event->site, uint32_t(record[0] >> 40), size, {}};
  std::copy_n(record + 2, size, prepared->words);
}

hrrs_id hrrs_private_enter_prepared(hrrs_span* span, const hrrs_private_prepared* prepared) {
  Thread* thread = this_thread;
  Writer* writer = claim(thread, prepared->site);
  if (!writer) [[unlikely]]
    return 0;
  const auto header =
      Header::of(Type::mark, 0, prepared->site->id, prepared->values, 2 + prepared->size);
  return enter(*thread, *writer, *span, header.bits, prepared->words, prepared->size);
}

void hrrs_end(hrrs_span* span, const hrrs_field* fields, size_t field_count) {
  if (!span || !span->id) return;
  Thread* thread = this_thread;
  Writer* writer = field_count ? nullptr : claim(thread);
  if (writer) [[likely]] {
    const hrrs_id id = span->id;
    const uint64_t ticket = span->opaque[kTicket];
    const bool plain = (ticket & ~uint64_t(kOnStack)) == make_ticket(*thread, thread->slots) &&
                       !(span->opaque[kHeldParent] | span->opaque[kCall] | id % 2) &&
                       (!(ticket & kOnStack) || thread->innermost == id);
    if (plain) [[likely]] {
      uint64_t* const record = writer->cursor();
      record[0] = Header::of(Type::end, 0, 0, 0, 3).bits;
      record[1] = read_cpu_counter();
      record[2] = id;
      writer->advance(24, false);
      if (ticket & kOnStack) pop_span(*thread, id);
      span->id = 0;
    }
    set_busy(*thread, false);
    if (plain) [[likely]]
      return;
  }
  end_span(*span, nullptr, fields, field_count);
}
