// Appends records to a Table as rows.
#pragma once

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
    uint32_t columns[shared::kTypedFields];
  };

  const Plan* plan_for(shared::Header header) const {
    const uint32_t site = header.site();
    return site < plans_.size() && plans_[site].header == header.bits ? &plans_[site] : nullptr;
  }

  [[gnu::always_inline]] void add(const Plan& plan, const uint64_t* numbers, int64_t ts,
                                  int64_t tid, uint64_t parent) {
    Table& table = builder_.table;
    table.parent.set(table.ts.size(), parent);
    for (uint32_t field = 0; field < plan.fields; ++field) {
      table.fields[plan.columns[field]].values.push_back(numbers[field]);
    }
    table.shape.push_back(plan.shape);
    table.ts.push_back(ts);
    table.tid.push_back(tid);
  }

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

  std::vector<uint32_t> inline_texts_, columns_;
  std::vector<Field> fields_;
  size_t expected_rows_ = 0;
};

}  // namespace hrrs::drain
