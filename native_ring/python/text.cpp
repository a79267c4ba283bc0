#include "text.hpp"

#include "thread.hpp"

namespace hrrs::python {
namespace {

// More than the runtime keeps of any value, so it still sees, and says, that the text was cut.
constexpr Py_ssize_t kMaxCharacters = 128 << 10;

// A __repr__ may itself emit, with objects like itself as fields.
constexpr uint8_t kMaxNestedReprs = 2;

}  // namespace

Ref describe(PyObject* object, reprfunc convert) {
  Thread& thread = thread_state;
  if (thread.nested_reprs < kMaxNestedReprs) {
    ++thread.nested_reprs;
    Ref text(convert(object));
    --thread.nested_reprs;
    if (text) return text;
    swallow_error();
  }
  Ref text(PyUnicode_FromFormat("<unprintable %s>", Py_TYPE(object)->tp_name));
  if (!text) PyErr_Clear();
  return text;
}

void Text::convert(PyObject* object) {
  text_ = {"", 0};
  Ref string = PyUnicode_Check(object) ? Ref::to(object) : describe(object, PyObject_Str);
  if (string && PyUnicode_GetLength(string) > kMaxCharacters) {
    string = Ref(PyUnicode_Substring(string, 0, kMaxCharacters));
  }
  // Lone surrogates, as in undecodable file names, keep their value as escapes.
  if (string) owner_ = Ref(PyUnicode_AsEncodedString(string, nullptr, "backslashreplace"));
  if (owner_) {
    text_ = bytes_text(owner_);
  } else {
    PyErr_Clear();
  }
}

Ref Text::to_bytes() const {
  Ref bytes(PyBytes_FromStringAndSize(text_.data, static_cast<Py_ssize_t>(text_.size)));
  if (!bytes) PyErr_Clear();
  return bytes;
}

}  // namespace hrrs::python
