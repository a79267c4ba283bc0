// hrrstream._native: the collector's and the readers' native half. Traced programs never load it.
#include "bindings/module.hpp"

NB_MODULE(_native, module) {
  // Daemon threads may hold batches at exit, and that is nothing to tell the user about.
  nanobind::set_leak_warnings(false);
  hrrs::bind_columns(module);
  hrrs::bind_drain(module);
  hrrs::bind_analysis(module);
  hrrs::bind_digest(module);
  hrrs::bind_importing(module);
  hrrs::bind_checksum(module);
  hrrs::bind_heap(module);
}
