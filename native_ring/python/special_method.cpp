#include "special_method.hpp"

namespace hrrs::python {
namespace {

struct Method {
  PyObject_HEAD vectorcallfunc call;
  SpecialMethod function;
  PyTypeObject* type;
  PyObject* self;  // null until bound
};

extern PyTypeObject method_type;
FreeList<Method> free_methods;

PyObject* call_bound(PyObject* object, PyObject* const* args, size_t count, PyObject*) {
  auto* method = reinterpret_cast<Method*>(object);
  return method->function(method->self, args, PyVectorcall_NARGS(count));
}

// contextlib.ExitStack calls the methods through the class.
PyObject* call_unbound(PyObject* object, PyObject* const* args, size_t count, PyObject*) {
  auto* method = reinterpret_cast<Method*>(object);
  if (PyVectorcall_NARGS(count) < 1 || !Py_IS_TYPE(args[0], method->type)) {
    return PyErr_Format(PyExc_TypeError, "expected a %s", method->type->tp_name);
  }
  return method->function(args[0], args + 1, PyVectorcall_NARGS(count) - 1);
}

PyObject* make(SpecialMethod function, PyTypeObject* type, PyObject* self) {
  Method* method = free_methods.take();
  if (!method && !(method = PyObject_New(Method, &method_type))) return nullptr;
  method->call = self ? call_bound : call_unbound;
  method->function = function;
  method->type = type;
  method->self = Py_XNewRef(self);
  return as_object(method);
}

PyObject* bind(PyObject* object, PyObject* self, PyObject*) {
  auto* method = reinterpret_cast<Method*>(object);
  if (method->self || !self || !Py_IS_TYPE(self, method->type)) return Py_NewRef(object);
  return make(method->function, method->type, self);
}

void dealloc(PyObject* object) {
  auto* method = reinterpret_cast<Method*>(object);
  Py_XDECREF(method->self);
  if (!free_methods.keep(method)) PyObject_Free(method);
}

PyTypeObject method_type = {
    .ob_base = kTypeHead,
    .tp_name = "hrrstream._producer.Method",
    .tp_basicsize = sizeof(Method),
    .tp_dealloc = dealloc,
    .tp_vectorcall_offset = offsetof(Method, call),
    .tp_call = PyVectorcall_Call,
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_VECTORCALL | Py_TPFLAGS_DISALLOW_INSTANTIATION,
    .tp_descr_get = bind,
};

}  // namespace

bool add_special_method(PyTypeObject& type, const char* name, SpecialMethod function) {
  if (PyType_Ready(&method_type) != 0) return false;
  Ref method(make(function, &type, nullptr));
  if (!method || PyDict_SetItemString(type.tp_dict, name, method) != 0) return false;
  PyType_Modified(&type);
  return true;
}

}  // namespace hrrs::python
