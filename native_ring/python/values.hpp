// Python values as the runtime's fields. Nothing here raises.
#pragma once

#include <cstring>

#include "objects.hpp"

namespace hrrs::python {

// Stores an exact int or float as the runtime's word. False for anything else, or past 64 bits.
inline bool to_number(PyObject* value, uint64_t& word, bool& is_double) {
  if (PyLong_CheckExact(value)) [[likely]] {
    is_double = false;
    auto* integer = reinterpret_cast<PyLongObject*>(value);
#if PY_VERSION_HEX >= 0x030C0000
    if (PyUnstable_Long_IsCompact(integer)) [[likely]] {
      word = static_cast<uint64_t>(PyUnstable_Long_CompactValue(integer));
      return true;
    }
#else
    if (Py_SIZE(value) >= -1 && Py_SIZE(value) <= 1) [[likely]] {
      word = static_cast<uint64_t>(Py_SIZE(value) * static_cast<int64_t>(integer->ob_digit[0]));
      return true;
    }
#endif
    int overflow;
    word = static_cast<uint64_t>(PyLong_AsLongLongAndOverflow(value, &overflow));
    return !overflow;
  }
  if (!PyFloat_CheckExact(value)) return false;
  const double real = PyFloat_AS_DOUBLE(value);
  std::memcpy(&word, &real, sizeof word);
  is_double = true;
  return true;
}

// The fields of one record. It borrows from the keys and values, which must outlive it.
class Fields {
 public:
  explicit Fields(size_t capacity);
  ~Fields();
  Fields(const Fields&) = delete;

  void add(PyObject* key, PyObject* value);
  const hrrs_field* data() const { return fields_; }
  size_t size() const { return size_; }

 private:
  static constexpr size_t kInline = 8;

  void keep(Ref owner);

  hrrs_field inline_[kInline];
  hrrs_field* fields_ = inline_;
  size_t capacity_ = kInline;
  size_t size_ = 0;
  size_t packed_bytes_ = 0;
  Ref owners_;  // a list, once a value needs one
};

}  // namespace hrrs::python
