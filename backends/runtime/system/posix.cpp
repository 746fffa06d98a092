// Linux, Android, Apple's systems and Emscripten.

#include <fcntl.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
#if defined(__APPLE__)
#include <dlfcn.h>
#include <mach-o/dyld.h>
#elif defined(__linux__)
#include <link.h>
#endif

#include <algorithm>
#include <cerrno>
#include <climits>
#include <span>
#include <system_error>
#include <thread>

#include "backends/runtime/memory.h"
#include "backends/runtime/system/file_parts.h"
#include "backends/runtime/system/system.h"
#include "halograd/runtime.hpp"
#include "support/replacement.h"

namespace halograd::runtime {

Pages::Pages(std::size_t bytes, [[maybe_unused]] Fit fit) : size_(bytes) {
  // Huge pages spare the TLB, and keep a large tensor from crowding some sets of the cache.
  constexpr std::size_t huge = std::size_t{2} << 20;
#ifdef __linux__
  const bool large = bytes >= huge / 4;
#else
  const bool large = false;
#endif
  mapped_ = large ? (bytes + huge - 1) / huge * huge + huge : bytes + 1;
  void* const mapping = mmap(nullptr, mapped_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED)
    throw RuntimeError(HALOGRAD_OUT_OF_MEMORY, "cannot allocate " + std::to_string(bytes) + " bytes");
  mapping_ = mapping;
  data_ = static_cast<std::byte*>(mapping) + (large ? -reinterpret_cast<std::uintptr_t>(mapping) % huge : 0);
#ifdef __linux__
  if (large) madvise(data_, mapped_ - huge, MADV_HUGEPAGE);
  if (large && fit == Fit::Tight && bytes % huge != 0) madvise(data_ + bytes / huge * huge, huge, MADV_NOHUGEPAGE);
#endif
}

Pages::Pages(const std::string& path) {
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  struct stat status {};
  int error = file < 0 || fstat(file, &status) != 0 ? errno : 0;
  if (error == 0 && !S_ISREG(status.st_mode)) error = S_ISDIR(status.st_mode) ? EISDIR : ESPIPE;
  if (error == 0 && !std::in_range<std::ptrdiff_t>(status.st_size)) error = EFBIG;
#ifdef __EMSCRIPTEN__ // its mmap reads the file too, but may write to address 0 if there is no room
  if (error == 0) {
    close(file);
    const os::FileParts parts(path);
    *this = Pages(static_cast<std::size_t>(parts.size()));
    for (std::size_t done = 0, piece = 1 << 20; done < size_; done += piece)
      std::ranges::copy(parts.at(done, std::min(piece, size_ - done)), data_ + done);
    return;
  }
#endif
  if (error == 0 && status.st_size > 0) {
    void* const mapping = mmap(nullptr, status.st_size, PROT_READ, MAP_PRIVATE, file, 0);
    error = mapping == MAP_FAILED ? errno : 0;
    mapping_ = error == 0 ? mapping : nullptr;
  }
  if (file >= 0) close(file);
  if (error != 0)
    throw RuntimeError(HALOGRAD_BAD_FILE, path + ": cannot read: " + std::generic_category().message(error));
  data_ = static_cast<std::byte*>(mapping_);
  size_ = mapped_ = status.st_size;
}

void Pages::forget([[maybe_unused]] const std::byte* first, [[maybe_unused]] std::size_t bytes) const {
#ifndef __EMSCRIPTEN__
  // The system maps the neighbours of a page along with it, those before it too.
  constexpr std::size_t neighbours = std::size_t{2} << 20;
  const std::size_t offset = first - data_;
  madvise(data_ + offset / neighbours * neighbours, offset % neighbours + bytes, MADV_DONTNEED);
#endif
}

Pages::~Pages() {
  if (mapping_ != nullptr) munmap(mapping_, mapped_);
}

std::string os::folder_of(const std::string& path) { return path.substr(0, path.rfind('/') + 1); }

std::optional<os::FileIdentity> os::identity_of(const std::string& path) {
  struct stat status {};
  if (stat(path.c_str(), &status) != 0) return std::nullopt;
  return FileIdentity{static_cast<std::uint64_t>(status.st_dev), static_cast<std::uint64_t>(status.st_ino),
                      static_cast<std::uint64_t>(status.st_size)};
}

std::vector<std::string> os::own_files([[maybe_unused]] const void* address) {
  std::vector<std::string> files;
  [[maybe_unused]] std::array<char, PATH_MAX + 1> program{};
#if defined(__APPLE__)
  if (std::uint32_t room = PATH_MAX; _NSGetExecutablePath(program.data(), &room) == 0)
    files.emplace_back(program.data());
  if (Dl_info module{}; dladdr(address, &module) != 0) files.emplace_back(module.dli_fname);
#elif defined(__linux__)
  if (readlink("/proc/self/exe", program.data(), PATH_MAX) > 0) files.emplace_back(program.data());
  // dladdr would make apps link another library with an older glibc.
  struct Search {
    std::uintptr_t address;
    const char* name = "";
  } search{reinterpret_cast<std::uintptr_t>(address)};
  const auto look = [](dl_phdr_info* module, std::size_t, void* context) {
    Search& own = *static_cast<Search*>(context);
    for (const auto& segment : std::span(module->dlpi_phdr, module->dlpi_phnum)) {
      if (own.address - module->dlpi_addr - segment.p_vaddr < segment.p_memsz) own.name = module->dlpi_name;
    }
    return 0;
  };
  dl_iterate_phdr(look, &search);
  if (search.name != nullptr && *search.name != '\0') files.emplace_back(search.name);
#endif
  return files;
}

std::unique_ptr<os::NewFile> os::replace_file(const std::string& path) {
  struct File : NewFile {
    explicit File(const std::string& path) : contents(path) {}
    void append(const void* data, std::size_t size) override { contents.append(data, size); }
    void commit() override { contents.commit(true); }

    Replacement contents;
  };
  return std::make_unique<File>(path);
}

int os::core_count() {
#if defined(__EMSCRIPTEN__) && !defined(__EMSCRIPTEN_PTHREADS__)
  return 1;
#else
#ifdef __linux__
  if (cpu_set_t allowed; sched_getaffinity(0, sizeof allowed, &allowed) == 0) return CPU_COUNT(&allowed);
#endif
  return std::max(static_cast<int>(std::thread::hardware_concurrency()), 1);
#endif
}

} // namespace halograd::runtime
