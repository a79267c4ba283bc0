#include "producer/retirement.hpp"

namespace hrrs::producer {
namespace {

// An id has one possible place, and an id whose place is taken is skipped. That needs no lock.
// A place is 0, or the id's high 35 bits, 4 bits of slots and a 25-bit count.
constexpr int kPlaceBits = 17, kCountBits = 25, kTagShift = kCountBits + kSlots;
constexpr uint64_t kMaxCount = (1u << kCountBits) - 1;
constexpr size_t kTableBytes = sizeof(Word64) << kPlaceBits;

std::atomic<Word64*> table;

uint64_t tag_of(hrrs_id id) { return id >> (kPlaceBits + 1); }

Word64* place_of(hrrs_id id) {
  Word64* places = table.load(acquire);  // pairs with the release in start_counting
  return places ? &places[id / 2 % (1u << kPlaceBits)] : nullptr;
}

// Returns the place's former word, or 0 if it does not hold this id.
template <typename Change>
uint64_t update(hrrs_id id, Change change) {
  Word64* place = place_of(id);
  uint64_t word = place ? place->load(relaxed) : 0;
  do {
    if (!word || word >> kTagShift != tag_of(id)) return 0;
    // A count that has reached the top stays there: better never to retire than too early.
    if ((word & kMaxCount) == kMaxCount) break;
    // Pairs with itself: whoever drops the last reference has every holder's records before it.
  } while (!place->compare_exchange_weak(word, change(word), std::memory_order_acq_rel, relaxed));
  return word;
}

}  // namespace

bool start_counting(hrrs_id id, uint32_t slots) {
  if (!place_of(id)) {
    const Lock lock;
    if (!table.load(relaxed)) {
      table.store(static_cast<Word64*>(map_private(kTableBytes)), release);  // pairs with place_of
    }
  }
  Word64* place = place_of(id);
  uint64_t empty = 0;
  return place && place->compare_exchange_strong(
                      empty, tag_of(id) << kTagShift | uint64_t(slots) << kCountBits | 1, relaxed);
}

bool add_reference(hrrs_id id) {
  return !is_counted(id) || update(id, [](uint64_t word) { return word + 1; });
}

uint32_t drop_reference(hrrs_id id) {
  if (!is_counted(id)) return 0;
  const uint64_t before =
      update(id, [](uint64_t word) { return (word & kMaxCount) == 1 ? 0 : word - 1; });
  return (before & kMaxCount) == 1 ? before >> kCountBits & kSlotBits : 0;
}

void forget_references() {
  if (Word64* places = table.load(relaxed)) blank_out(places, kTableBytes);
}

}  // namespace hrrs::producer
