// Rows from Python objects, for importers.
#include <stdexcept>
#include <string>

#include "bindings/columns.hpp"
#include "columns/msgpack.hpp"
#include "columns/row_writer.hpp"

namespace hrrs {
namespace {

namespace nb = nanobind;
using namespace nb::literals;

constexpr size_t kMaxPackedBytes = 256 << 20;

// An object's text as UTF-8. Lone surrogates, which that cannot hold, are written as escapes.
class Utf8 {
 public:
  explicit Utf8(nb::handle object)
      : owner_(PyUnicode_Check(object.ptr()) ? nb::borrow(object) : nb::str(object)) {
    Py_ssize_t size;
    if (const char* bytes = PyUnicode_AsUTF8AndSize(owner_.ptr(), &size)) {
      view_ = {bytes, size_t(size)};
      return;
    }
    PyErr_Clear();
    owner_ = nb::steal(PyUnicode_AsEncodedString(owner_.ptr(), "utf-8", "backslashreplace"));
    if (!owner_) throw nb::python_error();
    view_ = {PyBytes_AS_STRING(owner_.ptr()), size_t(PyBytes_GET_SIZE(owner_.ptr()))};
  }

  operator std::string_view() const { return view_; }

 private:
  nb::object owner_;
  std::string_view view_;
};

// Null for an integer past int64. Raises TypeError for what is no integer.
std::optional<int64_t> as_int64(nb::handle object) {
  int overflow;
  const int64_t value = PyLong_AsLongLongAndOverflow(object.ptr(), &overflow);
  if (value == -1 && PyErr_Occurred()) throw nb::python_error();
  return overflow ? std::nullopt : std::optional(value);
}

int64_t column_integer(nb::handle object, const char* column) {
  if (const auto value = as_int64(object)) return *value;
  throw std::invalid_argument(std::string(column) + " does not fit in a 64-bit integer");
}

void pack_integer(Buffer& out, nb::handle integer) {
  if (const auto value = as_int64(integer)) return msgpack::put_int(out, *value);
  const uint64_t value = PyLong_AsUnsignedLongLong(integer.ptr());
  if (!PyErr_Occurred()) return msgpack::put_uint(out, value);
  PyErr_Clear();
  msgpack::put_text(out, Utf8(integer));
}

void pack(Buffer& out, nb::handle value, int depth) {
  PyObject* object = value.ptr();
  if (value.is_none()) return msgpack::put_nil(out);
  if (PyBool_Check(object)) return msgpack::put_bool(out, object == Py_True);
  if (PyLong_Check(object)) return pack_integer(out, value);
  if (PyFloat_Check(object)) return msgpack::put_double(out, PyFloat_AS_DOUBLE(object));
  if (PyBytes_Check(object)) {
    return msgpack::put_bytes(out, {PyBytes_AS_STRING(object), size_t(PyBytes_GET_SIZE(object))});
  }
  const bool is_map = PyDict_Check(object);
  if (!is_map && !PyList_Check(object) && !PyTuple_Check(object)) {
    return msgpack::put_text(out, Utf8(value));
  }
  if (depth >= msgpack::kMaxDepth) return msgpack::put_text(out, msgpack::kTooDeep);
  // A list that holds itself twice would otherwise double at each level.
  if (out.size() > kMaxPackedBytes) throw std::invalid_argument("a field's value is over 256 MiB");
  const size_t start = out.size();
  size_t count = 0;
  if (is_map) {
    for (const auto [key, item] : nb::borrow<nb::dict>(value)) {
      pack(out, key, depth + 1);
      pack(out, item, depth + 1);
      ++count;
    }
    return msgpack::close_map(out, start, count);
  }
  for (const nb::handle item : value) {
    pack(out, item, depth + 1);
    ++count;
  }
  msgpack::close_array(out, start, count);
}

class RowBuilder {
 public:
  void add(std::string_view kind, nb::handle category, nb::handle name, nb::handle ts,
           nb::handle dur, nb::handle tid, nb::handle track, nb::handle id, nb::handle parent,
           nb::handle parent_process, nb::handle external, std::optional<double> value,
           const std::optional<nb::dict>& args) {
    const std::optional<Kind> known = kind_named(kind);
    if (!known) throw std::invalid_argument("'" + std::string(kind) + "' is not a kind of row");
    const auto text = [this](nb::handle object) { return writer_.text(Utf8(object)); };
    const auto nullable = [](nb::handle object, const char* column) {
      return object.is_none() ? 0 : column_integer(object, column);
    };
    const Row row{
        .kind = *known,
        .category = text(category),
        .name = text(name),
        .track = track.is_none() ? 0 : text(track),
        .external = external.is_none() ? 0 : text(external),
        .ts = column_integer(ts, "ts"),
        .tid = column_integer(tid, "tid"),
        .id = nullable(id, "id"),
        .parent = nullable(parent, "parent"),
        .parent_process = nullable(parent_process, "parent_process"),
        .dur = dur.is_none() ? std::nullopt : std::optional(column_integer(dur, "dur")),
        .value = value,
    };
    writer_.start_row();
    if (args) {
      for (const auto [key, item] : *args) field(writer_.key(Utf8(key)), item);
    }
    writer_.finish_row(row);
  }

  size_t rows() const { return writer_.table().rows(); }
  size_t bytes() const { return writer_.table().bytes(); }

  std::shared_ptr<Table> take_table(int64_t first_seq) {
    if (first_seq > INT64_MAX - int64_t(rows()))
      throw std::invalid_argument("first_seq is too large");
    auto table = std::make_shared<Table>(writer_.finish());
    table->first_seq = first_seq;
    return table;
  }

 private:
  void field(uint32_t key, nb::handle value) {
    PyObject* object = value.ptr();
    if (PyLong_Check(object) && !PyBool_Check(object)) {
      if (const auto integer = as_int64(value)) return writer_.integer_field(key, *integer);
    }
    if (PyUnicode_Check(object)) return writer_.text_field(key, Utf8(value));
    if (PyFloat_Check(object)) return writer_.real_field(key, PyFloat_AS_DOUBLE(object));
    packed_.truncate(0);
    pack(packed_, value, 0);
    writer_.packed_field(key, packed_.view());
  }

  RowWriter writer_;
  Buffer packed_;
};

}  // namespace

void bind_row_builder(nb::module_& module) {
  nb::class_<RowBuilder>(module, "RowBuilder")
      .def(nb::init<>())
      .def("add", &RowBuilder::add, "kind"_a, "category"_a, "name"_a, "ts"_a, nb::kw_only(),
           "dur"_a = nb::none(), "tid"_a = 0, "track"_a = nb::none(), "id"_a = nb::none(),
           "parent"_a = nb::none(), "parent_process"_a = nb::none(), "external"_a = nb::none(),
           "value"_a = nb::none(), "args"_a = nb::none())
      .def("__len__", &RowBuilder::rows)
      .def_prop_ro("nbytes", &RowBuilder::bytes)
      .def("take_table", &RowBuilder::take_table);
}

}  // namespace hrrs
