#include "values.hpp"

#include <algorithm>
#include <cstdio>

#include "text.hpp"
#include "thread.hpp"

namespace hrrs::python {
namespace {

// Containers are cut here, where their start can be kept, before the runtime's limit on a record.
constexpr size_t kPackedBytesPerRecord = 48 << 10;
constexpr size_t kMinPackedBytes = 128;
constexpr int kMaxDepth = 16;
constexpr size_t kMaxIntegerBits = 14000;  // within Python's default limit on decimal digits
constexpr uint8_t kBigIntegerExtension = 1;

// One value that is not a container, and whatever owns its text.
struct Scalar {
  hrrs_field field{};
  Ref owner;
  bool is_big_integer = false;  // the text is its decimal digits
};

Scalar to_scalar(PyObject* value);

Scalar from_text(Ref string) {
  Scalar scalar;
  scalar.field.type = string ? HRRS_STRING : HRRS_NULL;
  if (!string) return scalar;
  Text text(string);
  scalar.field.value.text = text;
  scalar.owner = text.take_owner();
  if (!scalar.owner) scalar.owner = std::move(string);
  return scalar;
}

Scalar from_integer(PyObject* value) {
  Scalar scalar;
  int overflow;
  scalar.field.type = HRRS_INT;
  scalar.field.value.i = PyLong_AsLongLongAndOverflow(value, &overflow);
  if (!overflow) return scalar;
  scalar.field.type = HRRS_UINT;
  scalar.field.value.u = PyLong_AsUnsignedLongLong(value);
  if (!PyErr_Occurred()) return scalar;
  PyErr_Clear();

  Ref length(PyObject_CallMethod(as_object(&PyLong_Type), "bit_length", "O", value));
  const size_t bits = length ? PyLong_AsSize_t(length) : 0;
  Ref digits(length && bits <= kMaxIntegerBits ? PyNumber_ToBase(value, 10) : nullptr);
  PyErr_Clear();
  const bool whole = digits;
  if (!whole) digits = Ref(PyUnicode_FromFormat("[cut: an integer of %zu bits]", bits));
  PyErr_Clear();
  scalar = from_text(std::move(digits));
  scalar.is_big_integer = whole;
  return scalar;
}

bool derives_from(PyTypeObject* type, const char* name) {
  PyObject* bases = type->tp_mro;
  for (Py_ssize_t i = 0; i < key_count(bases); ++i) {
    auto* base = reinterpret_cast<PyTypeObject*>(PyTuple_GET_ITEM(bases, i));
    if (std::strcmp(base->tp_name, name) == 0) return true;
  }
  return false;
}

// The built-in value that a NumPy scalar, a path or a buffer stands for. NumPy is known by name,
// because importing it would cost every program its start-up time.
Ref to_builtin(PyObject* value) {
  PyTypeObject* type = Py_TYPE(value);
  PyObject* result = nullptr;
  if (derives_from(type, "numpy.generic")) {
    if (derives_from(type, "numpy.floating")) {
      result = PyNumber_Float(value);
    } else if (derives_from(type, "numpy.integer") && !derives_from(type, "numpy.timedelta64")) {
      result = PyNumber_Index(value);
    } else if (derives_from(type, "numpy.bool") || derives_from(type, "numpy.bool_")) {
      result = PyBool_FromLong(PyObject_IsTrue(value) > 0);
    } else {
      return describe(value, PyObject_Str);
    }
  } else if (PyByteArray_Check(value) || PyMemoryView_Check(value)) {
    // A copy, since another thread may change the original while we wait for room.
    Ref view(PyMemoryView_FromObject(value));
    Ref start(view ? PySequence_GetSlice(view, 0, 2 * kPackedBytesPerRecord) : nullptr);
    if (start) result = PyBytes_FromObject(start);
  } else if (PyObject_HasAttrString(as_object(type), "__fspath__")) {
    result = PyOS_FSPath(value);
  }
  if (PyErr_Occurred()) swallow_error();
  return result ? Ref(result) : describe(value, PyObject_Repr);
}

Scalar to_scalar(PyObject* value) {
  if (PyUnicode_Check(value)) return from_text(Ref::to(value));
  Scalar scalar;
  hrrs_field& field = scalar.field;
  if (value == Py_None) {
    field.type = HRRS_NULL;
  } else if (PyBool_Check(value)) {
    field.type = HRRS_BOOL;
    field.value.i = value == Py_True;
  } else if (PyLong_Check(value)) {
    return from_integer(value);
  } else if (PyFloat_Check(value)) {
    field.type = HRRS_DOUBLE;
    field.value.d = PyFloat_AS_DOUBLE(value);
  } else if (PyBytes_Check(value)) {
    field.type = HRRS_BYTES;
    field.value.text = bytes_text(value);
    scalar.owner = Ref::to(value);
  } else {
    Ref builtin = to_builtin(value);
    return to_scalar(builtin ? builtin.get() : Py_None);
  }
  return scalar;
}

bool is_container(PyObject* value) {
  return PyList_Check(value) || PyTuple_Check(value) || PyDict_Check(value) ||
         PyAnySet_Check(value);
}

// Writes MessagePack until a budget is spent, then closes each open container with a note.
class Packer {
 public:
  explicit Packer(size_t budget)
      : budget_(budget),
        buffer_(PyBytes_FromStringAndSize(nullptr, static_cast<Py_ssize_t>(budget + kSlack))) {}

