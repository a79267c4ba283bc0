// Reads back what `put_numbers_frame` mostly writes. The library takes each value as a sequence of
// its own, which costs more than all the rest of a query on that column.
#pragma once

#include <span>
#include <string_view>

namespace hrrs {

// Fills `out` exactly as zstd would. False for any other frame, which is then the library's to read
// or refuse.
bool read_numbers_frame(std::string_view frame, std::span<char> out);

}  // namespace hrrs
