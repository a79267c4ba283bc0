// Decodes the zstd frames that `put_numbers_frame` usually writes. libzstd would execute one
// sequence for each value, which costs more than all the rest of a query on that column.
#pragma once

#include <span>
#include <string_view>

namespace hrrs {

// Fills `out` with the content. Returns false for a frame of any other form, which the
// caller must then give to libzstd.
bool read_numbers_frame(std::string_view frame, std::span<char> out);

}  // namespace hrrs
