#include "sources/cuda/callbacks.hpp"

#include <algorithm>
#include <string_view>
#include <utility>

namespace hrrs::cuda {
namespace {

// Questions that the library answers at once. Frameworks ask several for each launch.
constexpr std::string_view kUntracedPrefixes[] = {
    "__cuda",
    "cudaGet",
    "cudaPeekAtLastError",
    "cudaDeviceGet",
    "cudaDriverGetVersion",
    "cudaRuntimeGetVersion",
    "cudaStreamGet",
    "cudaStreamIsCapturing",
    "cudaFuncGet",
    "cudaPointerGet",
    "cudaOccupancy",
    "cudaCreateChannelDesc",
    "cudaThreadExchange",
    "cuGet",
    "cuCtxGet",
    "cuCtxSetCurrent",
    "cuCtxPushCurrent",
    "cuCtxPopCurrent",
    "cuDeviceGet",
    "cuDevicePrimaryCtxGetState",
    "cuDriverGetVersion",
    "cuStreamGet",
    "cuStreamIsCapturing",
    "cuFuncGet",
    "cuKernelGet",
    "cuPointerGet",
    "cuOccupancy",
    "cuThreadExchange",
    "cuTensorMapEncode",
};

// "cudaMemcpy_ptds_v7000" is cudaMemcpy as of CUDA 7, for the per-thread default stream.
std::string_view plain_name(std::string_view name) { return name.substr(0, name.find('_', 2)); }

bool makes_work(std::string_view name) {
  return std::ranges::any_of(std::array{"Launch", "Memcpy", "Memset"},
                             [&](const char* word) { return name.find(word) != name.npos; });
}

Guard guard_of(std::string_view name) {
  auto has = [&](const char* word) { return name.find(word) != name.npos; };
  if (has("GraphInstantiate")) return Guard::kInstantiation;
  constexpr std::array kUses{"GraphLaunch", "GraphUpload", "GraphExecUpdate", "GraphExecDestroy"};
  if (std::ranges::any_of(kUses, has)) return Guard::kUse;
  constexpr std::array kContextCalls{"CtxCreate",         "CtxDestroy",      "PrimaryCtxRetain",
                                     "PrimaryCtxRelease", "PrimaryCtxReset", "DeviceReset"};
  return std::ranges::any_of(kContextCalls, has) ? Guard::kContext : Guard::kNone;
}

}  // namespace

void Callbacks::learn_functions() {
  for (Domain domain : {kDriverApi, kRuntimeApi}) {
    for (uint32_t id = 1; id < kMaxCallbackId; ++id) {
      const char* full_name = nullptr;
      if (cupti_.callback_name(domain, id, &full_name) != kSuccess || !full_name) continue;
      std::string_view name = plain_name(full_name);
      auto begins = [&](std::string_view prefix) { return name.starts_with(prefix); };
      if (!begins("cu") || std::ranges::any_of(kUntracedPrefixes, begins)) continue;
      functions_[domain == kRuntimeApi][id] = {{std::string(name), makes_work(name)},
                                               guard_of(name)};
    }
  }
}

Result Callbacks::set(bool traced_calls, bool guarded_calls) {
  if (traced_calls == traced_calls_ && guarded_calls == guarded_calls_) return kSuccess;
  if (!subscriber_) {
    if (Result result = cupti_.subscribe(&subscriber_, on_call, this)) {
      subscriber_ = nullptr;
      return result;
    }
    if (!std::exchange(learnt_, true)) learn_functions();
  }
  if (traced_calls && !traced_calls_) api_calls_.forget_open_calls();
  const bool had_traced_calls = traced_calls_.exchange(traced_calls);
  const bool had_guarded_calls = guarded_calls_.exchange(guarded_calls);
  if (!traced_calls && !guarded_calls) {
    cupti_.unsubscribe(std::exchange(subscriber_, nullptr));
    return kSuccess;
  }
  Result error = kSuccess;
  for (Domain domain : {kDriverApi, kRuntimeApi}) {
    for (uint32_t id = 1; id < kMaxCallbackId; ++id) {
      const Function& function = functions_[domain == kRuntimeApi][id];
      const bool is_guarded = function.guard != Guard::kNone;
      const bool on = traced_calls || (guarded_calls && is_guarded);
      const bool was_on = had_traced_calls || (had_guarded_calls && is_guarded);
      if (function.name.empty() || on == was_on) continue;
      const Result result = cupti_.enable_callback(on, subscriber_, domain, id);
      if (result != kSuccess && guarded_calls && is_guarded) error = result;
    }
  }
  return error;
}

void Callbacks::on_call(void* data, Domain domain, uint32_t id, const ApiCall* call) {
  auto& self = *static_cast<Callbacks*>(data);
  if ((domain != kDriverApi && domain != kRuntimeApi) || id >= kMaxCallbackId || self.abandoned_) {
    return;
  }
  const Function& function = self.functions_[domain == kRuntimeApi][id];
  const bool enters = call->site == kEnter;
  if (function.guard != Guard::kNone && self.guarded_calls_) {
    enters ? self.kinds_.enter(function.guard) : self.kinds_.leave(function.guard);
  }
  if (self.traced_calls_) {
    enters ? self.api_calls_.enter(function, *call) : self.api_calls_.leave(function, *call);
  }
}

}  // namespace hrrs::cuda
