// Any Python object as UTF-8, without raising.
#pragma once

#include "objects.hpp"

namespace hrrs::python {

// repr() or str(), or a description of the type if that fails. Null only without memory.
Ref describe(PyObject* object, reprfunc convert);

// Borrows from a str where it can, so the object must outlive it.
class Text {
 public:
  Text() = default;
  explicit Text(PyObject* object) {
    if (PyUnicode_CheckExact(object) && PyUnicode_IS_COMPACT_ASCII(object)) [[likely]] {
      text_ = {static_cast<const char*>(PyUnicode_DATA(object)),
               static_cast<size_t>(PyUnicode_GET_LENGTH(object))};
    } else {
      convert(object);
    }
  }

  operator hrrs_text() const { return text_; }
  hrrs_text get() const { return text_; }
  Ref take_owner() { return std::move(owner_); }
  Ref to_bytes() const;

 private:
  void convert(PyObject* object);

  hrrs_text text_{};
  Ref owner_;
};

}  // namespace hrrs::python
