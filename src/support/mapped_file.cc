#include "support/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "support/diagnostic.h"

namespace kiln {

MappedFile::MappedFile(const std::filesystem::path& path) {
  const auto failure = [&](const std::string& reason) {
    return error("cannot read {}: {}", quote(path.string()), reason).help("check the path and its permissions");
  };
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) throw failure(std::generic_category().message(errno));

  struct stat status{};
  std::string reason;
  if (fstat(descriptor, &status) != 0) {
    reason = std::generic_category().message(errno);
  } else if (!S_ISREG(status.st_mode)) {
    reason = S_ISDIR(status.st_mode) ? "it is a directory" : "it is not a regular file";
  } else if (status.st_size > 0) {
    size_ = status.st_size;
    void* address = mmap(nullptr, size_, PROT_READ, MAP_PRIVATE, descriptor, 0);
    if (address == MAP_FAILED) reason = std::generic_category().message(errno);
    address_ = static_cast<char*>(address);
  }
  close(descriptor);
  if (!reason.empty()) throw failure(reason);
}

MappedFile::~MappedFile() {
  if (address_ != nullptr) munmap(address_, size_);
}

void MappedFile::release(std::string_view part) const {
  const size_t page = sysconf(_SC_PAGESIZE);
  const size_t offset = part.data() - address_;
  const size_t begin = (offset + page - 1) / page * page;
  const size_t end = (offset + part.size()) / page * page;
  if (begin < end) madvise(address_ + begin, end - begin, MADV_DONTNEED);
}

}  // namespace kiln
