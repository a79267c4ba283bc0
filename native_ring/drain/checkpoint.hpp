// Saves and loads plain state. A type lists its members once, in `each(visit)`, for both ways.
#pragma once

#include <cstring>
#include <stdexcept>
#include <string>
#include <type_traits>

namespace hrrs::drain {

struct Saver {
  std::string bytes;

  template <typename... Values>
  void operator()(Values&... values) {
    (save(values), ...);
  }

 private:
  template <typename T>
  void save(T& value) {
    if constexpr (requires { value.each(*this); }) {
      value.each(*this);
    } else if constexpr (std::is_trivially_copyable_v<T>) {
      bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
    } else {
      size_t size = value.size();
      save(size);
      for (auto& item : value) save(item);
    }
  }
};

struct Loader {
  std::string_view bytes;

  template <typename... Values>
  void operator()(Values&... values) {
    (load(values), ...);
  }

 private:
  void require(size_t size) const {
    if (size > bytes.size()) throw std::runtime_error("the checkpoint is damaged");
  }

  template <typename T>
  void load(T& value) {
    if constexpr (requires { value.each(*this); }) {
      value.each(*this);
    } else if constexpr (std::is_trivially_copyable_v<T>) {
      require(sizeof value);
      std::memcpy(&value, bytes.data(), sizeof value);
      bytes.remove_prefix(sizeof value);
    } else {
      size_t size;
      load(size);
      require(size);
      value.resize(size);
      for (auto& item : value) load(item);
    }
  }
};

}  // namespace hrrs::drain
