#include "importing/scratch.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <bit>
#include <cerrno>
#include <cstring>
#include <utility>

namespace hrrs::importing {
namespace {

constexpr size_t kPageBytes = 8 << 10;
constexpr uint64_t kTransfersPerPoll = 1024;

[[noreturn]] void fail(int error) { throw ScratchError(std::strerror(error)); }

}  // namespace

void ScratchSpace::close() {
  for (size_t file = 0; file < descriptors_.size(); ++file) close_file(file);
}

size_t ScratchSpace::open_file() {
  std::string path = directory_ + "/scratch-XXXXXX";
  const int descriptor = mkostemp(path.data(), O_CLOEXEC);
  if (descriptor < 0) fail(errno);
  unlink(path.c_str());
  descriptors_.push_back(descriptor);
  return descriptors_.size() - 1;
}

void ScratchSpace::close_file(size_t file) {
  if (descriptors_[file] >= 0) ::close(std::exchange(descriptors_[file], -1));
}

void ScratchSpace::transfer(size_t file, bool writing, uint64_t offset, char* bytes, size_t size) {
  if (++transfers_ % kTransfersPerPoll == 0) poll_();
  for (size_t done = 0; done < size;) {
    const int descriptor = descriptors_[file];
    const off_t at = off_t(offset + done);
    const ssize_t count = writing ? pwrite(descriptor, bytes + done, size - done, at)
                                  : pread(descriptor, bytes + done, size - done, at);
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) fail(count ? errno : EIO);
    done += size_t(count);
  }
}

ScratchFile::ScratchFile(ScratchSpace& space)
    : space_(space), cache_(std::bit_ceil(space.cache_bytes() / kPageBytes)) {}

ScratchFile::~ScratchFile() {
  if (pages_on_disk_) space_.close_file(file_);
}

ScratchFile::Page& ScratchFile::page(uint64_t number) {
  Page& page = cache_[number & (cache_.size() - 1)];
  if (page.number == number) return page;
  if (!page.bytes) page.bytes = std::make_unique<char[]>(kPageBytes);
  if (page.changed) {
    if (!pages_on_disk_) file_ = space_.open_file();
    pages_on_disk_ = std::max(pages_on_disk_, page.number + 1);
    space_.transfer(file_, true, page.number * kPageBytes, page.bytes.get(), kPageBytes);
    page.changed = false;
  }
  if (number < pages_on_disk_) {
    space_.transfer(file_, false, number * kPageBytes, page.bytes.get(), kPageBytes);
  }
  page.number = number;
  return page;
}

void ScratchFile::read(uint64_t offset, void* to, size_t size) {
  for (size_t done = 0, count; done < size; done += count) {
    const size_t within = (offset + done) % kPageBytes;
    count = std::min(size - done, kPageBytes - within);
    const Page& source = page((offset + done) / kPageBytes);
    std::memcpy(static_cast<char*>(to) + done, source.bytes.get() + within, count);
  }
}

void ScratchFile::write(uint64_t offset, const void* from, size_t size) {
  for (size_t done = 0, count; done < size; done += count) {
    const size_t within = (offset + done) % kPageBytes;
    count = std::min(size - done, kPageBytes - within);
    Page& target = page((offset + done) / kPageBytes);
    std::memcpy(target.bytes.get() + within, static_cast<const char*>(from) + done, count);
    target.changed = true;
  }
}

ScratchBytes::Extent ScratchBytes::add(std::string_view bytes) {
  file_.write(size_, bytes.data(), bytes.size());
  return {std::exchange(size_, size_ + bytes.size()), bytes.size()};
}

std::string_view ScratchBytes::get(Extent extent) {
  if (found_.size() < extent.size) found_.resize(extent.size);
  file_.read(extent.offset, found_.data(), extent.size);
  return {found_.data(), extent.size};
}

}  // namespace hrrs::importing
