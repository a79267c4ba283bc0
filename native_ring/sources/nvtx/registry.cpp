#include "sources/nvtx/registry.hpp"

#include <pthread.h>

#include <map>
#include <mutex>
#include <set>

namespace hrrs::nvtx {
namespace {

struct Registry {
  std::set<std::string, std::less<>> strings;
  std::map<std::pair<Domain, uint32_t>, const std::string*> categories;
  std::map<std::pair<Domain, uint64_t>, const Schema> schemas;
  uint64_t next_schema_id = kFirstToolSchemaId;
};

constinit std::mutex mutex;

// Made at load, so that no thread can be half-way through making it at a fork.
Registry& registry = *[] {
  pthread_atfork([] { mutex.lock(); }, [] { mutex.unlock(); }, [] { mutex.unlock(); });
  return new Registry;
}();

// The program may choose the id, or leave that to us with 0.
uint64_t keep(Domain domain, uint64_t id, Schema schema) {
  std::lock_guard lock(mutex);
  if (!id) id = registry.next_schema_id++;
  registry.schemas.emplace(std::pair(domain, id), std::move(schema));
  return id;
}

}  // namespace

const std::string* intern(std::string_view string) {
  std::lock_guard lock(mutex);
  return &*registry.strings.emplace(string).first;
}

void name_category(Domain domain, uint32_t category, std::string_view name) {
  const std::string* interned = intern(name);
  std::lock_guard lock(mutex);
  registry.categories[{domain, category}] = interned;
}

const std::string* category_name(Domain domain, uint32_t category) {
  std::lock_guard lock(mutex);
  auto found = registry.categories.find({domain, category});
  return found == registry.categories.end() ? nullptr : found->second;
}

uint64_t register_schema(Domain domain, const SchemaAttributes* attributes) {
  if (!attributes) return 0;
  Schema schema{{},
                attributes->present & kHasSize ? attributes->size : 0,
                attributes->present & kHasAlignment ? attributes->alignment : 0,
                {}};
  if (attributes->entries &&
      (attributes->type == kStaticSchema || attributes->type == kDynamicSchema)) {
    for (size_t index = 0; index < attributes->entry_count; ++index) {
      const SchemaEntry& entry = attributes->entries[index];
      schema.entries.push_back(
          {entry.flags, entry.type, entry.detail, entry.offset, entry.name ? entry.name : ""});
    }
  }
  return keep(domain, attributes->present & kHasId ? attributes->id : 0, std::move(schema));
}

uint64_t register_enum(Domain domain, const EnumAttributes* attributes) {
  if (!attributes) return 0;
  size_t size = attributes->size;
  uint64_t type = size == 1   ? kEntryUint8
                  : size == 2 ? kEntryUint16
                  : size == 4 ? kEntryUint32
                              : kEntryUint64;
  Schema schema{{{0, type, 0, 0, ""}}, size, 0, {}};
  for (size_t index = 0; attributes->entries && index < attributes->entry_count; ++index) {
    const EnumEntry& entry = attributes->entries[index];
    if (entry.name) schema.labels.emplace(entry.value, entry.name);
  }
  return keep(domain, attributes->present & kEnumHasId ? attributes->id : 0, std::move(schema));
}

const Schema* find_schema(Domain domain, uint64_t id) {
  std::lock_guard lock(mutex);
  auto found = registry.schemas.find({domain, id});
  return found == registry.schemas.end() ? nullptr : &found->second;
}

std::string to_utf8(std::wstring_view wide) {
  std::string utf8;
  for (uint32_t point : wide) {
    if (point > 0x10FFFF || (point >= 0xD800 && point < 0xE000)) point = 0xFFFD;
    int continuations = (point >= 0x80) + (point >= 0x800) + (point >= 0x10000);
    constexpr uint32_t kLeads[] = {0, 0xC0, 0xE0, 0xF0};
    utf8 += static_cast<char>(kLeads[continuations] | point >> (6 * continuations));
    while (continuations--) utf8 += static_cast<char>(0x80 | (point >> (6 * continuations) & 0x3F));
  }
  return utf8;
}

}  // namespace hrrs::nvtx
