// The pieces of a frame's content: numbers, sections and columns. See docs/frame-format.md.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <stdexcept>
#include <string_view>
#include <vector>

#include "columns/buffer.hpp"
#include "columns/frame/planes.hpp"

namespace hrrs {

// The first three are the Transforms.
enum class Encoding : uint8_t { offset, rising, zigzag, listed, scaled, masked };

enum class PlaneHome : uint8_t { constant, main, noise };

// Writes two streams, which are compressed apart: `noise` takes the planes that look random, so
// that they neither slow down nor spoil the compression of the rest.
class ContentWriter {
 public:
  Buffer main, noise;

  // Empties the streams. Memory is kept for the next frame, unless there is much of it.
  void reset();

  void number(uint64_t value);
  void signed_number(int64_t value) { number(zigzag(value)); }
  // The reader has to know the count.
  void column(std::span<const int64_t> values);
  void column(std::span<const uint32_t> values);
  // The same for a column in which zero means null.
  void nullable_column(std::span<const int64_t> values);

  template <typename Tag, typename Body>
  void section(Tag tag, Body body) {
    number(uint64_t(tag));
    const size_t start = main.size();
    main.extend(kUsualLengthBytes);
    body();
    insert_length(start);
  }

 private:
  // This much room is left for a section's length, so that those of 16 KiB to 2 MiB need not move.
  static constexpr size_t kUsualLengthBytes = 3;

  void insert_length(size_t start);
  template <typename T>
  void dense(std::span<const T> values);
  template <typename T>
  void transformed(std::span<const T> values, Transform transform);
  void plane(std::span<const uint8_t> bytes);

  Buffer present_, quotients_, planes_;
};

struct Damaged : std::runtime_error {
  using std::runtime_error::runtime_error;
};

inline void require(bool condition, const char* otherwise) {
  if (!condition) [[unlikely]]
    throw Damaged(otherwise);
}

// Reads untrusted content. Every method throws Damaged rather than leave its bounds.
class ContentReader {
 public:
  // Memory for what is read is taken from `budget` before it is allocated.
  ContentReader(std::string_view main, std::string_view noise, size_t& budget)
      : rest_(main), noise_(noise), budget_(budget) {}

  bool done() const { return rest_.empty(); }
  void spend(uint64_t count, size_t bytes_each);

  uint64_t number();
  int64_t signed_number() { return int64_t(unzigzag(number())); }
  std::string_view bytes(uint64_t count);
  std::string_view remainder() { return bytes(rest_.size()); }
  // The body of the section whose tag was just read.
  ContentReader section() { return {bytes(number()), noise_, budget_}; }
  std::vector<int64_t> column(uint64_t count);
  std::vector<uint32_t> index_column(uint64_t count);
  void skip_column(uint64_t count);

 private:
  // A column in one of the Transforms. Except for `offset`, the planes start at its second value.
  struct Transformed {
    Transform transform;
    uint64_t base;
    std::optional<int64_t> first = {};
    std::array<Plane, sizeof(int64_t)> planes = {};
    size_t width = 0;

    // Gives the values that the planes hold from `start` on.
    void join(size_t start, std::span<int64_t> values) const;
  };

  void read_into(std::span<int64_t> values, Encoding highest);
  bool at_transformed() const {
    return !done() && uint8_t(rest_.front()) <= uint8_t(Encoding::zigzag);
  }
  Transformed transformed(Transform transform, size_t count);
  Plane plane(size_t count);

  std::string_view rest_, noise_;
  size_t& budget_;
};

}  // namespace hrrs
