// Compiles only if each call in sources/hip/calls.def is passed as AMD's header says.
#include <hip/hip_ext.h>
#include <hip/hip_runtime_api.h>

#include "same_layout.hpp"
#include "sources/hip/types.hpp"

using namespace hrrs::hip;

template <typename... Parameters>
using Call = int (*)(Parameters...);

#define TYPE(type, key) type
#define HIP_CALL(name, ...) static_assert(same_call<Call<HRRS_EACH(TYPE, __VA_ARGS__)>>(name));
#define HIP_CALL_AS(symbol, ...) HIP_CALL(__VA_ARGS__)
#define HIP_NEWER_CALL(...)
#include "sources/hip/calls.def"
