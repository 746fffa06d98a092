// Windows, with MSVC or MinGW.

#ifndef NOMINMAX
#define NOMINMAX
#endif
#include <windows.h>

#include <algorithm>
#include <bit>
#include <system_error>

#include "backends/runtime/memory.h"
#include "backends/runtime/system/system.h"
#include "halograd/runtime.hpp"
#include "support/partial_name.h"

#ifdef __MINGW32__
// The kernels are compiled to MSVC's conventions, which name these two. MinGW has its stack probe under another name.
asm(".section .text$__chkstk,\"xr\"\n.linkonce discard\n.globl __chkstk\n__chkstk: jmp ___chkstk_ms\n"
    ".section .data$_fltused,\"dw\"\n.linkonce discard\n.globl _fltused\n_fltused: .long 1\n.text");
#endif

namespace halograd::runtime {
namespace {

using Handle = std::unique_ptr<void, decltype(&CloseHandle)>;

Handle owned(HANDLE handle) { return {handle == INVALID_HANDLE_VALUE ? nullptr : handle, CloseHandle}; }

void check_call(bool succeeded) {
  if (!succeeded) throw std::system_error(static_cast<int>(GetLastError()), std::system_category());
}

Handle open_shared(const std::string& path, DWORD access, DWORD flags) {
  return owned(CreateFileW(os::path_of(path).c_str(), access, FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE,
                           nullptr, OPEN_EXISTING, flags, nullptr));
}

class WindowsFile : public os::NewFile {
public:
  explicit WindowsFile(const std::string& path) : path_(os::path_of(path)) {
    std::error_code ignored;
    if (std::filesystem::is_symlink(path_, ignored)) path_ = std::filesystem::weakly_canonical(path_);
    // A partial file is open without sharing while it is written, so only those of killed writers can be deleted.
    for (const auto& entry :
         std::filesystem::directory_iterator(path_.has_parent_path() ? path_.parent_path() : ".", ignored)) {
      if (entry.path().extension() == partial_suffix &&
          is_partial_of(os::text_of(entry.path().filename()), os::text_of(path_.filename())))
        DeleteFileW(entry.path().c_str());
    }
    // The file keeps its access list.
    DWORD size = 0;
    GetFileSecurityW(path_.c_str(), DACL_SECURITY_INFORMATION, nullptr, 0, &size);
    std::vector<std::byte> access(size);
    const bool has_list =
        size > 0 && GetFileSecurityW(path_.c_str(), DACL_SECURITY_INFORMATION, access.data(), size, &size);
    SECURITY_ATTRIBUTES security{sizeof security, has_list ? access.data() : nullptr, FALSE};
    const std::filesystem::path name = os::path_of(next_partial_name(os::text_of(path_), GetCurrentProcessId()));
    file_ = owned(CreateFileW(name.c_str(), GENERIC_WRITE, 0, &security, CREATE_NEW, FILE_ATTRIBUTE_NORMAL, nullptr));
    check_call(file_ != nullptr);
    partial_ = name;
  }
  WindowsFile(const WindowsFile&) = delete;
  WindowsFile& operator=(const WindowsFile&) = delete;
  ~WindowsFile() override {
    file_.reset();
    if (!partial_.empty()) DeleteFileW(partial_.c_str());
  }

  void append(const void* data, std::size_t size) override {
    DWORD written = 0;
    for (std::size_t done = 0; done < size; done += written) {
      const auto piece = static_cast<DWORD>(std::min<std::size_t>(size - done, 1 << 30));
      check_call(WriteFile(file_.get(), static_cast<const char*>(data) + done, piece, &written, nullptr));
    }
  }

  void commit() override {
    check_call(FlushFileBuffers(file_.get()));
    file_.reset();
    check_call(MoveFileExW(partial_.c_str(), path_.c_str(), MOVEFILE_REPLACE_EXISTING | MOVEFILE_WRITE_THROUGH));
    partial_.clear();
  }

private:
  std::filesystem::path path_;
  std::filesystem::path partial_; ///< empty if there is nothing to delete
  Handle file_ = owned(nullptr);
};

} // namespace

// `mapped_` is 0 for fresh pages, since they are freed by another call than a file's.
Pages::Pages(std::size_t bytes, Fit)
    : mapping_(VirtualAlloc(nullptr, bytes + 1, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE)),
      data_(static_cast<std::byte*>(mapping_)), size_(bytes) {
  if (mapping_ == nullptr)
    throw RuntimeError(HALOGRAD_OUT_OF_MEMORY, "cannot allocate " + std::to_string(bytes) + " bytes");
}

Pages::Pages(const std::string& path) try {
  const Handle file = open_shared(path, GENERIC_READ, FILE_ATTRIBUTE_NORMAL);
  LARGE_INTEGER size{};
  check_call(file && GetFileSizeEx(file.get(), &size));
  if (size.QuadPart == 0) return;
  const Handle section = owned(CreateFileMappingW(file.get(), nullptr, PAGE_READONLY, 0, 0, nullptr));
  check_call(section && (mapping_ = MapViewOfFile(section.get(), FILE_MAP_READ, 0, 0, 0)) != nullptr);
  data_ = static_cast<std::byte*>(mapping_);
  size_ = mapped_ = static_cast<std::size_t>(size.QuadPart);
} catch (const std::system_error& error) {
  throw RuntimeError(HALOGRAD_BAD_FILE, path + ": cannot read: " + error.code().message());
}

// Unlocking pages that are not locked takes them out of the working set.
void Pages::forget(const std::byte* first, std::size_t bytes) const { VirtualUnlock(data_ + (first - data_), bytes); }

Pages::~Pages() {
  if (mapping_ != nullptr) mapped_ > 0 ? UnmapViewOfFile(mapping_) : VirtualFree(mapping_, 0, MEM_RELEASE);
}

std::string os::folder_of(const std::string& path) { return path.substr(0, path.find_last_of("/\\") + 1); }

std::optional<os::FileIdentity> os::identity_of(const std::string& path) {
  const Handle file = open_shared(path, 0, FILE_FLAG_BACKUP_SEMANTICS); // that flag lets it be a folder
  BY_HANDLE_FILE_INFORMATION facts{};
  if (!file || !GetFileInformationByHandle(file.get(), &facts)) return std::nullopt;
  return FileIdentity{facts.dwVolumeSerialNumber, std::uint64_t{facts.nFileIndexHigh} << 32 | facts.nFileIndexLow,
                      std::uint64_t{facts.nFileSizeHigh} << 32 | facts.nFileSizeLow};
}

std::vector<std::string> os::own_files(const void* address) {
  HMODULE library = nullptr;
  GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT,
                     static_cast<LPCWSTR>(address), &library);
  std::vector<std::string> files;
  for (const HMODULE module : {HMODULE{}, library}) {
    constexpr DWORD longest = 32768;
    std::wstring name(longest, L'\0');
    name.resize(GetModuleFileNameW(module, name.data(), longest));
    files.push_back(os::text_of(name));
  }
  return files;
}

std::unique_ptr<os::NewFile> os::replace_file(const std::string& path) { return std::make_unique<WindowsFile>(path); }

int os::core_count() {
  DWORD_PTR allowed = 0;
  DWORD_PTR all = 0;
  GetProcessAffinityMask(GetCurrentProcess(), &allowed, &all);
  // Both are 0 for a process on several groups of processors.
  return allowed != 0 ? std::popcount(allowed) : static_cast<int>(GetActiveProcessorCount(ALL_PROCESSOR_GROUPS));
}

} // namespace halograd::runtime
