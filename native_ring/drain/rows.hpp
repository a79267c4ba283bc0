// Appends records to a Table as rows.
#pragma once

#include <functional>
#include <map>
#include <memory>

#include "columns/table.hpp"
#include "drain/records.hpp"

namespace hrrs::drain {

constexpr int64_t kNoDuration = -1;

class RecordRows {
 public:
  // What a record with this exact header comes to, if it is a mark or a begin that holds only a
  // parent and numbers. Most are, and skip all parsing.
  struct Plan {
    uint64_t header;
    uint32_t shape, fields;
    uint32_t layout;  // shared by plans that differ only in their name
    uint32_t columns[shared::kTypedFields];
  };

  const Plan* plan_for(shared::Header header) const {
    const uint32_t site = header.site();
    return site < plans_.size() && plans_[site].header == header.bits ? &plans_[site] : nullptr;
  }

  // Call set_thread after a run of these and of add_marks.
  [[gnu::always_inline]] void add(const Plan& plan, const uint64_t* numbers, int64_t ts,
                                  uint64_t parent) {
    Table& table = builder_.table;
    table.parent.set(table.ts.size(), parent);
    FieldColumn* const columns = table.fields.data();
    for (uint32_t field = 0, fields = plan.fields; field < fields; ++field) {
      columns[plan.columns[field]].values.push_back(numbers[field]);
    }
    table.shape.push_back(plan.shape);
    table.ts.push_back(ts);
  }

  // Adds the marks at the front of `words` that have the first one's layout, a column at a time,
  // and returns how many. A few are left to `add`, which is quicker for them.
  template <typename Stamp>
  size_t add_marks(const Plan& first, Words words, Stamp stamp) {
    constexpr size_t kFew = 8, kMost = 256;
    const shared::Header header{first.header};
    const size_t stride = header.words(), numbers_at = stride - first.fields;
    const bool has_parent = header.flags() & shared::kParent;
    uint32_t shapes[kMost];
    size_t count = 0;
    const std::span<const Plan> plans = plans_;
    const uint32_t layout = first.layout;
    const size_t most = std::min(kMost, words.size() / stride);
    for (const uint64_t* at = words.data(); count < most; at += stride) {
      const uint32_t site = shared::Header{*at}.site();
      if (site >= plans.size() || plans[site].header != *at || plans[site].layout != layout) break;
      if (has_parent && at[2] - 1 >= shared::kMaxId) break;
      shapes[count++] = plans[site].shape;
    }
    if (count < kFew) return 0;

    const auto gather = [&](std::vector<int64_t>& column, size_t word, auto convert) {
      int64_t values[kMost];
      for (size_t row = 0; row < count; ++row) values[row] = convert(words[row * stride + word]);
      column.insert(column.end(), values, values + count);
    };
    Table& table = builder_.table;
    if (has_parent) {
      table.parent.values.resize(table.rows());
      gather(table.parent.values, 2, std::identity());
    }
    for (uint32_t field = 0; field < first.fields; ++field) {
      gather(table.fields[first.columns[field]].values, numbers_at + field, std::identity());
    }
    gather(table.ts, 1, stamp);
    table.shape.insert(table.shape.end(), shapes, shapes + count);
    return count;
  }

  void set_thread(int64_t tid) { builder_.table.tid.resize(rows(), tid); }

  // Makes the row just added a span.
  void set_span(uint64_t id, int64_t duration) {
    Table& table = builder_.table;
    table.id.set(table.rows() - 1, id);
    table.dur_plus_one.set(table.rows() - 1, duration + 1);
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

  std::span<const uint32_t> texts_of(const Record& record);
  void collect_fields(const Record& record);
  void set_field(uint32_t key, FieldType type, int64_t value);
  void set_true(std::string_view key);
  int64_t unless_retired(uint64_t id, std::string_view key);
  void append(Kind kind, uint32_t category, uint32_t name, int64_t ts, int64_t tid);
  void remember_plan(const Record& record);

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