  // Null only without memory.
  Ref pack(PyObject* value) {
    if (buffer_) put_value(value);
    PyObject* bytes = buffer_.release();
    if (!bytes || _PyBytes_Resize(&bytes, static_cast<Py_ssize_t>(size_)) != 0) PyErr_Clear();
    return Ref(bytes);
  }

 private:
  // Past the budget come at most a key, a value and a note for each open container.
  static constexpr size_t kShortText = 32;
  static constexpr size_t kNoteSize = 48;
  static constexpr size_t kSlack = (kMaxDepth + 2) * 4 * kNoteSize;

  char* at(size_t offset) { return PyBytes_AS_STRING(buffer_.get()) + offset; }
  size_t room() const { return budget_ > size_ ? budget_ - size_ : 0; }

  void put_bytes(const char* data, size_t size) {
    std::memcpy(at(size_), data, size);
    size_ += size;
  }

  void put_head(uint8_t tag, uint64_t number = 0, int width = 0) {
    *at(size_++) = static_cast<char>(tag);
    while (width-- > 0) *at(size_++) = static_cast<char>(number >> (8 * width));
  }

  void put_string(hrrs_text text, const char* note = "") {
    const size_t note_size = std::strlen(note), size = text.size + note_size;
    size < 32 ? put_head(static_cast<uint8_t>(0xa0 | size)) : put_head(0xda, size, 2);
    put_bytes(text.data, text.size);
    put_bytes(note, note_size);
  }

  void put_note(const char* format, size_t number = 0) {
    char note[kNoteSize];
    std::snprintf(note, sizeof note, format, number);
    put_string({"", 0}, note);
  }

  void put_text(const Scalar& scalar) {
    hrrs_text text = scalar.field.value.text;
    const size_t limit = std::max(room(), kShortText);
    if (scalar.field.type == HRRS_BYTES) {
      if (text.size > limit) return put_note("[cut: %zu bytes]", text.size);
      put_head(0xc5, text.size, 2);
      put_bytes(text.data, text.size);
    } else if (text.size > limit) {
      text.size = limit;
      while (text.size > 0 && (text.data[text.size] & 0xc0) == 0x80) --text.size;
      put_string(text, "[cut]");
    } else if (scalar.is_big_integer) {
      put_head(0xc8, text.size, 2);
      put_head(kBigIntegerExtension);
      put_bytes(text.data, text.size);
    } else {
      put_string(text);
    }
  }

  void put_integer(int64_t value) {
    const auto bits = static_cast<uint64_t>(value);
    if (value >= -32 && value < 128) return put_head(static_cast<uint8_t>(value));
    if (value == static_cast<int16_t>(value)) return put_head(0xd1, bits, 2);
    if (value == static_cast<int32_t>(value)) return put_head(0xd2, bits, 4);
    put_head(0xd3, bits, 8);
  }

  void put_value(PyObject* value) {
    if (is_container(value)) return put_container(value);
    const Scalar scalar = to_scalar(value);
    const hrrs_field& field = scalar.field;
    switch (field.type) {
      case HRRS_NULL:
        return put_head(0xc0);
      case HRRS_BOOL:
        return put_head(field.value.i ? 0xc3 : 0xc2);
      case HRRS_INT:
        return put_integer(field.value.i);
      case HRRS_UINT:
        return put_head(0xcf, field.value.u, 8);
      case HRRS_DOUBLE:
        return put_head(0xcb, field.value.u, 8);
      default:
        return put_text(scalar);
    }
  }

