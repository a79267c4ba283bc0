// Turns NVTX's structured payloads into MessagePack.
#pragma once

#include <span>
#include <string>

#include "sources/nvtx/registry.hpp"

namespace hrrs::nvtx {

struct Decoded {
  std::string packed;   // one value, or a list if there were several payloads
  std::string message;  // from an entry marked as the event's message
};

// A payload that cannot be read by its schema is kept as its bytes.
Decoded decode(Domain domain, std::span<const Payload> payloads);

}  // namespace hrrs::nvtx
