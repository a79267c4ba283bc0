// Finds libraries that the program has loaded, whatever their scope. Only the C library is used.
#pragma once

#include <dlfcn.h>
#include <limits.h>
#include <link.h>

#include <cstring>

namespace hrrs::sources {

// Opens the first loaded library whose file name starts with `prefix`, or returns null. The handle
// is never closed, so pointers into the library outlive the program's own dlclose.
inline void* open_loaded(const char* prefix) {
  struct Search {
    const char* prefix;
    char path[PATH_MAX];
  } search{prefix, {}};
  // dlopen is left until after the walk: the two take the loader's locks in opposite orders.
  bool found = dl_iterate_phdr(
      [](dl_phdr_info* library, size_t, void* data) {
        auto& search = *static_cast<Search*>(data);
        const char* slash = strrchr(library->dlpi_name, '/');
        const char* name = slash ? slash + 1 : library->dlpi_name;
        if (strncmp(name, search.prefix, strlen(search.prefix)) != 0) return 0;
        strncpy(search.path, library->dlpi_name, sizeof search.path - 1);
        return 1;
      },
      &search);
  return found ? dlopen(search.path, RTLD_LAZY | RTLD_NOLOAD) : nullptr;
}

// Changes whenever a library is loaded, so that a failed search need not be repeated before then.
inline unsigned long long libraries_ever_loaded() {
  unsigned long long count = 0;
  dl_iterate_phdr(
      [](dl_phdr_info* library, size_t, void* count) {
        *static_cast<unsigned long long*>(count) = library->dlpi_adds;
        return 1;
      },
      &count);
  return count;
}

template <typename Function>
bool bind(Function*& function, void* library, const char* name) {
  function = reinterpret_cast<Function*>(dlsym(library, name));
  return function != nullptr;
}

}  // namespace hrrs::sources
