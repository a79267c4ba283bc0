// `with` binds __enter__ and __exit__ anew each time, and making two built-in method objects is
// most of what an empty context manager costs. These methods bind from a free list instead.
#pragma once

#include "objects.hpp"

namespace hrrs::python {

using SpecialMethod = PyObject* (*)(PyObject* self, PyObject* const* args, Py_ssize_t count);

// `type` must be ready.
bool add_special_method(PyTypeObject& type, const char* name, SpecialMethod function);

}  // namespace hrrs::python
