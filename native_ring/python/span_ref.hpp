// What spans and operations share: an identity that others can name, and an end.
#pragma once

#include "thread.hpp"

namespace hrrs::python {

struct SpanRef {
  PyObject_HEAD hrrs_id id;  // kept after the end, for later children and links
  uint64_t process;
  PyObject* external;  // bytes, or null
};

// A span that this object ends.
struct OpenSpan : SpanRef {
  hrrs_span span;
  PyObject* end_fields;  // a dict, once set() has been called
  bool tracked;
};

// 0 for a span that the parent process began before it forked.
inline hrrs_id local_id(const SpanRef* span) {
  return span->id && span->process == hrrs_process() ? span->id : 0;
}

// Most spans hold only numbers and strings, which make no cycles, and so skip the collector's
// lists.
inline void track(OpenSpan* span) {
  if (!std::exchange(span->tracked, true)) PyObject_GC_Track(span);
}

inline void untrack(OpenSpan* span) {
  if (span->tracked) PyObject_GC_UnTrack(span);
}

extern PyTypeObject span_ref_type;

inline SpanRef* as_span_ref(PyObject* object) {
  return PyObject_TypeCheck(object, &span_ref_type) ? reinterpret_cast<SpanRef*>(object) : nullptr;
}

// The method set(**fields) of an OpenSpan.
PyObject* set_fields(PyObject* self, PyObject* const* values, Py_ssize_t count, PyObject* keys);
extern const char kSetFieldsDoc[];

// Ends the span with the fields that were set, and then these. `end_ns` may be null for now.
void end_span(OpenSpan* self, Thread& thread, PyObject* keys, PyObject* const* values,
              const int64_t* end_ns);

bool init_span_refs(PyObject* module);

}  // namespace hrrs::python
