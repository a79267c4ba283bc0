// The bounded table of interned names, and where each name's events go.
#pragma once

#include "producer/state.hpp"

namespace hrrs::producer {

// Null once the table is full; the descriptor then travels with each event.
const hrrs_site* intern(std::string_view descriptor, uint32_t keys);

// Route bits for a descriptor that is in no table.
uint32_t find_route(const Thread& thread, std::string_view descriptor);

// Works out a site's Route bits for this epoch, and gives its name to the sessions that want it.
uint32_t renew_route(const Thread& thread, const hrrs_site& site);

inline uint32_t route_of(const Thread& thread, const hrrs_site& site) {
  // Pairs with the release in renew_route, so a record never gets ahead of its name.
  const uint64_t route = site.route.load(acquire);
  return route >> 32 == thread.epoch ? uint32_t(route) : renew_route(thread, site);
}

}  // namespace hrrs::producer
