// Speeds up CRC-32, which in zlib takes as long as writing the bytes to a file does.
#include <nanobind/ndarray.h>

#include <cstdint>
#include <cstring>

#include "bindings/module.hpp"

#if defined(__x86_64__)
#include <immintrin.h>
#endif

namespace nb = nanobind;

namespace hrrs {
namespace {

constexpr size_t kBlock = 64;

#if defined(__x86_64__)
// Multiplying by x^(512+32) and x^(512-32) modulo the polynomial moves 16 bytes one block on
// without changing the remainder. Inverting the first word stands for the CRC's initial state.
[[gnu::target("pclmul")]] void fold(const uint8_t* data, size_t blocks, uint8_t* folded) {
  const __m128i powers = _mm_set_epi64x(0x01c6e41596, 0x0154442bd4);
  __m128i lanes[4];
  std::memcpy(lanes, data, kBlock);
  lanes[0] = _mm_xor_si128(lanes[0], _mm_cvtsi32_si128(-1));
  for (size_t block = 1; block < blocks; ++block) {
    const auto* next = reinterpret_cast<const __m128i*>(data + block * kBlock);
    // The bindings are optimized for size, which would leave the lanes in memory.
#pragma GCC unroll 4
    for (int i = 0; i < 4; ++i) {
      const __m128i moved = _mm_xor_si128(_mm_clmulepi64_si128(lanes[i], powers, 0x00),
                                          _mm_clmulepi64_si128(lanes[i], powers, 0x11));
      lanes[i] = _mm_xor_si128(moved, _mm_loadu_si128(next + i));
    }
  }
  std::memcpy(folded, lanes, kBlock);
}
#endif

nb::object fold_crc32([[maybe_unused]] nb::ndarray<nb::ro, uint8_t, nb::c_contig> data) {
#if defined(__x86_64__)
  if (data.size() >= kBlock && __builtin_cpu_supports("pclmul")) {
    uint8_t folded[2 * kBlock];
    const size_t tail = data.size() % kBlock;
    {
      nb::gil_scoped_release unlocked;
      fold(data.data(), data.size() / kBlock, folded);
    }
    std::memcpy(folded + kBlock, data.data() + data.size() - tail, tail);
    return nb::bytes(folded, kBlock + tail);
  }
#endif
  return nb::none();
}

}  // namespace

void bind_checksum(nb::module_& module) { module.def("fold_crc32", fold_crc32); }

}  // namespace hrrs
