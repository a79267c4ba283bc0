#include "drain/records.hpp"

#include "shared/layout.hpp"

namespace hrrs::drain {

using namespace shared;

namespace {

bool take_word(Words& words, uint64_t& word) {
  if (words.empty()) return false;
  word = words.front();
  words = words.subspan(1);
  return true;
}

bool values_are_sound(const Record& record) {
  std::string_view keys = record.descriptor, item;
  if (keys.empty()) return record.values.empty();
  if (!next_item(keys, item) || !next_item(keys, item)) return false;
  uint64_t number;
  size_t field = 0;
  for (Words rest = record.values; !rest.empty(); ++field) {
    if (field == kMaxFields || !next_item(keys, item)) return false;
    const Value value = record.header.value(field);
    if (value > kPacked || !(value == kPacked ? take_text(rest, item) : take_word(rest, number))) {
      return false;
    }
  }
  return true;
}

}  // namespace

size_t Names::add(std::string_view log) {
  size_t at = 0;
  for (NameEntry entry; log.size() - at >= sizeof entry; at += sizeof entry + entry.bytes) {
    std::memcpy(&entry, log.data() + at, sizeof entry);
    if (entry.bytes > log.size() - at - sizeof entry) break;
    // A name never changes, since open spans were checked against it.
    if (!entry.site || entry.site > kMaxSites || !descriptor(entry.site).empty()) continue;
    if (entry.site >= descriptors_.size()) descriptors_.resize(entry.site + 1);
    descriptors_[entry.site] = log.substr(at + sizeof entry, entry.bytes);
  }
  return at;
}

void Names::append(std::string_view descriptor) {
  descriptors_.resize(next_site());
  descriptors_.emplace_back(descriptor);
}

uint32_t Names::site_of(std::string_view descriptor) const {
  const auto found = std::ranges::find(descriptors_, descriptor);
  return found == descriptors_.end() ? 0 : found - descriptors_.begin();
}

bool take_text(Words& words, std::string_view& text) {
  if (words.empty()) return false;
  uint32_t bytes;
  std::memcpy(&bytes, words.data(), sizeof bytes);
  if (text_words(bytes) > words.size()) return false;
  text = {reinterpret_cast<const char*>(words.data()) + sizeof bytes, bytes};
  words = words.subspan(text_words(bytes));
  return true;
}

bool parse(Words words, const Names& names, Record& record) {
  record = {};
  if (words.empty() || Header{words[0]}.words() != words.size()) return false;
  if (!take_word(words, record.header.bits) || !take_word(words, record.time)) return false;
  const Type type = record.header.type();
  const uint32_t flags = record.header.flags();
  if (type != Type::mark && !take_word(words, record.first)) return false;
  if (type == Type::thread) return take_text(words, record.thread_name);
  if ((type == Type::span || type == Type::retire) && !take_word(words, record.second))
    return false;
  if (type != Type::mark && type != Type::counter &&
      !is_id(type == Type::link ? record.first & ~kRetired : record.first)) {
    return false;
  }
  if (flags & kParent && !(take_word(words, record.parent) && is_id(record.parent & ~kRetired))) {
    return false;
  }
  if (flags & kRemote &&
      !(take_word(words, record.parent_process) && is_id(record.parent_process))) {
    return false;
  }
  if (flags & kTrack && !take_text(words, record.track)) return false;
  if (flags & kExternal && !take_text(words, record.external)) return false;
  record.descriptor = names.descriptor(record.header.site());
  if (flags & kInline && (record.header.site() || !take_text(words, record.descriptor)))
    return false;
  if (record.descriptor.empty() && type != Type::end && type != Type::retire) return false;
  record.values = words;
  return values_are_sound(record);
}

}  // namespace hrrs::drain
