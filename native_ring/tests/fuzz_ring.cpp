// libFuzzer target: any bytes as a name log and journal entries give a sound table, and the same
// rows again after a checkpoint.
#include <cstdlib>

#include "drain/decoder.hpp"

using namespace hrrs;
using namespace hrrs::drain;

namespace {

void require(bool condition) {
  if (!condition) std::abort();
}

void check_table(const Table& table) {
  require(table.ts.size() == table.rows() && table.tid.size() == table.rows());
  std::vector<size_t> used(table.fields.size());
  for (size_t row = 0; row < table.rows(); ++row) {
    for (const uint32_t field : table.shapes.at(table.shape[row]).fields) ++used.at(field);
    require(table.dur_plus_one.at(row) >= 0);
    require(uint64_t(table.id.at(row) | table.parent.at(row)) <= shared::kMaxId);
  }
  for (size_t field = 0; field < used.size(); ++field)
    require(used[field] == table.fields[field].values.size());
}

// Sites 1 and 2, so that the fuzzer need not find a name before it can reach the records.
constexpr char kKnownNames[] =
    "\1\0\0\0\6\0\0\0\1\0c\1\0n"
    "\2\0\0\0\14\0\0\0\1\0c\1\0m\1\0x\1\0y";

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string_view bytes(reinterpret_cast<const char*>(data), size);
  Decoder first, second;
  for (Decoder* decoder : {&first, &second}) {
    decoder->names.add({kKnownNames, sizeof kKnownNames - 1});
    decoder->names.add(bytes);
  }
  // Each entry is a byte for its kind and lane, one for its length, a value and its words.
  bool loaded = false;
  for (size_t at = 0; size - at >= 10;) {
    const uint8_t kind = data[at] & 15, lane = data[at] >> 4 & 7;
    const bool checkpoint = data[at] & 128 && !loaded;
    const uint32_t words = std::min<size_t>(data[at + 1], (size - at - 10) / 8);
    std::vector<uint64_t> memory(3 + words);
    std::memcpy(&memory[2], data + at + 2, 8 + 8 * words);
    const Entry entry{Entry::Kind(kind), words, lane, 0, memory[2]};
    std::memcpy(memory.data(), &entry, sizeof entry);
    at += 10 + 8 * words;
    if (checkpoint) {
      check_table(*first.take_rows());
      second.load(first.save());
      loaded = true;
    }
    first.apply(*reinterpret_cast<const Entry*>(memory.data()));
    if (loaded) second.apply(*reinterpret_cast<const Entry*>(memory.data()));
  }
  check_table(*first.list_open_spans());
  for (Decoder* decoder : {&first, &second}) decoder->apply({Entry::kFinish});
  const auto table = first.take_rows(), again = second.take_rows();
  check_table(*table);
  require(!loaded || (table->ts == again->ts && table->first_seq == again->first_seq &&
                      table->id.values == again->id.values));
  return 0;
}
