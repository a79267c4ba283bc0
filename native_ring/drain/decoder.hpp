// Turns one process's journal entries into rows: pairs begins with ends, puts effects after their
// causes, and counts what is lost.
//
// Lanes are read one after another, so an end can be read before its begin, and a retirement
// before a record that carries its id. Such a record is held, with what follows it in its lane.
// An end goes on once its begin is known. Retirements are numbered, and go on in that order once a
// whole sweep has passed since their number was seen, for by then all their causes have been read.
#pragma once

#include <deque>
#include <map>
#include <utility>

#include "drain/clock.hpp"
#include "drain/open_spans.hpp"
#include "drain/rows.hpp"

namespace hrrs::drain {

class Decoder {
 public:
  Names names;

  // Trusts nothing in the entry but its size.
  void apply(const Entry& entry);

  // How much of a generation of a lane has been applied, as a commit word.
  uint64_t position(uint32_t lane, uint32_t generation) const;
  bool is_holding() const { return !holding_.empty(); }
  uint64_t lost_to(shared::Cause cause) const { return ring_lost_[cause]; }
  uint64_t lost_ends() const { return lost_ends_; }
  uint64_t latest_calibration() const { return timeline_.segments.back().tick; }
  bool finished() const { return finished_; }
  const Names& observed_names() const { return observed_names_; }

  size_t rows() const { return rows_.rows(); }
  uint64_t events() const { return next_seq_ + rows() - loss_rows_; }
  uint64_t lost() const { return lost_; }
  size_t open_count() const { return open_.all().size(); }
  bool open_spans_changed() const { return open_changed_; }

  std::shared_ptr<Table> take_rows();
  std::shared_ptr<Table> list_open_spans();
  std::map<int64_t, std::string> take_thread_names() { return std::exchange(new_threads_, {}); }

  // Only while there are no rows to take.
  std::string save();
  void load(std::string_view checkpoint);

 private:
  // Records that have yet to be decoded.
  struct Records {
    Words words;
    uint64_t rows;  // as the producer counted them
    uint64_t moment;
  };
  struct HeldRecords {
    std::vector<uint64_t> words;
    uint64_t start, rows, moment;

    void each(auto& visit) { visit(words, start, rows, moment); }
  };
  struct Lane {
    uint32_t generation = 0;
    uint64_t commit = 0;
    int64_t tid = 0, last_ts = 0;
    std::string thread_name;
    std::deque<HeldRecords> held;

    void each(auto& visit) { visit(generation, commit, tid, last_ts, thread_name, held); }
  };
  // A begin of the run being decoded. Most end within it, and are never copied.
  struct FreshSpan {
    const uint64_t* record;
    int64_t ts;
  };

  void add_chunk(const Entry& entry);
  void add_observation(const Entry& entry);
  void end_sweep(uint64_t retirements, bool last);
  void finish();

  // These return false at a record that has to be held. `forced` lets the first one through.
  bool decode(Lane& lane, Records& run, bool forced);
  void decode_plain(Lane& lane, Records& run);
  bool decode_record(Lane& lane, const Record& record, Words words, uint64_t moment, bool forced);
  bool resume(Lane& lane, bool forced);

  bool close_span(const Record& end, int64_t ts);
  void keep_fresh_spans(const Lane& lane, uint64_t moment);
  void add_span(RecordRows& rows, const OpenSpan& span, int64_t duration, const Record* end,
                bool uncertain);
  void doubt_open_spans();
  bool is_uncertain(const OpenSpan& span) const;
  void add_loss(std::string_view cause, uint64_t rows, int64_t ts);
  void each(auto& visit);

  Timeline timeline_;
  std::vector<Lane> lanes_;
  std::vector<uint32_t> holding_;  // lanes with held runs
  OpenSpans open_;
  uint64_t next_seq_ = 0, loss_rows_ = 0, lost_ = 0, lost_ends_ = 0;
  uint64_t ring_lost_[shared::kCauses] = {};
  uint64_t moment_ = 1, uncertain_through_ = 0;
  bool process_span_begun_ = false, finished_ = false;
  Names observed_names_;

  RecordRows rows_, open_rows_;
  std::vector<FreshSpan> fresh_;
  std::map<int64_t, std::string> new_threads_;
  bool open_changed_ = true;
};

}  // namespace hrrs::drain
