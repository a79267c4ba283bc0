// A stable sort for what is mostly in order already, as spans are in the order of their ends.
#pragma once

#include <algorithm>
#include <vector>

namespace hrrs {

// Takes out the items that come too late, sorts those in the same way, and merges them back.
template <typename Item, typename Less>
void sort_nearly_sorted(std::vector<Item>& items, Less less) {
  auto kept = std::is_sorted_until(items.begin(), items.end(), less);
  if (kept == items.end()) return;
  std::vector<Item> strays;
  for (auto item = kept; item != items.end(); ++item) {
    if (less(*item, kept[-1])) {
      strays.push_back(*item);
    } else {
      *kept++ = *item;
    }
  }
  if (strays.size() > items.size() / 8 * 7) {
    std::stable_sort(strays.begin(), strays.end(), less);
  } else {
    sort_nearly_sorted(strays, less);
  }
  for (auto to = items.end(), stray = strays.end(); stray != strays.begin();) {
    *--to = kept != items.begin() && less(stray[-1], kept[-1]) ? *--kept : *--stray;
  }
}

}  // namespace hrrs
