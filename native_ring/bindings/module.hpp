#pragma once

#include <nanobind/nanobind.h>

namespace hrrs {

// Binds Table, which crosses into Python as std::shared_ptr<Table> and is then never changed.
void bind_columns(nanobind::module_& module);
void bind_drain(nanobind::module_& module);
void bind_analysis(nanobind::module_& module);
void bind_digest(nanobind::module_& module);
void bind_importing(nanobind::module_& module);
void bind_checksum(nanobind::module_& module);
void bind_heap(nanobind::module_& module);

}  // namespace hrrs
