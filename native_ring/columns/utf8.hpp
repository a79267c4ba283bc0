// Checking and mending UTF-8, which Arrow readers and JSON both insist on.
#pragma once

#include <string>
#include <string_view>

namespace hrrs {

bool is_utf8(std::string_view bytes);

// `bytes` with U+FFFD for each ill-formed part, exactly as Python's errors="replace" gives.
std::string mend_utf8(std::string_view bytes);

}  // namespace hrrs
