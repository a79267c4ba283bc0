// Reference counts of correlation ids, kept only while a collector asks for retirement.
// Counted ids are odd and all others even, so that "never counted" differs from "retired".
#pragma once

#include "producer/state.hpp"

namespace hrrs::producer {

constexpr bool is_counted(hrrs_id id) { return id % 2; }

// Starts an odd id at one reference, on behalf of `slots`. False if its place is taken.
bool start_counting(hrrs_id id, uint32_t slots);

// False if a counted id has retired.
bool add_reference(hrrs_id id);

// Returns the slots to tell if this was the last reference, else 0.
uint32_t drop_reference(hrrs_id id);

void forget_references();

}  // namespace hrrs::producer
