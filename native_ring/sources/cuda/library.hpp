// Finds the CUPTI that the program itself uses, or would.
#pragma once

#include <string>

#include "sources/cuda/abi.hpp"

namespace hrrs::cuda {

struct Library {
  Cupti cupti{};
  void* handle = nullptr;
  std::string path;
  std::string problem;  // for the user; empty if `cupti` can be used
};

Library load_cupti();

std::string describe(const Cupti& cupti, Result result);

}  // namespace hrrs::cuda
