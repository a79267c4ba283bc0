// Builders for the fields of an event.
#pragma once

#include <hrrstream.h>

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace hrrs::sources {

constexpr hrrs_text text(std::string_view string) { return {string.data(), string.size()}; }

// A short list of fields on the stack. It borrows the text that it is given.
template <size_t Capacity>
class Fields {
 public:
  void integer(std::string_view key, int64_t value) { add(key, HRRS_INT).value.i = value; }
  void natural(std::string_view key, uint64_t value) { add(key, HRRS_UINT).value.u = value; }
  void real(std::string_view key, double value) { add(key, HRRS_DOUBLE).value.d = value; }
  void flag(std::string_view key) { add(key, HRRS_BOOL).value.i = 1; }
  void string(std::string_view key, std::string_view value) {
    add(key, HRRS_STRING).value.text = text(value);
  }
  void packed(std::string_view key, std::string_view value) {
    add(key, HRRS_MSGPACK).value.text = text(value);
  }

  const hrrs_field* data() const { return fields_; }
  size_t size() const { return size_; }

  hrrs_event event(std::string_view category, std::string_view name) const {
    hrrs_event event{};
    event.category = text(category);
    event.name = text(name);
    event.fields = fields_;
    event.field_count = size_;
    return event;
  }

 private:
  hrrs_field& add(std::string_view key, hrrs_type type) {
    hrrs_field& field = fields_[size_ < Capacity ? size_++ : Capacity - 1];
    field.key = text(key);
    field.type = type;
    return field;
  }

  hrrs_field fields_[Capacity]{};
  size_t size_ = 0;
};

// A grid or a block as the MessagePack list [x, y, z].
class PackedDimensions {
 public:
  PackedDimensions() = default;
  PackedDimensions(uint32_t x, uint32_t y, uint32_t z) {
    bytes_[size_++] = '\x93';
    append(x);
    append(y);
    append(z);
  }

  operator std::string_view() const { return {bytes_, size_}; }

 private:
  void append(uint32_t value) {
    if (value >= 0x80) {
      bytes_[size_++] = '\xce';
      for (int shift = 24; shift; shift -= 8) bytes_[size_++] = static_cast<char>(value >> shift);
    }
    bytes_[size_++] = static_cast<char>(value);
  }

  char bytes_[16];
  size_t size_ = 0;
};

// A pointer or a handle in hexadecimal.
class Address {
 public:
  Address() = default;
  explicit Address(const void* pointer) {
    auto value = reinterpret_cast<uintptr_t>(pointer);
    do digits_[--first_] = "0123456789abcdef"[value & 15];
    while (value >>= 4);
    digits_[--first_] = 'x';
    digits_[--first_] = '0';
  }

  operator std::string_view() const { return {digits_ + first_, sizeof digits_ - first_}; }

 private:
  char digits_[18];
  size_t first_ = sizeof digits_;
};

}  // namespace hrrs::sources
