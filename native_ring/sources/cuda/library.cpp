#include "sources/cuda/library.hpp"

#include <glob.h>
#include <hrrstream.h>

#include <cstdio>
#include <cstdlib>

#include "sources/common/loaded.hpp"

namespace hrrs::cuda {
namespace {

using sources::bind;
using sources::open_loaded;

std::string path_of(void* handle) {
  link_map* library = nullptr;
  return dlinfo(handle, RTLD_DI_LINKMAP, &library) == 0 ? library->l_name : "";
}

std::string directory_of(const std::string& path) { return path.substr(0, path.rfind('/') + 1); }

std::string without_wildcards(const std::string& path) {
  std::string escaped;
  for (char character : path) {
    if (strchr("\\*?[", character)) escaped += '\\';
    escaped += character;
  }
  return escaped;
}

// Tries the newest first. `pattern` is a file name below `directory`.
void* open_matching(const std::string& directory, const std::string& pattern) {
  glob_t found{};
  void* handle = nullptr;
  if (glob((without_wildcards(directory) + pattern).c_str(), 0, nullptr, &found) == 0) {
    for (size_t index = found.gl_pathc; index-- && !handle;) {
      handle = dlopen(found.gl_pathv[index], RTLD_NOW);
    }
  }
  globfree(&found);
  return handle;
}

// A CUPTI that is newer than the driver cannot trace, so its major version is the limit.
int newest_usable_major() {
  int (*get_version)(int*) = nullptr;
  void* driver = open_loaded("libcuda.so");
  int version = 0;
  bool known = driver && bind(get_version, driver, "cuDriverGetVersion") && !get_version(&version);
  return known && version < 13000 ? 12 : 13;
}

void* open_beside_runtime() {
  void* runtime = open_loaded("libcudart");
  if (!runtime) return nullptr;
  std::string path = path_of(runtime);
  size_t version = path.rfind(".so.");
  std::string name = "libcupti.so." + (version == path.npos ? "*" : path.substr(version + 4, 2));
  // A toolkit, conda or CUDA 13's wheels; CUDA 12's wheels; older toolkits.
  for (const char* place :
       {"", "../../cuda_cupti/lib/", "../extras/CUPTI/lib64/", "../../../extras/CUPTI/lib64/"}) {
    if (void* handle = open_matching(directory_of(path), place + name)) return handle;
  }
  return nullptr;
}

void* open_installed(const std::string& name) {
  if (void* handle = dlopen(name.c_str(), RTLD_NOW)) return handle;
  if (Dl_info self; dladdr(reinterpret_cast<void*>(&load_cupti), &self)) {
    std::string site_packages = directory_of(self.dli_fname) + "../../";
    if (void* handle = open_matching(site_packages, "nvidia/*/lib/" + name)) return handle;
  }
  const char* toolkits[] = {getenv("CUDA_HOME"), getenv("CUDA_PATH"), "/usr/local/cuda"};
  for (const char* toolkit : toolkits) {
    for (const char* place : {"/lib64/", "/extras/CUPTI/lib64/"}) {
      if (void* handle = toolkit ? open_matching(toolkit, place + name) : nullptr) return handle;
    }
  }
  return nullptr;
}

void* open_cupti(std::string& problem) {
  // Two copies in one process would be rival clients, so the program's own comes first.
  if (void* handle = open_loaded("libcupti")) return handle;
  if (const char* chosen = getenv("HRRSTREAM_CUPTI"); chosen && *chosen) {
    void* handle = dlopen(chosen, RTLD_NOW);
    if (!handle) problem = std::string("HRRSTREAM_CUPTI cannot be loaded: ") + dlerror();
    return handle;
  }
  if (void* handle = open_beside_runtime()) return handle;
  int newest = newest_usable_major();
  for (int major = newest; major >= 12; --major) {
    if (void* handle = open_installed("libcupti.so." + std::to_string(major))) return handle;
  }
  problem = std::string("no CUPTI library was found; `pip install nvidia-cuda-cupti") +
            (newest == 12 ? "-cu12" : "") + "`, or set HRRSTREAM_CUPTI to a libcupti.so";
  return nullptr;
}

bool bind_all(Cupti& cupti, void* handle) {
  return bind(cupti.get_version, handle, "cuptiGetVersion") &&
         bind(cupti.describe, handle, "cuptiGetResultString") &&
         bind(cupti.get_timestamp, handle, "cuptiGetTimestamp") &&
         bind(cupti.register_buffer_callbacks, handle, "cuptiActivityRegisterCallbacks") &&
         bind(cupti.set_attribute, handle, "cuptiActivitySetAttribute") &&
         bind(cupti.enable, handle, "cuptiActivityEnable") &&
         bind(cupti.disable, handle, "cuptiActivityDisable") &&
         bind(cupti.flush, handle, "cuptiActivityFlushAll") &&
         bind(cupti.next_record, handle, "cuptiActivityGetNextRecord") &&
         bind(cupti.take_dropped, handle, "cuptiActivityGetNumDroppedRecords") &&
         bind(cupti.subscribe, handle, "cuptiSubscribe") &&
         bind(cupti.unsubscribe, handle, "cuptiUnsubscribe") &&
         bind(cupti.enable_callback, handle, "cuptiEnableCallback") &&
         bind(cupti.callback_name, handle, "cuptiGetCallbackName");
}

}  // namespace

Library load_cupti() {
  Library library;
  if ((library.handle = open_cupti(library.problem))) {
    library.path = path_of(library.handle);
    uint32_t version = 0;
    if (bind_all(library.cupti, library.handle) && library.cupti.get_version(&version)) {
      library.problem =
          library.path + " cannot work with this driver; use a CUPTI no newer than it";
    } else if (version < kFirstVersion || version >= kFirstUnknownVersion) {
      library.problem = library.path + " is not the CUPTI of CUDA 12 or 13 (its version is " +
                        std::to_string(version) + "); use one of those";
    }
  }
  dlerror();
  return library;
}

std::string describe(const Cupti& cupti, Result result) {
  const char* text = nullptr;
  cupti.describe(result, &text);
  return text ? text : "error " + std::to_string(result);
}

// For `doctor`: whether the source can work, with the CUPTI it would use or what is missing.
extern "C" HRRS_API int hrrs_cuda_probe(char* text, size_t size) {
  if (!dlopen("libcuda.so.1", RTLD_NOW)) {
    snprintf(text, size, "no NVIDIA driver (libcuda.so.1) was found; run on a machine with a GPU");
    return 0;
  }
  Library library = load_cupti();
  snprintf(text, size, "%s", (library.problem.empty() ? library.path : library.problem).c_str());
  return library.problem.empty();
}

}  // namespace hrrs::cuda
