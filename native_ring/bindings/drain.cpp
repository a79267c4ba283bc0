#include "bindings/module.hpp"

void hrrs::bind_drain(nanobind::module_&) {}
