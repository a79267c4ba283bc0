#include "importing/tables.hpp"

namespace hrrs::importing {

TableMaker::Chunk TableMaker::make(uint64_t place, size_t most_rows, size_t most_bytes) {
  EventLog& log = placement_.log();
  process_ = process_at(place);
  const uint64_t last = placement_.processes().at(process_).last;
  std::vector<double> losses;
  for (size_t bytes = 0; place <= last; ++place) {
    if (writer_.table().rows() >= most_rows || bytes > most_bytes) break;
    const PlacedEvent placed = placement_.at(place);
    const StagedEvent event = log.get(placed.number);
    packed_ = log.body(event);
    bytes += packed_.size();
    Body body(packed_);
    if (event.is_point()) {
      add_point(body, placed, place);
      continue;
    }
    // GPU work belongs to the thread that launched it.
    if (!body.tid && event.role == Role::detached && placed.parent)
      body.tid = tid_at(placed.parent);
    if (body.kind == Kind::loss) losses.push_back(body.value.value_or(0));
    const bool has_id = event.is_span() || event.key;
    const uint64_t own = event.role == Role::link ? placed.target : has_id ? place : 0;
    const bool has_dur = event.is_span() && event.dur < kLatest;
    add(body, placed.ts, has_dur ? std::optional(event.dur) : std::nullopt, own, placed.parent);
  }
  return {writer_.finish(), place, std::move(losses)};
}

size_t TableMaker::process_at(uint64_t place) const {
  const auto& processes = placement_.processes();
  return std::ranges::lower_bound(processes, place, {}, &PlacedProcess::last) - processes.begin();
}

std::optional<int64_t> TableMaker::tid_at(uint64_t place) {
  EventLog& log = placement_.log();
  return Body(log.body(log.get(placement_.at(place).number))).tid;
}

void TableMaker::add_point(Body& body, const PlacedEvent& point, uint64_t place) {
  // A point needs no mark of its own if it lies in a span and a link starts or ends there.
  if (!point.parent || (!point.origin && (body.field_count || !point.has_next))) {
    add(body, point.ts, std::nullopt, place, point.parent);
  }
  if (!point.origin) return;
  // A link to GPU work from its launch would only repeat the work's `parent`.
  const PlacedEvent anchor = placement_.at(point.anchor(place));
  if (anchor.role == Role::detached && anchor.parent == point.origin && !body.field_count) return;
  body.kind = Kind::link;
  add(body, point.ts, std::nullopt, point.anchor(place), point.origin);
}

void TableMaker::add(const Body& body, int64_t ts, std::optional<int64_t> dur, uint64_t own,
                     uint64_t parent) {
  const auto id_in = [this](size_t process, uint64_t place) {
    return place ? int64_t(place - placement_.processes()[process].first + 1) : 0;
  };
  const size_t parent_process = parent ? process_at(parent) : process_;
  const Row row{
      .kind = body.kind,
      .category = writer_.text(body.category),
      .name = writer_.text(body.name),
      .track = body.track ? writer_.text(*body.track) : 0,
      .external = body.external ? writer_.text(*body.external) : 0,
      .ts = ts,
      .tid = body.tid.value_or(0),
      .id = id_in(process_, own),
      .parent = id_in(parent_process, parent),
      .parent_process = parent_process == process_ ? 0 : process_ids_.at(parent_process),
      .dur = dur,
      .value = body.value,
  };
  writer_.start_row();
  body.each_field([this](std::string_view name, msgpack::Token token, std::string_view bytes) {
    const uint32_t key = writer_.key(name);
    if (const auto integer = integer_in(token)) return writer_.integer_field(key, *integer);
    if (token.type == token.text) return writer_.text_field(key, token.payload);
    if (token.type == token.real) return writer_.real_field(key, std::bit_cast<double>(token.word));
    writer_.packed_field(key, bytes);
  });
  writer_.finish_row(row);
}

}  // namespace hrrs::importing
