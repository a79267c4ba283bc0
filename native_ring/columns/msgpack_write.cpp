#include <bit>

#include "columns/msgpack.hpp"

namespace hrrs::msgpack {
namespace {

void put_tagged(Buffer& out, int tag, uint64_t value, int bytes) {
  out.put(char(tag));
  while (bytes--) out.put(char(value >> 8 * bytes));
}

// Tags come in runs, and the width of what follows doubles from one to the next.
void put_narrowest(Buffer& out, int tag, int bytes, uint64_t value) {
  for (; bytes < 8 && value >> 8 * bytes; bytes *= 2) ++tag;
  put_tagged(out, tag, value, bytes);
}

void close(Buffer& out, size_t start, size_t count, int short_tag, int long_tag) {
  const size_t end = out.size();
  if (count < 16) {
    out.put(char(short_tag | count));
  } else {
    put_narrowest(out, long_tag, 2, count);
  }
  std::rotate(out.data() + start, out.data() + end, out.data() + out.size());
}

}  // namespace

void put_nil(Buffer& out) { out.put('\xC0'); }

void put_bool(Buffer& out, bool value) { out.put(value ? '\xC3' : '\xC2'); }

void put_int(Buffer& out, int64_t value) {
  if (value >= 0) return put_uint(out, uint64_t(value));
  if (value >= -32) return out.put(char(value));
  if (value >= INT8_MIN) return put_tagged(out, 0xD0, uint64_t(value), 1);
  if (value >= INT16_MIN) return put_tagged(out, 0xD1, uint64_t(value), 2);
  if (value >= INT32_MIN) return put_tagged(out, 0xD2, uint64_t(value), 4);
  put_tagged(out, 0xD3, uint64_t(value), 8);
}

void put_uint(Buffer& out, uint64_t value) {
  if (value < 0x80) return out.put(char(value));
  put_narrowest(out, 0xCC, 1, value);
}

void put_double(Buffer& out, double value) {
  put_tagged(out, 0xCB, std::bit_cast<uint64_t>(value), 8);
}

void put_text(Buffer& out, std::string_view text) {
  if (text.size() < 32) {
    out.put(char(0xA0 | text.size()));
  } else {
    put_narrowest(out, 0xD9, 1, text.size());
  }
  out.put(text);
}

void put_bytes(Buffer& out, std::string_view bytes) {
  put_narrowest(out, 0xC4, 1, bytes.size());
  out.put(bytes);
}

void close_array(Buffer& out, size_t start, size_t items) { close(out, start, items, 0x90, 0xDC); }

void close_map(Buffer& out, size_t start, size_t pairs) { close(out, start, pairs, 0x80, 0xDE); }

}  // namespace hrrs::msgpack
