#include "bindings/module.hpp"

void hrrs::bind_columns(nanobind::module_&) {}
