/* The least that a native Python tracer could do: read the clock, and store a record. */
#include <Python.h>

static uint64_t ring[1 << 15];
static size_t used;
static PyObject* variable;

static uint64_t stamp(void) {
#if defined(__x86_64__)
  return __builtin_ia32_rdtsc();
#else
  uint64_t ticks;
  __asm__ volatile("mrs %0, cntvct_el0" : "=r"(ticks));
  return ticks;
#endif
}

static void store(uint64_t first, uint64_t second) {
  volatile uint64_t* record = ring + used++ * 4 % (sizeof ring / sizeof *ring);
  record[0] = 1, record[1] = stamp(), record[2] = first, record[3] = second;
}

static PyObject* mark(PyObject* module, PyObject* const* args, Py_ssize_t count, PyObject* keys) {
  store(PyLong_AsLongLong(args[1]), PyLong_AsLongLong(args[2]));
  Py_RETURN_NONE;
}

typedef struct {
  PyObject_HEAD PyObject* token;
} Block;

static PyObject* enter_empty(PyObject* self, PyObject* unused) { return Py_NewRef(self); }

static PyObject* exit_empty(PyObject* self, PyObject* const* args, Py_ssize_t count) {
  Py_RETURN_NONE;
}

static PyObject* enter_stamped(PyObject* self, PyObject* unused) {
  store(0, 0);
  return Py_NewRef(self);
}

static PyObject* exit_stamped(PyObject* self, PyObject* const* args, Py_ssize_t count) {
  store(0, 0);
  Py_RETURN_NONE;
}

static PyObject* enter_in_task(PyObject* self, PyObject* unused) {
  ((Block*)self)->token = PyContextVar_Set(variable, self);
  return enter_stamped(self, unused);
}

static PyObject* exit_in_task(PyObject* self, PyObject* const* args, Py_ssize_t count) {
  PyContextVar_Reset(variable, ((Block*)self)->token);
  Py_CLEAR(((Block*)self)->token);
  return exit_stamped(self, args, count);
}

#define BLOCK(name)                                                                             \
  static PyMethodDef name##_methods[] = {{"__enter__", enter_##name, METH_NOARGS},              \
                                         {"__exit__", (PyCFunction)exit_##name, METH_FASTCALL}, \
                                         {0}};                                                  \
  static PyTypeObject name##_type = {PyVarObject_HEAD_INIT(NULL, 0) #name, sizeof(Block),       \
                                     .tp_methods = name##_methods};                             \
  static PyObject* name(PyObject* module, PyObject* label) {                                    \
    return (PyObject*)PyObject_New(Block, &name##_type);                                        \
  }
BLOCK(empty)
BLOCK(stamped)
BLOCK(in_task)

static int on_call(PyObject* unused, PyFrameObject* frame, int what, PyObject* argument) {
  store((uintptr_t)frame, what);
  return 0;
}

static PyObject* profile(PyObject* module, PyObject* on) {
  PyEval_SetProfile(on == Py_True ? on_call : NULL, NULL);
  Py_RETURN_NONE;
}

static PyMethodDef functions[] = {
    {"profile", profile, METH_O}, {"mark", (PyCFunction)mark, METH_FASTCALL | METH_KEYWORDS},
    {"empty", empty, METH_O},     {"stamped", stamped, METH_O},
    {"in_task", in_task, METH_O}, {0}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "python_floors", NULL, -1, functions};

PyMODINIT_FUNC PyInit_python_floors(void) {
  variable = PyContextVar_New("floor", NULL);
  if (PyType_Ready(&empty_type) || PyType_Ready(&stamped_type) || PyType_Ready(&in_task_type)) {
    return NULL;
  }
  return PyModule_Create(&definition);
}
