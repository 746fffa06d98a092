#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <catch2/catch.hpp>

#include "support/process.h"

using namespace halograd;

TEST_CASE("a file lock keeps others out while it lives, and one that cannot be made is no error") {
  const TemporaryFolder folder;
  const std::filesystem::path path = folder.path() / "lock";
  const auto is_free = [&] {
    const int descriptor = open(path.c_str(), O_RDONLY);
    REQUIRE(descriptor >= 0);
    const bool is_taken_here = flock(descriptor, LOCK_EX | LOCK_NB) == 0;
    close(descriptor);
    return is_taken_here;
  };
  {
    const FileLock lock(path);
    CHECK_FALSE(is_free());
  }
  CHECK(is_free());
  CHECK_NOTHROW(FileLock(folder.path() / "absent/lock"));
}
