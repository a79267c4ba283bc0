// The capsules of Arrow's PyCapsule interface.
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <cerrno>
#include <string>
#include <utility>

#include "bindings/columns.hpp"
#include "columns/arrow/arrow.hpp"
#include "columns/pieces.hpp"
#include "columns/scan/zeros.hpp"

namespace hrrs {
namespace {

namespace nb = nanobind;
using namespace nb::literals;

template <typename Node>
constexpr const char* kCapsuleName = std::is_same_v<Node, ArrowSchema>  ? "arrow_schema"
                                     : std::is_same_v<Node, ArrowArray> ? "arrow_array"
                                                                        : "arrow_array_stream";

template <typename Node, typename Fill>
nb::capsule make_capsule(Fill fill) {
  nb::capsule capsule(new Node{}, kCapsuleName<Node>, [](void* pointer) noexcept {
    const std::unique_ptr<Node> node(static_cast<Node*>(pointer));
    if (node->release) node->release(node.get());
  });
  fill(*static_cast<Node*>(capsule.data()));
  return capsule;
}

template <typename Node>
Node& inside(nb::handle capsule) {
  auto* node = static_cast<Node*>(PyCapsule_GetPointer(capsule.ptr(), kCapsuleName<Node>));
  if (!node) throw nb::python_error();
  if (!node->release) throw nb::value_error("this Arrow capsule has been used already");
  return *node;
}

// A stream whose arrays come from a Python iterator. Consumers call it from any thread.
struct Stream {
  nb::object schema, arrays;
  std::string error = {};

  template <typename Step>
  static int guarded(ArrowArrayStream* stream, Step step) noexcept {
    if (!nb::is_alive()) return EIO;
    nb::gil_scoped_acquire locked;
    Stream& self = *static_cast<Stream*>(stream->private_data);
    try {
      step(self);
      return 0;
    } catch (const nb::python_error& error) {
      self.error = describe(error);
    } catch (const std::exception& error) {
      self.error = error.what();
    }
    return EIO;
  }

  // The exception's type and message, without the traceback that `what` adds.
  static std::string describe(const nb::python_error& error) {
    const char* type = Py_TYPE(error.value().ptr())->tp_name;
    const nb::object text = nb::steal(PyUnicode_FromFormat("%s: %S", type, error.value().ptr()));
    const nb::object bytes =
        nb::steal(text ? PyUnicode_AsEncodedString(text.ptr(), "utf-8", "replace") : nullptr);
    PyErr_Clear();
    return bytes ? PyBytes_AsString(bytes.ptr()) : type;
  }

  static int get_schema(ArrowArrayStream* stream, ArrowSchema* out) {
    return guarded(stream, [out](Stream& self) {
      const nb::object capsule = self.schema.attr("__arrow_c_schema__")();
      *out = std::exchange(inside<ArrowSchema>(capsule), {});
    });
  }

  static int get_next(ArrowArrayStream* stream, ArrowArray* out) {
    *out = {};
    return guarded(stream, [out](Stream& self) {
      const nb::object array = nb::steal(PyIter_Next(self.arrays.ptr()));
      if (PyErr_Occurred()) throw nb::python_error();
      if (!array) return;
      const nb::object capsule = array.attr("__arrow_c_array__")()[1];
      *out = std::exchange(inside<ArrowArray>(capsule), {});
    });
  }

  static const char* get_last_error(ArrowArrayStream* stream) {
    return static_cast<Stream*>(stream->private_data)->error.c_str();
  }

  static void release(ArrowArrayStream* stream) {
    stream->release = nullptr;
    if (!nb::is_alive()) return;  // Its objects went with the interpreter.
    nb::gil_scoped_acquire locked;
    const nb::error_scope keep_pending_exception;
    delete static_cast<Stream*>(stream->private_data);
  }
};

using Columns = std::optional<std::vector<size_t>>;

ArrowLayout layout_of(const Columns& columns) {
  if (!columns) return ArrowLayout::whole();
  ArrowLayout layout{{}, true};
  for (const size_t number : *columns) layout.columns.push_back(column_numbered(number));
  return layout;
}

std::shared_ptr<Table> import_capsules(nb::handle schema_capsule, nb::handle array_capsule,
                                       uint32_t columns, const std::optional<nb::bytes>& row_mask,
                                       const ArgsTuple& args, int64_t first_seq,
                                       const Table* outline) {
  const auto& schema = inside<ArrowSchema>(schema_capsule);
  const auto& array = inside<ArrowArray>(array_capsule);
  ImportOptions options{{columns}, {}, args_of_interest(args), first_seq, outline};
  if (row_mask) options.row_mask = to_view(*row_mask);
  return over_rows(size_t(array.length),
                   [&] { return share_scanned(import_array(schema, array, options), {columns}); });
}

}  // namespace

void bind_arrow(nb::module_& module) {
  module.def(
      "export_schema",
      [](const Columns& columns) {
        return make_capsule<ArrowSchema>(
            [&](auto& out) { export_schema(out, layout_of(columns)); });
      },
      "columns"_a = nb::none());
  module.def(
      "export_array",
      [](const Table& table, int64_t process, int64_t pid, std::optional<int64_t> rank,
         const Columns& columns) {
        const ArrowLayout layout = layout_of(columns);
        return make_capsule<ArrowArray>([&](ArrowArray& out) {
          over_rows(table.rows(), [&] { export_array(table, {process, pid, rank}, out, layout); });
        });
      },
      "table"_a, "process"_a, "pid"_a, "rank"_a.none(), "columns"_a = nb::none());
  module.def("export_stream", [](nb::object schema, nb::iterator arrays) {
    return make_capsule<ArrowArrayStream>([&](ArrowArrayStream& out) {
      out = {Stream::get_schema, Stream::get_next, Stream::get_last_error, Stream::release,
             new Stream{schema, arrays}};
    });
  });
  module.def("piece_ends", [](const Table& table, size_t max_bytes) {
    return over_rows(table.rows(), [&] { return piece_ends(table, max_bytes); });
  });
  module.def("import_array", import_capsules, "schema"_a, "array"_a, "columns"_a = ColumnSet().bits,
             "row_mask"_a = nb::none(), "args"_a = nb::none(), "first_seq"_a = 0,
             "outline"_a = nb::none());
}

}  // namespace hrrs
