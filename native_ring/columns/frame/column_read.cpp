#include <algorithm>
#include <array>

#include "columns/frame/column_codec.hpp"

namespace hrrs {

void ContentReader::spend(uint64_t count, size_t bytes_each) {
  require(count <= budget_ / bytes_each, "it declares more data than a frame may hold");
  budget_ -= count * bytes_each;
}

std::string_view ContentReader::bytes(uint64_t count) {
  require(count <= rest_.size(), "a section ends too soon");
  const std::string_view taken = rest_.substr(0, count);
  rest_.remove_prefix(count);
  return taken;
}

uint64_t ContentReader::number() {
  uint64_t value = 0;
  for (int shift = 0;; shift += 7) {
    const uint8_t byte = bytes(1).front();
    require(shift < 63 || byte <= 1, "a number is too long");
    value |= uint64_t(byte & 0x7F) << shift;
    if (byte < 0x80) return value;
  }
}

Plane ContentReader::plane(size_t count) {
  const auto at = [](const char* start) {
    return Plane{reinterpret_cast<const uint8_t*>(start), 0};
  };
  const uint64_t home = number();
  if (home == uint64_t(PlaneHome::constant)) return {nullptr, uint8_t(bytes(1).front())};
  if (home == uint64_t(PlaneHome::main)) return at(bytes(count).data());
  require(home == uint64_t(PlaneHome::noise), "a plane is of no known kind");
  const uint64_t start = number();
  require(start <= noise_.size() && count <= noise_.size() - start, "a plane lies outside it");
  return at(noise_.data() + start);
}

// An encoding may wrap only those listed before it, which bounds the recursion.
void ContentReader::read_into(std::span<int64_t> values, Encoding highest) {
  if (values.empty()) return;
  const uint64_t code = number();
  require(code <= uint64_t(highest), "a column has no known encoding");
  const auto encoding = Encoding(code);
  if (encoding == Encoding::masked) {
    const Plane mask = plane(values.size());
    const auto present = [&](size_t at) {
      return (mask.bytes ? mask.bytes[at] : mask.constant) != 0;
    };
    size_t count = 0;
    for (size_t at = 0; at < values.size(); ++at) count += present(at);
    read_into(values.first(count), Encoding::scaled);
    for (size_t at = values.size(); at--;) values[at] = present(at) ? values[--count] : 0;
  } else if (encoding == Encoding::scaled) {
    const uint64_t least = signed_number(), unit = number();
    read_into(values, Encoding::listed);
    for (int64_t& value : values) value = int64_t(least + unit * value);
  } else if (encoding == Encoding::listed) {
    uint64_t sum = 0;
    for (int64_t& value : values) value = int64_t(sum += signed_number());
  } else {
    const Transformed column = transformed(Transform(encoding), values.size());
    if (column.first) values.front() = *column.first;
    column.join(0, values.subspan(column.first.has_value()));
  }
}

ContentReader::Transformed ContentReader::transformed(Transform transform, size_t count) {
  Transformed column{transform, uint64_t(signed_number())};
  if (transform != Transform::offset) column.first = signed_number(), --count;
  const uint64_t width = number();
  require(width <= column.planes.size(), "a column has too many planes");
  while (column.width < width) column.planes[column.width++] = plane(count);
  return column;
}

void ContentReader::Transformed::join(size_t start, std::span<int64_t> values) const {
  auto rest = planes;
  for (Plane& plane : rest) {
    if (plane.bytes) plane.bytes += start;
  }
  join_planes(std::span(rest).first(width), transform, base, values);
}

std::vector<int64_t> ContentReader::column(uint64_t count) {
  spend(count, sizeof(int64_t));
  std::vector<int64_t> values(count);
  read_into(values, Encoding::masked);
  return values;
}

void ContentReader::skip_column(uint64_t count) {
  if (!count || !at_transformed()) return void(column(count));
  transformed(Transform(number()), count);
}

std::vector<uint32_t> ContentReader::index_column(uint64_t count) {
  std::vector<uint32_t> indexes;
  const auto append = [&](std::span<const int64_t> values) {
    require(append_narrowed(values, indexes), "an index is out of range");
  };
  if (!count || !at_transformed()) {
    append(column(count));
    return indexes;
  }
  // The 64-bit values pass through a small buffer, since all of them would not stay in the cache.
  spend(count, sizeof(int64_t));
  const Transformed column = transformed(Transform(number()), count);
  indexes.reserve(count);
  std::array<int64_t, 1 + 1024> buffer;  // The value before comes first.
  if (column.first) append({&(buffer[0] = *column.first), 1});
  for (size_t start = 0; indexes.size() < count; start += buffer.size() - 1) {
    const std::span values(&buffer[1], std::min<size_t>(buffer.size() - 1, count - indexes.size()));
    column.join(start, values);
    append(values);
    buffer[0] = values.back();
  }
  return indexes;
}

}  // namespace hrrs
