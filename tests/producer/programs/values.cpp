// Every kind of value that the macros take, sound or not.
#include <cerrno>
#include <cmath>
#include <hrrstream.hpp>
#include <string>

enum class Colour { red, green };

int main() {
  errno = EDOM;
  const char* none = nullptr;
  HRRS_SPAN("outer", "depth", 1);
  for (uint64_t large : {uint64_t(5), uint64_t(6), UINT64_MAX}) {
    HRRS_MARK("numbers", "int", -3, "large", large, "real", 0.5f);
  }
  HRRS_MARK("kinds", "yes", true, "colour", Colour::green, "none", none, "null", nullptr, "nan",
            NAN, "string", std::string("a\0\"b", 4), "pointer", reinterpret_cast<void*>(16));
  HRRS_MARK("bad \xff name", "bad \xfe key", "bad \xc3 text");
  HRRS_MARK("huge", "before", "kept", "huge", std::string(5 << 20, 'x'), "after", 2);
  HRRS_MARK(std::string(100000, 'n'));
  HRRS_MARK("twice", "key", 1, "key", 2);
  HRRS_MARK("many", "a", 1, "b", 2, "c", 3, "d", 4, "e", 5, "f", 6, "g", 7, "h", 8, "i", 9, "j", 10,
            "k", 11, "l", 12, "m", 13, "n", 14.5);
  char buffer[] = "buffer 0";
  for (; buffer[7] < '2'; ++buffer[7]) HRRS_MARK(buffer);
  for (int n = 0; n < 2; ++n) HRRS_COUNTER(n ? "odd" : "eve", n);
  return errno != EDOM;
}
