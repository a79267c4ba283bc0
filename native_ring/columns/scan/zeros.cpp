#include "columns/scan/zeros.hpp"

#include <array>
#include <mutex>

namespace hrrs {
namespace {

constexpr size_t kFewestRows = 1 << 12, kMostRows = 1 << 18, kMostKept = 4;

// Nobody waits for the mutex, since a forked child may have inherited it locked.
struct Spares {
  std::mutex mutex;
  std::array<std::vector<int64_t>, kMostKept> columns;
  size_t count = 0;
};

// It is never destroyed, since other threads may free tables while the process exits.
Spares& spares = *new Spares;

void keep(std::vector<int64_t>& zeros) {
  if (zeros.size() < kFewestRows || zeros.capacity() > kMostRows) return;
  const std::unique_lock lock(spares.mutex, std::try_to_lock);
  if (lock && spares.count < kMostKept) spares.columns[spares.count++] = std::move(zeros);
}

}  // namespace

std::vector<int64_t> zero_column(size_t rows) {
  std::vector<int64_t> zeros;
  if (rows >= kFewestRows) {
    const std::unique_lock lock(spares.mutex, std::try_to_lock);
    if (lock && spares.count) zeros = std::move(spares.columns[--spares.count]);
  }
  zeros.resize(rows);
  return zeros;
}

std::shared_ptr<Table> share_scanned(Table table, ColumnSet columns) {
  return {new Table(std::move(table)), [columns](Table* unused) {
            if (!columns.has(ColumnId::ts)) keep(unused->ts);
            if (!columns.has(ColumnId::tid)) keep(unused->tid);
            delete unused;
          }};
}

}  // namespace hrrs
