#include "producer/encoding.hpp"

namespace hrrs::producer {
namespace {

constexpr size_t kMaxName = 16 << 10;  // demangled kernel names run to several KiB
constexpr size_t kLeastShare = 48;     // holds any cut note

// "...[cut from 1234 bytes]"
size_t write_cut_note(char* out, size_t size) {
  char digits[20];
  char* first = std::end(digits);
  do *--first = char('0' + size % 10);
  while (size /= 10);
  char* at = std::copy_n("...[cut from ", 13, out);
  at = std::copy(first, std::end(digits), at);
  return std::copy_n(" bytes]", 7, at) - out;
}

char* put_item(char* at, std::string_view text, size_t limit) {
  const uint16_t bytes = copy_cut(at + 2, text, limit);
  std::memcpy(at, &bytes, 2);
  return at + 2 + bytes;
}

bool has_bytes(const hrrs_field& field) {
  return field.type == HRRS_STRING || field.type == HRRS_BYTES || field.type == HRRS_MSGPACK;
}

Value value_of(const hrrs_field& field, size_t index) {
  if (index >= kTypedFields) return kPacked;
  if (field.type == HRRS_INT || (field.type == HRRS_UINT && field.value.i >= 0)) return kInteger;
  return field.type == HRRS_DOUBLE ? kReal : kPacked;
}

// At least the words that a field takes when no value keeps more than `share` bytes.
size_t words_of(const hrrs_field& field, size_t index, size_t share) {
  if (value_of(field, index) != kPacked) return 1;
  return text_words(has_bytes(field) ? 3 + std::min(view(field.value.text).size(), share) : 9);
}

size_t pack_number(char* out, uint8_t marker, uint64_t bits) {
  out[0] = char(marker);
  for (int byte = 0; byte < 8; ++byte) out[1 + byte] = char(bits >> (56 - 8 * byte));
  return 9;
}

// The 16-bit forms hold anything that fits a record.
size_t frame_bytes(char* out, uint8_t marker, size_t size) {
  out[0] = char(marker);
  out[1] = char(size >> 8);
  out[2] = char(size);
  return 3 + size;
}

size_t pack(char* out, const hrrs_field& field, size_t share) {
  constexpr uint8_t kNil = 0xc0, kFalse = 0xc2, kBin16 = 0xc5, kFloat64 = 0xcb, kUint64 = 0xcf,
                    kInt64 = 0xd3, kStr16 = 0xda;
  const std::string_view bytes = has_bytes(field) ? view(field.value.text) : "";
  switch (field.type) {
    case HRRS_INT:
      return pack_number(out, kInt64, field.value.u);
    case HRRS_UINT:
      return pack_number(out, kUint64, field.value.u);
    case HRRS_DOUBLE:
      return pack_number(out, kFloat64, field.value.u);
    case HRRS_BOOL:
      return out[0] = char(kFalse + (field.value.i != 0)), 1;
    case HRRS_STRING:
      return frame_bytes(out, kStr16, copy_cut(out + 3, bytes, share));
    case HRRS_BYTES:
    case HRRS_MSGPACK:
      // A part of either would pass for the whole.
      if (bytes.size() > share)
        return frame_bytes(out, kStr16, write_cut_note(out + 3, bytes.size()));
      if (field.type == HRRS_BYTES)
        return frame_bytes(out, kBin16, copy_cut(out + 3, bytes, share));
      if (!bytes.empty()) return copy_cut(out, bytes, share);
      [[fallthrough]];
    default:
      return out[0] = char(kNil), 1;
  }
}

// The most that one value may keep so that all fit. Small values are never cut for a large one.
size_t fair_share(const Draft& draft, size_t room_words) {
  size_t share = room_words * 8;
  for (; share > kLeastShare; share -= share / 8) {
    size_t words = 0;
    for (size_t index = 0; index < draft.field_count; ++index) {
      words += words_of(draft.fields[index], index, share);
    }
    if (words <= room_words) break;
  }
  return std::max(share, kLeastShare);
}

uint64_t* put_label(uint64_t* at, hrrs_text text) {
  return close_text(at, copy_cut(text_bytes(at), view(text), kMaxLabel));
}

}  // namespace

size_t copy_cut(char* out, std::string_view text, size_t limit) {
  if (text.size() <= limit) {
    if (!text.empty()) std::memmove(out, text.data(), text.size());
    return text.size();
  }
  char note[kLeastShare];
  const size_t note_bytes = write_cut_note(note, text.size());
  size_t kept = limit - note_bytes;
  for (int back = 0; back < 3 && (text[kept] & 0xc0) == 0x80; ++back) --kept;  // whole characters
  std::memmove(out, text.data(), kept);
  std::memcpy(out + kept, note, note_bytes);
  return kept + note_bytes;
}

std::string_view describe(const hrrs_event& event, char* out, size_t limit, uint32_t& keys) {
  char* at = put_item(out, event.category.data ? view(event.category) : "user", kMaxLabel);
  at = put_item(at, view(event.name), kMaxName);
  const size_t wanted = event.fields ? std::min<size_t>(event.field_count, kMaxFields) : 0;
  for (keys = 0; keys < wanted && size_t(at - out) + 2 + kMaxLabel <= limit; ++keys) {
    at = put_item(at, view(event.fields[keys].key), kMaxLabel);
  }
  return {out, size_t(at - out)};
}

std::string_view shorten(std::string_view descriptor, char* out, size_t limit, uint32_t& keys) {
  if (descriptor.size() <= limit) return descriptor;
  std::string_view item;
  next_item(descriptor, item);
  char* at = put_item(out, item, kMaxLabel);
  next_item(descriptor, item);
  at = put_item(at, item, limit / 2);
  for (keys = 0; next_item(descriptor, item) && size_t(at - out) + 2 + item.size() <= limit;
       ++keys) {
    at = put_item(at, item, kMaxLabel);
  }
  return {out, size_t(at - out)};
}

uint32_t encode(const Draft& draft, uint64_t* out, uint32_t limit) {
  uint32_t flags = draft.flags, values = 0;
  uint64_t* at = out + 1;
  *at++ = draft.time;
  if (draft.type != Type::mark) *at++ = draft.first;
  if (draft.type == Type::span || draft.type == Type::retire) *at++ = draft.second;
  if (draft.parent) flags |= kParent, *at++ = draft.parent;
  if (draft.parent_process) flags |= kRemote, *at++ = draft.parent_process;
  if (draft.track.data) flags |= kTrack, at = put_label(at, draft.track);
  if (draft.external.data) flags |= kExternal, at = put_label(at, draft.external);
  if (!draft.site && !draft.descriptor.empty())
    flags |= kInline, at = put_text(at, draft.descriptor);

  uint64_t* const end = out + limit / 8;
  const size_t share = draft.field_count ? fair_share(draft, end - at) : 0;
  for (size_t index = 0; index < draft.field_count; ++index) {
    const hrrs_field& field = draft.fields[index];
    if (words_of(field, index, share) > size_t(end - at)) {
      flags |= kCut;
      break;
    }
    const Value value = value_of(field, index);
    if (index < kTypedFields) values |= value << 2 * index;
    if (value == kPacked) {
      at = close_text(at, pack(text_bytes(at), field, share));
    } else {
      *at++ = field.value.u;
    }
  }
  out[0] = Header::of(draft.type, flags, draft.site, values, at - out).bits;
  return (at - out) * 8;
}

}  // namespace hrrs::producer
