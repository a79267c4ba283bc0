// Connecting to collectors and leaving them.
#include <sys/file.h>
#include <sys/utsname.h>

#include <cstdlib>
#include <utility>

#include "producer/state.hpp"

namespace hrrs::producer {
namespace {

constexpr size_t kRingBytes = kNamesOffset + kMaxNameBytes;

// Another thread may be reading a session's mappings while it closes, so their addresses stay
// mapped: blank at first, then holding the slot's next session.
template <typename T>
T* settle(T* fresh, T* former, size_t bytes) {
  if (!former || mremap(fresh, bytes, bytes, MREMAP_MAYMOVE | MREMAP_FIXED, former) != former) {
    return fresh;
  }
  return former;
}

Control* map_control(const char* directory, IfDead if_dead) {
  if (!is_private_directory(directory)) return nullptr;
  if (if_dead == IfDead::kRefuse && !collector_is_alive(directory))
    return errno = ECONNREFUSED, nullptr;
  const Descriptor file((Path(directory) << "/control").c_str(), O_RDWR);
  if (file.private_size() < int64_t(sizeof(Control))) return errno = EPROTO, nullptr;
  auto* control = static_cast<Control*>(map_file(file.get(), sizeof(Control)));
  if (!control) return nullptr;
  // Pairs with the release that opens the collector's Control.
  const bool open = control->mode.load(acquire) != kClosed;
  if (open && control->magic == kMagic && control->version == kVersion &&
      control->half_bytes >= kMinHalfBytes && control->half_bytes <= kMaxHalfBytes) {
    return control;
  }
  unmap_file(control, sizeof(Control));
  return errno = open ? EPROTO : ECONNREFUSED, nullptr;
}

// Gives the finished file its name. A name that is taken is this pid's from before an exec.
bool claim_name(const char* directory, const char* draft) {
  const uint64_t known = runtime.process.load(relaxed);
  for (uint64_t process = known ? known : derive_process_id();;
       process = next_process_id(process)) {
    const bool linked = !link(draft, (Path(directory) << "/rings/" << process).c_str());
    if (linked) runtime.process.store(process, relaxed);
    if (linked || errno != EEXIST || known) return linked;
  }
}

Ring* make_ring(const char* directory, Control& control) {
  if (!take_allowance(control, kNamesOffset, Purpose::kNeed)) return nullptr;
  Path draft(directory);
  draft << "/draft-" << getpid() << "-" << read_cpu_counter();
  const Descriptor file(draft.c_str(), O_RDWR | O_CREAT | O_EXCL);
  if (!file) return nullptr;
  Ring* ring = nullptr;
  // Rings that nobody reads must not fill a small file system, which the job may need.
  const bool welcome = !is_long_unattended(control) || has_room_to_spare(file.get(), kNamesOffset);
  if (welcome && !fchmod(file.get(), 0600) && !flock(file.get(), LOCK_EX | LOCK_NB) &&
      reserve(file.get(), 0, kNamesOffset)) {
    ring = static_cast<Ring*>(map_file(file.get(), kRingBytes));
  }
  if (ring) {
    describe_process(*ring, control);
    // The collector may list the file before `arrivals` tells of it.
    ring->lanes.store(0, release);  // pairs with the acquire in RingReader::open
    if (!claim_name(directory, draft.c_str())) {
      unmap_file(ring, kRingBytes);
      ring = nullptr;
    }
  }
  unlink(draft.c_str());
  return ring;
}

LossSlot* claim_loss_slot(Control& control) {
  if (!runtime.process.load(relaxed)) runtime.process.store(derive_process_id(), relaxed);
  const uint32_t index = control.loss_slot_count.fetch_add(1, relaxed);
  const uint32_t last = std::size(control.loss_slots) - 1;
  LossSlot& slot = control.loss_slots[std::min(index, last)];
  uint64_t process = runtime.process.load(relaxed), nobody = 0;
  if (index < last) {
    describe_process(slot);
  } else {
    // An id of its own, or the counting would stop when the first of its users ends.
    process = next_process_id(~process);
  }
  slot.process.compare_exchange_strong(nobody, process, release);  // pairs with find_loss_slots
  return &slot;
}

bool add_ring(Session& session) {
  Ring* ring = make_ring(session.directory, *session.control);
  session.ring = ring ? settle(ring, session.ring, kRingBytes) : nullptr;
  if (!ring) return false;
  session.control->arrivals.fetch_add(1, release);  // pairs with the acquire in Drain::find_rings
  ring_doorbell(*session.control);
  return true;
}

void start_session(Session& session) {
  session.loss_slot = add_ring(session) ? nullptr : claim_loss_slot(*session.control);
  session.opened_ts = now_ns(CLOCK_REALTIME);
  session.names_reserved = session.growth = 0;
  // A job may start thousands of processes, and none should wait out a second for a dead collector.
  const uint32_t heartbeat = session.control->heartbeat.load(relaxed);
  errno = 0;
  const bool is_dead = !collector_is_alive(session.directory) && !is_shortage();
  session.dead_heartbeat.store(is_dead ? heartbeat + 1ull : 0, relaxed);
  session.serial.store(++runtime.last_serial, relaxed);
  publish_epoch();
}

template <typename Visit>
void for_each_inherited_directory(Visit visit) {
  for (const char* rest = secure_getenv("HRRSTREAM_BUFFERS"); rest && *rest;) {
    const size_t size = std::strcspn(rest, ":");
    if (size) visit(Path({rest, size}));
    rest += size + (rest[size] == ':');
  }
}

// Before an exec this pid may have had a ring with any of the collectors, not only the first.
void choose_unused_process_id() {
  uint64_t process = 0;
  for (bool taken = true; std::exchange(taken, false);) {
    for_each_inherited_directory([&](Path directory) {
      if (!process) process = derive_process_id();
      taken |= !access((directory << "/rings/" << process).c_str(), F_OK);
    });
    if (taken) process = next_process_id(process);
  }
  runtime.process.store(process, relaxed);
}

int find_session(std::string_view directory) {
  for (unsigned slot = 0; slot < kSlots; ++slot) {
    const Session& session = runtime.sessions[slot];
    if ((session.serial.load(relaxed) || session.inherited) && directory == session.directory) {
      return slot;
    }
  }
  return -1;
}

int find_free_slot() {
  for (unsigned slot = 0; slot < kSlots; ++slot) {
    const Session& session = runtime.sessions[slot];
    if (!session.serial.load(relaxed) && !session.inherited) return slot;
  }
  for (unsigned slot = 0; slot < kSlots; ++slot) {
    const Session& session = runtime.sessions[slot];
    if (session.inherited) continue;
    if (session.control->mode.load(relaxed) == kClosed || !collector_is_alive(session.directory)) {
      close_session(slot);
      return slot;
    }
  }
  return -1;
}

// The collector that a user named by its output, unless one of those that started us writes there.
void connect_to_output(const char* output) {
  char resolved[PATH_MAX];
  utsname system;
  if (!realpath(output, resolved) || uname(&system)) return;
  for (const Session& session : runtime.sessions) {
    char theirs[PATH_MAX];
    if (session.serial.load(relaxed) && realpath(session.control->output, theirs) &&
        !std::strcmp(resolved, theirs)) {
      return;
    }
  }
  const Descriptor root(resolved, O_PATH | O_DIRECTORY);
  const Descriptor pointer(openat(root.get(), (Path(system.nodename) << "/.buffers").c_str(),
                                  O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK));
  char directory[kMaxDirectory] = {};
  if (pointer.private_size() <= 0 || read(pointer.get(), directory, sizeof directory - 1) <= 0) {
    return;
  }
  directory[std::strcspn(directory, "\n")] = 0;
  open_session(directory, IfDead::kJoin);
}

}  // namespace

bool collector_is_alive(const char* directory) {
  return is_locked((Path(directory) << "/control").c_str());
}

int open_session(const char* directory, IfDead if_dead) {
  if (runtime.finalizing.load(relaxed)) return ECANCELED;
  if (std::strlen(directory) >= kMaxDirectory) return ENAMETOOLONG;
  if (find_session(directory) >= 0) return 0;
  Control* control = map_control(directory, if_dead);
  if (!control) return errno;
  const int slot = find_free_slot();
  if (slot < 0) {
    unmap_file(control, sizeof(Control));
    return EBUSY;
  }
  Session& session = runtime.sessions[slot];
  std::strcpy(session.directory, directory);
  session.control = settle(control, session.control, sizeof(Control));
  // A child that can no longer open files, as after setuid, still counts its losses there.
  madvise(session.control, sizeof(Control), MADV_DOFORK);
  start_session(session);
  return 0;
}

void resume_after_fork(Session& session) {
  session.inherited = false;
  const bool removed = access(session.directory, F_OK) && errno == ENOENT;
  if (!removed && session.control->mode.load(relaxed) != kClosed &&
      !runtime.finalizing.load(relaxed)) {
    start_session(session);
  } else {
    blank_out(session.control, sizeof(Control));
  }
}

void retry_ring(Session& session) {
  if (session.ring || !add_ring(session)) return;
  publish_epoch();
}

void close_session(unsigned slot) {
  Session& session = runtime.sessions[slot];
  const uint32_t serial = session.serial.exchange(0, relaxed);
  publish_epoch();
  if (!serial) return;
  // Each thread unmaps its own lane when it next emits. An idle one must not pin the file.
  for (Thread* thread = runtime.threads; thread; thread = thread->next) {
    const Writer& writer = thread->writers[slot];
    if (writer.serial == serial && writer.lane) blank_out(writer.lane, writer.mapped_bytes);
  }
  if (session.ring) blank_out(session.ring, kRingBytes);
  blank_out(session.control, sizeof(Control));
}

void connect_from_environment() {
  choose_unused_process_id();
  for_each_inherited_directory(
      [](const Path& directory) { open_session(directory.c_str(), IfDead::kJoin); });
  if (const char* output = secure_getenv("HRRSTREAM_CAPTURE")) connect_to_output(output);
}

Path process_directory(const Session& session) {
  return Path(session.directory) << "/" << runtime.process.load(relaxed);
}

// Swaps in private zero pages at one stroke, so a thread that is still writing comes to no harm.
void blank_out(void* address, size_t bytes) {
  mmap(address, bytes, PROT_READ | PROT_WRITE,
       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1, 0);
}

}  // namespace hrrs::producer

using namespace hrrs::producer;

int hrrs_private_connect(const char* directory) {
  const Lock lock;
  attend_to_gate();
  return open_session(directory, IfDead::kRefuse);
}

void hrrs_private_disconnect(const char* directory) {
  run_source_flushes(true);
  const Lock lock;
  if (const int slot = find_session(directory); slot >= 0) {
    runtime.sessions[slot].inherited = false;
    close_session(slot);
  }
}
