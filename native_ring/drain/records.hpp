// Reads the records of shared/record.hpp, trusting none of their bytes.
#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "drain/entry.hpp"
#include "shared/record.hpp"

namespace hrrs::drain {

// Interned descriptors: a process's, from its name log, or those of its observers.
class Names {
 public:
  // Takes whole entries from `log`, and returns how many bytes they were.
  size_t add(std::string_view log);
  // Empty for an unknown site.
  std::string_view descriptor(uint32_t site) const {
    return site < descriptors_.size() ? descriptors_[site] : std::string_view();
  }

  // Gives a descriptor the site that `next_site` named.
  void append(std::string_view descriptor);
  uint32_t next_site() const { return std::max<size_t>(descriptors_.size(), 1); }
  // 0 if it has none. This compares them all, so it is for the observers' few names.
  uint32_t site_of(std::string_view descriptor) const;

  void each(auto& visit) { visit(descriptors_); }

 private:
  std::vector<std::string> descriptors_;
};

// One record, taken apart. Texts that are absent have null data.
struct Record {
  shared::Header header;
  uint64_t time, first, second, parent, parent_process;
  std::string_view track, external, descriptor, thread_name;
  Words values;  // well-formed, and no more than the descriptor has keys
};

inline bool is_id(uint64_t word) { return word - 1 < shared::kMaxId; }

// The header of an end that adds no fields.
inline constexpr auto kBareEnd = shared::Header::of(shared::Type::end, 0, 0, 0, 3);

inline bool is_bare_end(const uint64_t* record, uint64_t id) {
  return record[0] == kBareEnd.bits && record[2] == id;
}

// False unless `words` is exactly one sound record.
bool parse(Words words, const Names& names, Record& record);

// Takes a text from the front of `words`; false if it overruns them.
bool take_text(Words& words, std::string_view& text);

}  // namespace hrrs::drain