  // These return how many items they wrote. Any repr() on the way may change the container, so
  // they hold each item and trust no earlier length.
  size_t put_entries(PyObject* dict) {
    size_t count = 0;
    PyObject *key, *value;
    for (Py_ssize_t next = 0; room() && PyDict_Next(dict, &next, &key, &value); ++count) {
      Ref held_key = Ref::to(key), held_value = Ref::to(value);
      put_text(from_text(PyUnicode_Check(key) ? Ref::to(key) : describe(key, PyObject_Str)));
      put_value(value);
    }
    return count;
  }

  size_t put_items(PyObject* items, PyTypeObject& type) {
    size_t count = 0;
    Ref iterator(type.tp_iter(items));
    for (; iterator && room(); ++count) {
      Ref item(PyIter_Next(iterator));
      if (!item) break;
      put_value(item);
    }
    PyErr_Clear();
    return count;
  }

  void put_container(PyObject* container) {
    if (std::find(open_, open_ + depth_, container) != open_ + depth_) {
      return put_note("[cut: cycle]");
    }
    if (depth_ == kMaxDepth) return put_note("[cut: nested too deeply]");
    open_[depth_++] = container;

    // The built-in type's own slots, so that a subclass's code does not run.
    const bool is_dict = PyDict_Check(container);
    PyTypeObject& type = PyList_Check(container)    ? PyList_Type
                         : PyTuple_Check(container) ? PyTuple_Type
                                                    : PySet_Type;
    const auto length = static_cast<size_t>(is_dict ? PyDict_Size(container)
                                                    : type.tp_as_sequence->sq_length(container));
    const size_t head = size_;
    put_head(is_dict ? 0xde : 0xdc, 0, 2);
    size_t count = is_dict ? put_entries(container) : put_items(container, type);
    if (count < length) {
      put_note("[cut: %zu more]", length - count++);
      if (is_dict) put_head(0xc0);
    }
    static_assert(kPackedBytesPerRecord + kSlack < 1 << 16, "sizes are written in two bytes");
    *at(head + 1) = static_cast<char>(count >> 8);
    *at(head + 2) = static_cast<char>(count);
    --depth_;
  }

  const size_t budget_;
  Ref buffer_;
  size_t size_ = 0;
  PyObject* open_[kMaxDepth];
  int depth_ = 0;
};

}  // namespace

Fields::Fields(size_t capacity) {
  if (capacity <= kInline) [[likely]]
    return;
  if (auto* fields = PyMem_New(hrrs_field, capacity)) {
    fields_ = fields;
    capacity_ = capacity;
  }
}

Fields::~Fields() {
  if (fields_ != inline_) PyMem_Free(fields_);
}

void Fields::keep(Ref owner) {
  if (!owner) return;
  if (!owners_) owners_ = Ref(PyList_New(0));
  if (owners_ && PyList_Append(owners_, owner) == 0) return;
  PyErr_Clear();
  owner.release();  // Without memory a leak is the lesser harm: a field points into it.
}

void Fields::add(PyObject* key, PyObject* value) {
  if (size_ == capacity_) return;
  hrrs_field& field = fields_[size_++];
  bool is_double;
  if (to_number(value, field.value.u, is_double)) {
    field.type = is_double ? HRRS_DOUBLE : HRRS_INT;
  } else {
    Scalar scalar = is_container(value) ? Scalar{} : to_scalar(value);
    if (is_container(value) || scalar.is_big_integer) {
      const size_t spent = std::min(packed_bytes_, kPackedBytesPerRecord - kMinPackedBytes);
      scalar.owner = Packer(kPackedBytesPerRecord - spent).pack(value);
      scalar.field.type = scalar.owner ? HRRS_MSGPACK : HRRS_NULL;
      if (scalar.owner) scalar.field.value.text = bytes_text(scalar.owner);
    }
    field = scalar.field;
    if (field.type >= HRRS_STRING) packed_bytes_ += field.value.text.size;
    if (scalar.owner != value) keep(std::move(scalar.owner));
  }
  Text key_text(key);
  field.key = key_text;
  keep(key_text.take_owner());
}

}  // namespace hrrs::python
