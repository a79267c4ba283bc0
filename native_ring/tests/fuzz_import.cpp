// Feeds arbitrary text to the parser of Trace Events, and takes what it stages through placement
// to tables. The caches are of one page, so that larger inputs reach the scratch files.
#include <cstdlib>
#include <filesystem>
#include <string>

#include "columns/msgpack.hpp"
#include "importing/repeats.hpp"
#include "importing/tables.hpp"

namespace {

using namespace hrrs;
using namespace hrrs::importing;

constexpr std::string_view kSample =
    R"({"ph": "X", "name": "k", "ts": 1.0005, "dur": 9, "id": 4, "tts": 2,)"
    R"( "args": {"correlation": 3, "stream": 7, "a": [1.5e3, {"b": "\ud83d\ude00\n"}, null]}},)";
const VariableNames kNames{{"tts"}, {"stream"}};

void check(bool condition) {
  if (!condition) std::abort();
}

std::string_view body_of(const EventText& text, bool is_span, Buffer& out) {
  out.truncate(0);
  for (const char* member : {is_span ? "span" : "mark", "category", "name"}) {
    msgpack::put_text(out, member);
  }
  for (int member = 0; member < 4; ++member) msgpack::put_nil(out);
  const size_t fields = out.size();
  size_t count = 0;
  for (const char* key : {"a", "tts", "correlation"}) {
    if (const auto variable = text.variable_named(key)) {
      msgpack::put_text(out, key);
      out.put(text.packed_variable(*variable));
      ++count;
    }
  }
  msgpack::close_map(out, fields, count);
  msgpack::close_array(out, 0, 8);
  return out.view();
}

// Stands in for the Python reader. Its rules are arbitrary, and depend on the pattern alone.
void stage(const EventText& text, EventLog& log, LaunchFlows& flows) {
  const size_t bits = std::hash<std::string_view>()(text.pattern());
  const Key id = Key::of(text.id.value_or(0));
  if (bits % 7 == 0)
    return flows.add({id, *text.ts, flows.details().add(text.pattern()), bits % 2 == 0});
  StagedEvent event{.ts = *text.ts, .slot = uint32_t(bits >> 8 & 1), .role = Role(bits % 5)};
  if (event.is_point()) {
    event.flow_id = text.id.value_or(0);
    event.starts_flow = bits >> 9 & 1;
    event.ends_flow = bits >> 10 & 1;
  } else {
    event.dur = text.dur.value_or(bits >> 9 & 1 ? kLatest : kNoSpan);
    event.timed = bits >> 10 & 7;
    if (text.correlation) (bits >> 13 & 1 ? event.key : event.cause) = Key::of(*text.correlation);
    if (bits >> 14 & 1) event.fallback = id;
  }
  Buffer buffer;
  const std::string_view body = body_of(text, event.is_span(), buffer);
  event.digest = digest_of(event.ts, std::max<int64_t>(event.dur, 0), body);
  log.add(event, body);
}

void check_placement(EventLog& log) {
  const Placement placement(log, {{0, 0}, {1, kLatest - 1}});
  TableMaker maker(placement, {10, 11});
  uint64_t place = 1;
  for (const PlacedProcess& process : placement.processes()) {
    check(process.first == place);
    for (int64_t latest = INT64_MIN; place <= process.last;) {
      const TableMaker::Chunk made = maker.make(place, 16, SIZE_MAX);
      for (const int64_t ts : made.table.ts) check(std::exchange(latest, ts) <= ts);
      place = made.next_place;
    }
  }
  check(place == log.size() + 1);
}

void check_import(std::string_view rest) {
  ScratchSpace space(std::filesystem::temp_directory_path(), 256, [] {});
  EventLog log(space);
  LaunchFlows flows(log);
  RepeatStager stager(log, flows, kNames);
  EventText text(kNames);
  uint64_t events = 0;
  while (!rest.empty()) {
    const RepeatStager::Progress taken = stager.take(rest, events, rest.size() % 2);
    events += taken.events;
    rest.remove_prefix(taken.bytes);
    if (text.read_with_names(rest)) {
      stage(text, log, flows);
      stager.learn();
      ++events;
    }
    rest.remove_prefix(std::min(rest.find('{', 1), rest.size()));
  }
  check(log.size() + flows.size() == events);
  flows.drop_correlated(0);
  check_placement(log);
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  check_import({reinterpret_cast<const char*>(data), size});

  if (size < 3) return 0;
  std::string damaged;
  for (int copies = data[0] < 8 ? 100 : 4; copies--;) damaged += kSample;
  for (size_t at = 0; at + 3 <= size; at += 3) {
    damaged[(data[at] << 8 | data[at + 1]) % damaged.size()] = char(data[at + 2]);
  }
  check_import(damaged);
  return 0;
}
