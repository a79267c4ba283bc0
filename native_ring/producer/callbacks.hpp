// Synchronous callbacks at the begin and end of spans.
#pragma once

#include "producer/encoding.hpp"

namespace hrrs::producer {

// What the callbacks of one span are told, kept from its begin to its end.
struct Call;

bool any_callbacks();
bool has_callbacks(std::string_view category);

Call* prepare_call(const Draft& begin, std::string_view descriptor);

// Both run outside any emit, so that callbacks may emit. The second frees the call.
void run_enter_callbacks(Call* call);
void run_exit_callbacks(Call* call);

}  // namespace hrrs::producer
