// The body of a record batch in an Arrow IPC stream.
#include <nanobind/ndarray.h>
#include <nanobind/stl/vector.h>

#include "bindings/columns.hpp"
#include "columns/ipc/body.hpp"

namespace nb = nanobind;
using namespace nb::literals;

namespace {

nb::object take_bytes(hrrs::Buffer& buffer) {
  constexpr size_t kWorthSharing = 16 << 10;
  if (buffer.size() < kWorthSharing) return nb::bytes(buffer.data(), buffer.size());
  auto* kept = new hrrs::Buffer(std::move(buffer));
  const nb::capsule owner(kept, [](void* p) noexcept { delete static_cast<hrrs::Buffer*>(p); });
  return nb::ndarray<nb::memview, nb::ro, uint8_t>(kept->data(), {kept->size()}, owner).cast();
}

}  // namespace

void hrrs::bind_ipc(nb::module_& module) {
  module.attr("FEW_IPC_ROWS") = kFewIpcRows;
  module.def(
      "ipc_body",
      [](const Table& table, int64_t process, int64_t pid, std::optional<int64_t> rank) {
        IpcBody body =
            over_rows(table.rows(), [&] { return ipc_body(table, {process, pid, rank}); });
        nb::list buffers;
        for (auto& [size, is_compressed, bytes] : body.buffers)
          buffers.append(nb::make_tuple(size, is_compressed, take_bytes(bytes)));
        return nb::make_tuple(body.null_counts, buffers);
      },
      "table"_a, "process"_a, "pid"_a, "rank"_a.none());
}
