#include <malloc.h>

#include "bindings/module.hpp"

void hrrs::bind_heap(nanobind::module_& module) {
  // glibc hands each freed column back to the kernel, and faulting it in again costs more than
  // decoding it. This is process-wide, so it is for our own command and never for a host.
  module.def("keep_freed_columns", [] {
    mallopt(M_MMAP_THRESHOLD, 32 << 20);
    mallopt(M_TRIM_THRESHOLD, 64 << 20);
  });
}
