// rare EVENTS: spans with two integers, under 16 common names and two rare ones.
// Every 1,000th is a `flush`. Rank 0 alone has a `checkpoint`, of the category `io`, at its end.
#include <hrrstream.h>

#include <cstdlib>
#include <string>
#include <vector>

int main(int, char** argv) {
  std::vector<std::string> names;
  for (int number = 0; number < 16; ++number) names.push_back("event" + std::to_string(number));
  const char* rank = std::getenv("RANK");
  uint64_t state = 1;
  for (int64_t a = 0, events = std::atoll(argv[1]); a < events; ++a) {
    state = state * 6364136223846793005 + 1442695040888963407;
    const bool saves = a == events - 1 && rank && !std::atoi(rank);
    const hrrs_field fields[] = {hrrs_int("a", a), hrrs_int("b", state >> 48)};
    hrrs_event event = {};
    event.name = hrrs_cstr(saves ? "checkpoint" : a % 1000 ? names[a % 16].c_str() : "flush");
    event.category = hrrs_cstr(saves ? "io" : "user");
    event.fields = fields;
    event.field_count = 2;
    hrrs_span span;
    hrrs_begin(&span, &event);
    hrrs_end(&span, nullptr, 0);
  }
}
