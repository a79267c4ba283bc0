#include "importing/event_log.hpp"

#include <array>

namespace hrrs::importing {
namespace {

constexpr auto kCrc32Table = [] {
  std::array<uint32_t, 256> table;
  for (uint32_t byte = 0; byte < table.size(); ++byte) {
    uint32_t remainder = byte;
    for (int bit = 0; bit < 8; ++bit) remainder = remainder >> 1 ^ (remainder & 1) * 0xEDB88320;
    table[byte] = remainder;
  }
  return table;
}();

uint32_t extend_crc32(uint32_t state, uint64_t little_endian, int bytes) {
  for (; bytes--; little_endian >>= 8) {
    state = kCrc32Table[uint8_t(state ^ little_endian)] ^ state >> 8;
  }
  return state;
}

}  // namespace

Key Key::of(std::string_view text) {
  // This is FNV-1a. The top bit keeps the result apart from numbers.
  constexpr __uint128_t kPrime = (__uint128_t{1} << 88) + 0x13B;
  __uint128_t hash = __uint128_t{0x6C62272E07BB0142} << 64 | 0x62B821756295C58D;
  for (const uint8_t byte : text) hash = (hash ^ byte) * kPrime;
  return {uint64_t(hash >> 64) | uint64_t{1} << 63, uint64_t(hash)};
}

uint32_t digest_of(int64_t ts, int64_t dur, std::string_view body) {
  constexpr uint64_t kAdlerModulus = 65521;
  uint64_t sum = 1;
  for (const uint8_t byte : body) sum += byte;
  const uint32_t of_times = extend_crc32(extend_crc32(~0u, uint64_t(ts), 8), uint64_t(dur), 8);
  return ~extend_crc32(of_times, sum % kAdlerModulus, 2) >> 2;
}

}  // namespace hrrs::importing
