// Reaches a running program through its gate, with no signal and no ptrace.
#include <sys/file.h>

#include <filesystem>

#include "drain/drain.hpp"

namespace hrrs::drain {

using namespace shared;
namespace fs = std::filesystem;

namespace {

fs::path find_gate(pid_t pid) {
  const std::string descriptors = "/proc/" + std::to_string(pid) + "/fd";
  std::error_code error;
  fs::directory_iterator entry(descriptors, error);
  if (error) throw_errno(descriptors, error.value() == ENOENT ? ESRCH : error.value());
  for (; entry != fs::directory_iterator(); entry.increment(error)) {
    const std::string target = fs::read_symlink(entry->path(), error);
    if (target.starts_with(std::string("/memfd:") + Gate::kName)) return entry->path();
    if (error.value() == EACCES) throw_errno(descriptors, EACCES);
  }
  throw_errno(descriptors, ENOENT);
}

// A request stays pending while the program is quiet, even after its collector has left.
bool is_free(Gate::Request& request) {
  if (!request.pending.load(acquire)) return true;  // pairs with the release in attend_to_gate
  const std::string directory(request.directory, strnlen(request.directory, kMaxDirectory));
  return !is_locked((directory + "/control").c_str());
}

}  // namespace

void request_attach(pid_t pid, const std::string& directory) {
  if (directory.size() >= kMaxDirectory) throw_errno(directory, ENAMETOOLONG);
  const std::string path = find_gate(pid);
  const Descriptor file(open(path.c_str(), O_RDWR | O_CLOEXEC | O_NONBLOCK));
  if (!file) throw_errno(path);
  // The program refuses the buffers of any user but its own.
  if (file.private_size() < int64_t(sizeof(Gate))) throw_errno(path, EPERM);
  if (flock(file.get(), LOCK_EX)) throw_errno(path);
  const std::unique_ptr<Gate, void (*)(Gate*)> gate(
      static_cast<Gate*>(map_file(file.get(), sizeof(Gate))),
      [](Gate* mapped) { unmap_file(mapped, sizeof(Gate)); });
  if (!gate) throw_errno(path);
  if (gate->magic != kMagic || gate->version != kVersion) {
    throw std::invalid_argument("the program's hrrstream has shared-memory version " +
                                std::to_string(gate->version) + " and this one has " +
                                std::to_string(kVersion));
  }
  const auto request = std::ranges::find_if(gate->requests, is_free);
  if (request == std::end(gate->requests)) throw_errno(path, EBUSY);
  std::strcpy(request->directory, directory.c_str());
  // Both pair with attend_to_gate, which clears the word and then reads the requests.
  request->pending.store(1, std::memory_order_seq_cst);
  gate->word.fetch_or(Gate::kAttention, std::memory_order_seq_cst);
}

}  // namespace hrrs::drain
