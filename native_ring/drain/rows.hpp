// Appends records to a Table as rows.
#pragma once

#include <map>
#include <memory>

#include "columns/table.hpp"
#include "drain/records.hpp"

namespace hrrs::drain {

constexpr int64_t kNoDuration = -1;

inline int64_t duration_between(int64_t start, int64_t end) {
  return end <= start ? 0 : std::min<uint64_t>(uint64_t(end) - uint64_t(start), INT64_MAX - 1);
}

class RecordRows {
 public:
  // What a record with this exact header comes to, if it is a mark or a begin that holds only a
  // parent and numbers. Most are, and skip all parsing.
  struct Plan {
    uint64_t header;
    uint32_t shape, fields;
    uint32_t field_set;  // shared by plans with the same columns
    uint32_t layout;     // shared by plans that differ only in their name
    uint32_t columns[shared::kTypedFields];
  };

  const Plan* plan_for(shared::Header header) const {
    const size_t slot = slot_of(header);
    return slot < plans_.size() && plans_[slot].header == header.bits ? &plans_[slot] : nullptr;
  }

  // Planned rows of one thread. They are gathered here, in the L1 cache, because appending many
  // rows to each column at once takes half as long as appending row by row.
  struct Planned {
    static constexpr size_t kMost = 256;

    const Plan* plan[kMost];
    const uint64_t* numbers[kMost];
    int64_t ts[kMost], parent[kMost], id[kMost], dur_plus_one[kMost];
  };

  void add(const Planned& rows, size_t count, int64_t tid);

  // A run is a series of records with one layout at a fixed stride: marks, or begins that are each
  // followed directly by their end. Adding it a column at a time is quicker still than `Planned`,
  // unless it is short.
  bool starts_run(const Plan& first, Words words, size_t stride) const {
    constexpr size_t kFew = 8;
    if (words.size() < kFew * stride) return false;
    for (size_t row = 1; row < kFew; ++row) {
      const Plan* plan = plan_for({words[row * stride]});
      if (!plan || plan->layout != first.layout) return false;
    }
    return true;
  }

  // Adds the start of the run at the front of `words`, and returns how many rows that was.
  template <Kind kind, typename Stamp>
  size_t add_run(const Plan& first, Words words, int64_t tid, Stamp& stamp) {
    constexpr bool is_span = kind == Kind::span;
    constexpr size_t kMost = Planned::kMost, kIdAt = 2, kParentAt = 2 + is_span;
    const shared::Header header{first.header};
    const size_t size = header.words(), stride = size + is_span * kBareEnd.words();
    const bool has_parent = header.flags() & shared::kParent;
    const uint32_t layout = first.layout;
    const size_t most = std::min(kMost, words.size() / stride);
    uint32_t shapes[kMost];
    int64_t ts[kMost], dur_plus_one[kMost];
    size_t count = 0;
    const std::span<const Plan> plans = plans_;
    for (const uint64_t* at = words.data(); count < most; at += stride, ++count) {
      const size_t slot = slot_of({*at});
      if (slot >= plans.size() || plans[slot].header != *at || plans[slot].layout != layout) break;
      if (has_parent && !is_id(at[kParentAt])) break;
      if (is_span && !(is_id(at[kIdAt]) && is_bare_end(at + size, at[kIdAt]))) break;
      shapes[count] = plans[slot].shape;
    }
    Stamp next_time = stamp;  // A copy can stay in registers.
    for (size_t row = 0; row < count; ++row) {
      const uint64_t* at = &words[row * stride];
      ts[row] = next_time(at[1]);
      if (is_span) dur_plus_one[row] = duration_between(ts[row], next_time(at[size + 1])) + 1;
    }
    stamp = next_time;

    int64_t values[kMost];
    const auto gather = [&](size_t word) {
      for (size_t row = 0; row < count; ++row) values[row] = words[row * stride + word];
      return std::span<const int64_t>(values, count);
    };
    Table& table = builder_.table;
    if (has_parent) extend(table.parent, gather(kParentAt));
    if (is_span) {
      extend(table.id, gather(kIdAt));
      extend(table.dur_plus_one, {dur_plus_one, count});
    }
    for (uint32_t field = 0; field < first.fields; ++field) {
      const auto gathered = gather(size - first.fields + field);
      std::vector<int64_t>& column = table.fields[first.columns[field]].values;
      column.insert(column.end(), gathered.begin(), gathered.end());
    }
    add_rows({shapes, count}, ts, tid);
    return count;
  }

  // `end` adds its fields to a span's, replacing those with the same key.
  void add(const Record& record, int64_t ts, int64_t tid, int64_t duration = kNoDuration,
           const Record* end = nullptr, bool uncertain = false);
  void add_loss(std::string_view cause, uint64_t rows, int64_t ts);

  size_t rows() const { return builder_.table.rows(); }
  std::shared_ptr<Table> finish(int64_t first_seq);

 private:
  struct Field {
    uint32_t key;
    FieldType type;
    int64_t value;
  };

  // A site has two plans, since many are reached both within a span and outside any.
  static size_t slot_of(shared::Header header) {
    return 2 * header.site() + (header.flags() & shared::kParent);
  }

  std::span<const uint32_t> texts_of(const Record& record);
  void collect_fields(const Record& record);
  void set_field(uint32_t key, FieldType type, int64_t value);
  void set_true(std::string_view key);
  int64_t unless_retired(uint64_t id, std::string_view key);
  void append(Kind kind, uint32_t category, uint32_t name, int64_t ts, int64_t tid);
  void remember_plan(const Record& record);
  void add_fields(const Planned& rows, size_t count);
  void add_rows(std::span<const uint32_t> shapes, const int64_t* ts, int64_t tid);
  void extend(Sparse<int64_t>& column, std::span<const int64_t> values);

  TableBuilder builder_;
  // By site, for this table only.
  std::vector<Plan> plans_;
  std::vector<std::vector<uint32_t>> texts_;
  std::vector<uint32_t> sites_used_;
  std::map<std::vector<uint32_t>, uint32_t> layouts_;

  std::vector<uint32_t> inline_texts_, columns_;
  std::vector<Field> fields_;
  size_t expected_rows_ = 0;
};

}  // namespace hrrs::drain
