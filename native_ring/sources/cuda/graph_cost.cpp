#include "sources/cuda/graph_cost.hpp"

#include <utility>

#include "producer/internal.h"

namespace hrrs::cuda {
namespace {

// Tracing a node was measured to cost 1 to 2 us, which is up to 2% of one that takes this long.
constexpr int64_t kLongNodeNs = 100'000;
constexpr int64_t kFewestNodes = 100;

constexpr char kUseAnOption[] =
    "tracing every kernel inside CUDA graphs has been slowing them, and they can stay slower until "
    "the process ends. `--cuda-graphs whole` records one span a graph for much less, and "
    "`--cuda-sample 2s/60s` every kernel in bursts";
constexpr char kBeginEarlier[] =
    "CUDA graphs were traced kernel by kernel, which can slow them until the process ends. For "
    "--cuda-graphs or --cuda-sample to spare them, tracing must begin with that option before the "
    "program first uses CUDA, and needs CUPTI 12.5 or later";

}  // namespace

void GraphCost::add(GraphNodes nodes, Reason reason) {
  if (reason == kExpected || !nodes.count) return;
  if (std::exchange(reason_, reason) != reason) has_told_ = false;
  nodes_.count += nodes.count;
  nodes_.total_ns += nodes.total_ns;
  if (reason == kOptionCameLate || nodes_.count >= kFewestNodes) tell();
}

void GraphCost::close() {
  if (nodes_.count) tell();
  nodes_ = {};
  has_told_ = false;
}

void GraphCost::tell() {
  if (has_told_ || (reason_ == kNoOption && nodes_.total_ns / nodes_.count >= kLongNodeNs)) return;
  has_told_ = true;
  hrrs_private_notice("cuda", reason_ == kNoOption ? kUseAnOption : kBeginEarlier);
}

}  // namespace hrrs::cuda
