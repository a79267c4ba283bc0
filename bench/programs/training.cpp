// training EVENTS: spans shaped like a training loop's, with parents, fields and GPU work.
// Times are made up, so that they are even however the machine behaves.
#include <hrrstream.h>

#include <cstdlib>
#include <string>
#include <vector>

namespace {

constexpr int kLayers = 33;  // a step is then 100 events
uint64_t state = 1;

int64_t between(int64_t least, int64_t most) {
  state = state * 6364136223846793005 + 1442695040888963407;
  return least + static_cast<int64_t>(state >> 33) % (most - least);
}

hrrs_event event(const char* name, const char* category, const hrrs_field* field = nullptr) {
  hrrs_event made = {};
  made.name = hrrs_cstr(name);
  made.category = hrrs_cstr(category);
  made.fields = field;
  made.field_count = field != nullptr;
  return made;
}

}  // namespace

int main(int, char** argv) {
  std::vector<std::string> kernels;
  for (int layer = 0; layer < kLayers; ++layer) kernels.push_back("gemm_" + std::to_string(layer));
  const char* streams[] = {"GPU 0 stream 7", "GPU 0 stream 8"};
  int64_t now = 1'700'000'000'000'000'000;
  for (int64_t step = 0, steps = std::atoll(argv[1]) / 100; step < steps; ++step) {
    const hrrs_field step_field = hrrs_int("step", step);
    const hrrs_event step_event = event("step", "user", &step_field);
    hrrs_span step_span, layer_span;
    const hrrs_id step_id = hrrs_begin_at(&step_span, &step_event, now);
    for (int layer = 0; layer < kLayers; ++layer) {
      const hrrs_field layer_field = hrrs_int("layer", layer);
      hrrs_event layer_event = event("layer", "user", &layer_field);
      hrrs_event launch = event("cudaLaunchKernel", "cuda");
      hrrs_event kernel = event(kernels[layer].c_str(), "kernel");
      layer_event.parent = step_id;
      launch.parent = hrrs_begin_at(&layer_span, &layer_event, now += between(100, 900));
      const int64_t launched = now + between(4000, 9000);
      kernel.parent = hrrs_record(&launch, now + 500, launched);
      kernel.track = hrrs_cstr(streams[layer % 2]);
      hrrs_record(&kernel, launched + 2000, launched + between(3000, 12000));
      hrrs_end_at(&layer_span, now = launched + between(100, 900), nullptr, 0);
    }
    hrrs_end_at(&step_span, now += 1000, nullptr, 0);
  }
}
