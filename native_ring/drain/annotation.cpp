// The records that the collector writes about a process.
#include <bit>

#include "drain/drain.hpp"

namespace hrrs::drain {

using namespace shared;

std::vector<uint64_t> make_annotation(
    Type type, std::string_view name, int64_t ts, double value,
    const std::vector<std::pair<std::string, std::string>>& fields) {
  constexpr size_t kMostText = 255, kMostFields = 8;
  constexpr size_t kMostValueBytes = 5 << 10;  // All must fit half of a journal that cannot grow.
  if (fields.size() > kMostFields) throw std::invalid_argument("too many fields for an annotation");

  std::string descriptor;
  const auto add_item = [&](std::string_view item) {
    const uint16_t bytes = std::min(item.size(), kMostText);
    descriptor.append(reinterpret_cast<const char*>(&bytes), 2).append(item.data(), bytes);
  };
  add_item("process");
  add_item(name);
  for (const auto& [key, packed] : fields) add_item(key);

  std::vector<uint64_t> record{0, uint64_t(ts)};
  const auto add_text = [&](std::string_view text) {
    record.resize(record.size() + text_words(text.size()));
    put_text(record.data() + record.size() - text_words(text.size()), text);
  };
  record.push_back(type == Type::counter ? std::bit_cast<uint64_t>(value) : kProcessSpanId);
  add_text(descriptor);
  uint32_t flags = kInline | kEpoch;
  size_t value_bytes = 0;
  for (const auto& [key, packed] : fields) {
    if ((value_bytes += packed.size()) > kMostValueBytes) {
      flags |= kCut;
      break;
    }
    add_text(packed);
  }
  constexpr uint32_t kAllPacked = 0xaaaaaa;
  record[0] = Header::of(type, flags, 0, kAllPacked, record.size()).bits;
  return record;
}

}  // namespace hrrs::drain
