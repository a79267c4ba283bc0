// A growing run of bytes that, unlike std::string, can be written past its end without zeroing.
#pragma once

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <new>
#include <string_view>
#include <utility>

namespace hrrs {

// memcpy, without the call for the short names and keys that most rows have.
inline void copy_text(char* to, std::string_view text) {
  const char* from = text.data();
  const size_t size = text.size();
  const auto both_ends = [=](size_t bytes) {
    std::memcpy(to, from, bytes);
    std::memcpy(to + size - bytes, from + size - bytes, bytes);
  };
  if (size > 16) {
    std::memcpy(to, from, size);
  } else if (size >= 8) {
    both_ends(8);
  } else if (size >= 4) {
    both_ends(4);
  } else if (size >= 2) {
    both_ends(2);
  } else if (size) {
    *to = *from;
  }
}

// Text that is copied very often. Short text is copied as one word, without regard to its length.
class Snippet {
 public:
  // How many bytes past the text `write` may overwrite.
  static constexpr size_t kSlack = 16;

  explicit Snippet(std::string_view text) : text_(text) { text.copy(start_, kSlack); }

  size_t size() const { return text_.size(); }
  char* write(char* to) const {
    const std::string_view text = text_;
    if (text.size() <= kSlack) {
      std::memcpy(to, start_, kSlack);
    } else {
      std::memcpy(to, text.data(), text.size());
    }
    return to + text.size();
  }

 private:
  std::string_view text_;
  char start_[kSlack] = {};
};

class Buffer {
 public:
  Buffer() = default;
  Buffer(Buffer&& other) noexcept { swap(other); }
  Buffer& operator=(Buffer&& other) noexcept {
    swap(other);
    return *this;
  }
  ~Buffer() { std::free(start_); }

  char* data() const { return start_; }
  size_t size() const { return size_t(end_ - start_); }
  size_t capacity() const { return size_t(limit_ - start_); }
  std::string_view view() const { return {start_, size()}; }

  // The end of the contents, with room for `bytes` after it. Say what was used with `commit`.
  char* reserve(size_t bytes) {
    if (size_t(limit_ - end_) <= bytes) [[unlikely]]
      grow(bytes);
    return end_;
  }
  // The same for a writer that has got as far as `end` without committing.
  char* reserve_after(char* end, size_t bytes) {
    if (size_t(limit_ - end) > bytes) [[likely]]
      return end;
    commit(end);
    return reserve(bytes);
  }
  void commit(char* end) { end_ = end; }
  char* extend(size_t bytes) { return std::exchange(end_, reserve(bytes) + bytes); }
  void truncate(size_t size) { end_ = start_ + size; }

  void put(char byte) { *extend(1) = byte; }
  void put(std::string_view bytes) { copy_text(extend(bytes.size()), bytes); }

 private:
  void swap(Buffer& other) {
    std::swap(start_, other.start_);
    std::swap(end_, other.end_);
    std::swap(limit_, other.limit_);
  }

  [[gnu::noinline]] void grow(size_t bytes) {
    const size_t used = size(), wanted = std::max(used + bytes + 64, 2 * capacity());
    char* moved = static_cast<char*>(std::realloc(start_, wanted));
    if (!moved) throw std::bad_alloc();
    start_ = moved;
    end_ = moved + used;
    limit_ = moved + wanted;
  }

  char *start_ = nullptr, *end_ = nullptr, *limit_ = nullptr;
};

}  // namespace hrrs
