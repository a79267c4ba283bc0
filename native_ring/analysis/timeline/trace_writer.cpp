#include "analysis/timeline/trace_writer.hpp"

#include <algorithm>
#include <cstring>

#include "analysis/rows.hpp"

namespace hrrs {
namespace {

constexpr int32_t kLargestPid = 1 << 22;
constexpr size_t kDrainEvents = 1 << 15;

}  // namespace

int32_t TraceWriter::unique_number(int64_t wanted) {
  const auto number = static_cast<int32_t>(wanted);
  const bool free = wanted > 0 && wanted <= kLargestPid && numbers_.insert(number).second;
  return free ? number : spare_number_++;
}

int32_t TraceWriter::thread_number(int64_t tid) {
  return tid == process_.pid ? pid_ : unique_number(tid);
}

std::map<std::string_view, uint64_t> TraceWriter::left_out() const {
  auto counts = left_out_;
  counts[kCrowdedArrows] += flows_.left_out();
  counts["links to or from something that is not one of its spans"] = flows_.loose_links();
  std::erase_if(counts, [](const auto& entry) { return !entry.second; });
  return counts;
}

void TraceWriter::begin_process(Process process) {
  process_ = std::move(process);
  pid_ = unique_number(process_.pid);
  ++processes_;
  lanes_ = {};
  lanes_written_ = 0;
  timelines_ = {most_timelines_, process_.threads};
  write_process();
}

void TraceWriter::add(const Table& table) {
  TraceRows rows(table);
  Timelines::Finder timeline(timelines_, table);
  for (size_t index = 0; index < table.rows(); ++index) {
    const Shape& shape = table.shape_of(index);
    if (shape.kind == Kind::retire) {
      ++left_out_["retirements"];
    } else if (!is_drawn(shape.kind) && !shape.fields.empty()) {
      ++left_out_["the fields of counter readings and links"];
    }
    if (shape.kind == Kind::counter) write_counter(rows.at(index));
    if (is_drawn(shape.kind)) queue(table, index, rows.at(index), timeline.of(index));
  }
}

void TraceWriter::queue(const Table& table, size_t index, const Row& row, uint32_t timeline) {
  Header header{table.id.at(index), row.parent, timeline, 0, 0, row.kind != Kind::span};
  arrows_.clear();
  if (!header.instant) {
    if (header.id) flows_.leaving(process_.process, header.id, arrows_);
    header.leaving = static_cast<uint32_t>(arrows_.size());
    if (const int64_t source =
            Flows::source_process(table, index, process_.process, is_gpu_work(row.category))) {
      flows_.from_parent(source, header.parent, arrows_);
    }
    if (header.id) flows_.from_links(process_.process, header.id, arrows_);
    header.arriving = static_cast<uint32_t>(arrows_.size()) - header.leaving;
  }
  if (row.parent_process) header.parent = 0;

  payload_.assign(reinterpret_cast<const char*>(&header), sizeof header);
  payload_.append(reinterpret_cast<const char*>(arrows_.data()), arrows_.size() * sizeof(uint64_t));
  encode(row, payload_);
  sorter_.add({row.ts, row.end, payload_});
}

void TraceWriter::end_spans(int64_t now) {
  while (const auto ended = lanes_.take_ended(std::min(now, kForever - 1))) write_end(*ended);
}

bool TraceWriter::drain() {
  Sorter::Event sorted;
  for (size_t count = 0; count < kDrainEvents; ++count, ++drained_) {
    if (!sorter_.next(sorted)) {
      end_spans(kForever);
      return false;
    }
    Header header;
    std::memcpy(&header, sorted.payload.data(), sizeof header);
    arrows_.resize(header.leaving + header.arriving);
    const size_t arrow_bytes = arrows_.size() * sizeof(uint64_t);
    if (arrow_bytes) std::memcpy(arrows_.data(), &sorted.payload[sizeof header], arrow_bytes);

    end_spans(sorted.start);
    const Lanes::Place place =
        header.instant ? Lanes::Place{lanes_.first_lane(header.timeline), 0, 0}
                       : lanes_.place(header.timeline, sorted.end, header.id, header.parent);
    if (place.lane == lanes_written_) {
      ++lanes_written_;
      write_lane(place, timelines_[header.timeline]);
    }
    const std::span<const uint64_t> arrows = arrows_;
    write_event({sorted.start, sorted.end, header.id, header.parent, header.instant != 0, place,
                 sorted.payload.substr(sizeof header + arrow_bytes), arrows.first(header.leaving),
                 arrows.last(header.arriving)});
  }
  return true;
}

}  // namespace hrrs
