// What a program registers with NVTX once and then refers to. Nothing here is ever freed: handles
// are used by other threads, and during exit.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "sources/nvtx/abi.hpp"

namespace hrrs::nvtx {

// A domain's handle, like a registered string's, is the address of its interned name. The default
// domain's is null.
using Domain = const std::string*;

struct Schema {
  struct Entry {
    uint64_t flags, type, detail, offset;
    std::string name;
  };
  std::vector<Entry> entries;              // none if we cannot read this kind of schema
  size_t size;                             // 0 if not given
  size_t alignment;                        // 0 for each type's own
  std::map<uint64_t, std::string> labels;  // of an enum, whose one entry is its number
};

const std::string* intern(std::string_view string);

void name_category(Domain domain, uint32_t category, std::string_view name);
const std::string* category_name(Domain domain, uint32_t category);

uint64_t register_schema(Domain domain, const SchemaAttributes* attributes);
uint64_t register_enum(Domain domain, const EnumAttributes* attributes);
const Schema* find_schema(Domain domain, uint64_t id);

std::string to_utf8(std::wstring_view wide);

}  // namespace hrrs::nvtx
