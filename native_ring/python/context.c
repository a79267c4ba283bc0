/* The only reads of CPython's internal layout: it has no public way to ask either question. */
#define Py_BUILD_CORE_MODULE
#include <Python.h>
#pragma GCC diagnostic ignored "-Wunused-parameter"
#include <internal/pycore_context.h>

int context_is_entered(PyObject* context) { return ((PyContext*)context)->ctx_entered; }

PyObject* context_variables(PyObject* context) {
  return (PyObject*)((PyContext*)context)->ctx_vars;
}
