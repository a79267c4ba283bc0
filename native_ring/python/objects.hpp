// Small helpers over the CPython C API.
#pragma once

#include <Python.h>
#include <hrrstream.h>

#include <cstddef>
#include <cstdint>
#include <utility>

namespace hrrs::python {

// The macro ends in a comma, which the array absorbs.
inline constexpr PyVarObject kTypeHeads[] = {PyVarObject_HEAD_INIT(nullptr, 0)};
inline constexpr PyVarObject kTypeHead = kTypeHeads[0];

// An owned reference, or null.
class Ref {
 public:
  Ref() = default;
  explicit Ref(PyObject* owned) : object_(owned) {}
  Ref(Ref&& other) noexcept : object_(other.release()) {}
  Ref& operator=(Ref&& other) noexcept {
    std::swap(object_, other.object_);
    return *this;
  }
  ~Ref() { Py_XDECREF(object_); }

  static Ref to(PyObject* borrowed) { return Ref(Py_XNewRef(borrowed)); }
  operator PyObject*() const { return object_; }
  PyObject* get() const { return object_; }
  PyObject* release() { return std::exchange(object_, nullptr); }

 private:
  PyObject* object_ = nullptr;
};

template <class T>
PyObject* as_object(T* object) {
  return reinterpret_cast<PyObject*>(object);
}

template <class Function>
PyCFunction as_method(Function* function) {
  return reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(function));
}

inline hrrs_text bytes_text(PyObject* bytes) {
  return {PyBytes_AS_STRING(bytes), static_cast<size_t>(PyBytes_GET_SIZE(bytes))};
}

inline PyObject* decode(hrrs_text text) {
  return PyUnicode_DecodeUTF8(text.data, static_cast<Py_ssize_t>(text.size), "replace");
}

inline PyObject* decode_or_none(hrrs_text text) {
  return text.size ? decode(text) : Py_NewRef(Py_None);
}

inline Py_ssize_t key_count(PyObject* keys) { return keys ? PyTuple_GET_SIZE(keys) : 0; }

inline bool add_type(PyObject* module, PyTypeObject& type) {
  return PyModule_AddType(module, &type) == 0;
}

// For calls that may take long, or wait for a collector that runs in this interpreter.
template <class Call>
void without_gil(Call call) {
  PyThreadState* state = PyEval_SaveThread();
  call();
  PyEval_RestoreThread(state);
}

// Dead objects of one type, kept to skip the allocator. The GIL guards it.
template <class T>
class FreeList {
 public:
  T* take() {
    if (size_ == 0) return nullptr;
    T* object = objects_[--size_];
    Py_SET_REFCNT(as_object(object), 1);
    return object;
  }

  bool keep(T* object) {
    if (size_ == kCapacity) return false;
    objects_[size_++] = object;
    return true;
  }

 private:
  static constexpr size_t kCapacity = 64;
  T* objects_[kCapacity];
  size_t size_;
};

}  // namespace hrrs::python
