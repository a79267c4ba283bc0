// What the quick and the general way of emitting share about spans.
#pragma once

#include "producer/state.hpp"

namespace hrrs::producer {

// hrrs_span::opaque.
enum SpanWord { kTicket, kHeldParent, kCall };

// The ticket: the latest session serial at the begin << 32, these, and the slots that took it.
// No session with a later serial gets the end, and so neither does a forked child's.
enum TicketFlag : uint32_t { kOnStack = 16, kPushedExternal = 32 };

inline uint64_t make_ticket(const Thread& thread, uint32_t bits) {
  return uint64_t(thread.last_serial) << 32 | bits;
}

// An even id from the thread's own block.
inline hrrs_id next_id(Thread& thread) {
  constexpr uint64_t kBlock = 8192;
  if (thread.next_id == thread.last_id) [[unlikely]] {
    thread.next_id = kProcessSpanId + 1 + runtime.next_id.fetch_add(kBlock, relaxed);
    thread.last_id = thread.next_id + kBlock;
  }
  return (thread.next_id += 2) - 2;
}

// Past the stack's depth, spans keep the deepest one that fitted as their parent.
inline bool push_span(Thread& thread, hrrs_id id) {
  if (thread.visible.depth == Thread::kMaxDepth) return false;
  thread.stack[thread.visible.depth++] = thread.innermost = id;
  return true;
}

// Generators end spans out of order, so the id need not be on top.
inline bool pop_span(Thread& thread, hrrs_id id) {
  uint32_t& depth = thread.visible.depth;
  uint32_t at = depth;
  while (at && thread.stack[at - 1] != id) --at;
  if (!at) return false;
  for (; at < depth; ++at) thread.stack[at - 1] = thread.stack[at];
  thread.innermost = --depth ? thread.stack[depth - 1] : 0;
  return true;
}

// The general way, in events.cpp.
void end_span(hrrs_span& span, const int64_t* end_ns, const hrrs_field* fields, size_t count);

}  // namespace hrrs::producer
