// Whatever bytes a frame decompresses to, reading refuses them or gives a table that renders as
// valid JSON and comes back unchanged from a frame and from Arrow.
#include <cstdlib>
#include <cstring>
#include <string>

#include "columns/arrow/arrow.hpp"
#include "columns/frame/frame.hpp"
#include "columns/ipc/body.hpp"
#include "columns/ipc/numbers_read.hpp"
#include "columns/ipc/zstd_frame.hpp"
#include "columns/json/parse.hpp"
#include "columns/json/rows.hpp"
#include "columns/msgpack.hpp"
#include "columns/pieces.hpp"
#include "columns/row_writer.hpp"
#include "columns/select.hpp"
#include "columns/stats.hpp"
#include "columns/utf8.hpp"

namespace {

using namespace hrrs;

constexpr size_t kBudget = 1 << 16, kMostText = 1 << 20;
constexpr Origin kOrigin{1, 2, 3};

void check(bool condition) {
  if (!condition) std::abort();
}

std::string encode(const Table& table) {
  ContentWriter writer;
  write_frame(writer, "", table, {});
  return std::string(writer.main.view());
}

// A valid frame that uses every section and encoding, for the fuzzer to damage.
std::string sample() {
  RowWriter writer;
  for (int64_t i = 0; i < 40; ++i) {
    const auto kind = Kind(i % kKindNames.size());
    writer.start_row();
    writer.integer_field(writer.text("size"), i * i * 4096);
    if (i % 2) writer.real_field(writer.text("ratio"), 1.0 / double(i));
    if (i % 3) writer.text_field(writer.text("path"), i % 2 ? "a" : "\xC3\xA9");
    if (i % 5) writer.packed_field(writer.text("list"), "\x93\x01\x81\xA1k\xC3\xC4\x01z");
    writer.finish_row({kind, writer.text("user"), writer.text(i % 4 ? "a" : "b"),
                       i % 7 ? 0 : writer.text("track"), i % 9 ? 0 : writer.text("request"),
                       1000 + i * 37 - i % 3 * 50, i / 20, i % 4 ? i + 100 : 0, i / 2, i == 9,
                       kind == Kind::span ? std::optional(i) : std::nullopt,
                       has_value(kind) ? std::optional(double(i)) : std::nullopt});
  }
  Table table = writer.finish();
  std::vector<int64_t> seq;
  for (size_t row = 0; row < table.rows(); ++row) seq.push_back(int64_t(2 * row));
  table.set_seq(std::move(seq));
  return encode(table);
}

std::string lines(const Table& table) {
  return std::string(JsonLines(std::make_shared<Table>(table), kOrigin).read(SIZE_MAX / 2).view());
}

Table through_arrow(const Table& table) {
  ArrowSchema schema;
  ArrowArray array;
  export_schema(schema);
  export_array(table, kOrigin, array);
  Table imported = import_array(schema, array);
  schema.release(&schema);
  array.release(&array);
  return imported;
}

void check_table(const Table& table) {
  extent(table);
  stats_by_name(table);
  latest_counters(table);
  shift_time(table, INT64_MAX / 3, -0.5, 7);
  if (piece_ends(table, kMostText).size() > 1) return;
  const std::string expected = lines(table);
  check(is_utf8(expected));
  check(lines(through_arrow(table)) == expected);
  ipc_body(table, kOrigin);
  ContentWriter writer;
  write_frame(writer, "", select(table, {}), {});
  check(lines(read_frame(writer.main.view(), writer.noise.view()).rows) == expected);
}

void check_content(std::string_view main, std::string_view noise) {
  const ArgsOfInterest few{{"a"}, {"user"}};
  for (const ArgsOfInterest* args : {&few, static_cast<const ArgsOfInterest*>(nullptr)}) {
    Frame frame;
    try {
      frame = read_frame(main, noise, kBudget, {}, args);
    } catch (const Damaged&) {
      continue;
    }
    check_table(frame.rows);
    check_table(frame.open_spans);
  }
}

void check_values(std::string_view input) {
  RowWriter writer;
  Buffer json;
  json.put(R"({"value":)");
  msgpack::to_json(json, input);
  json.put('}');
  check(is_utf8(json.view()));
  ArgsParser().parse(json.view(), writer);
  try {
    ArgsParser().parse(input, writer);
  } catch (const std::invalid_argument&) {
  }
}

// The quick reader of Arrow's number buffers gives back what was written, or declines.
void check_numbers(std::string_view input) {
  std::vector<int64_t> values(1, 1'700'000'000'000'000'000);
  for (uint8_t step : input) values.push_back(values.back() + (int64_t{step} << step % 3 * 8));
  Buffer written;
  put_numbers_frame(written, std::span<const int64_t>(values));
  std::vector<char> frame(written.view().begin(), written.view().end()), out(values.size() * 8);
  auto read = [&] { return read_numbers_frame({frame.data(), frame.size()}, out); };
  check(!read() || !std::memcmp(out.data(), values.data(), out.size()));
  for (size_t at = 0; at + 2 <= std::min<size_t>(input.size(), 8); at += 2) {
    const size_t place = uint8_t(input[at]) % frame.size();
    frame[at % 4 ? place : frame.size() - 1 - place] = input[at + 1];
    read();
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string_view input(reinterpret_cast<const char*>(data), size);
  check_values(input);
  check_numbers(input);
  check_content(input, input);

  static const std::string intact = sample();
  std::string damaged = intact;
  for (size_t at = 0; at + 3 <= size; at += 3) {
    damaged[(data[at] << 8 | data[at + 1]) % damaged.size()] = char(data[at + 2]);
  }
  check_content(damaged, input);
  return 0;
}
