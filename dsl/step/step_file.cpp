// The frame of a step file: its first line, and where its two parts lie.

#include "halograd/step_file.h"

#include "dsl/step/step_data.h"
#include "support/files.h"
#include "support/input_file.h"
#include "support/running_digest.h"

#include <fmt/format.h>

#include <sstream>

namespace halograd {
namespace {

std::string text_at(const ir::Bytes& file, std::int64_t offset, std::int64_t size) {
  std::string text(size, '\0');
  file.read(offset, std::as_writable_bytes(std::span(text)));
  return text;
}

ir::Bytes rest_of(const ir::Bytes& file, std::int64_t start) {
  return {file.size() - start, [=](std::int64_t offset, std::span<std::byte> out) { file.read(start + offset, out); }};
}

/// Checks the JSON and the constants against the first line's lengths and digest, and reads them.
Step step_in(const ir::Bytes& file, const StepOverrides& overrides) {
  const std::string start = text_at(file, 0, std::min<std::int64_t>(file.size(), 200));
  const std::size_t line_end = start.find('\n');
  std::istringstream line(start.substr(0, line_end));
  std::string magic;
  int version = 0;
  std::size_t text_size = 0;
  std::size_t blob_size = 0;
  std::string expected;
  line >> magic >> version;
  if (file.empty()) fail("the file is empty");
  if (magic != detail::step_magic) fail("this is not a step file");
  if (version > detail::step_version)
    fail(fmt::format("it has format version {}, and this halograd reads up to {}", version, detail::step_version));
  if (!(line >> text_size >> blob_size >> expected) || line_end == std::string::npos) fail("the file is truncated");
  const ir::Bytes body = rest_of(file, static_cast<std::int64_t>(line_end) + 1);
  if (std::cmp_less(body.size(), text_size) || body.size() - text_size < blob_size)
    fail(
        fmt::format("the file is truncated: it has {} of {} bytes", file.size(), line_end + 1 + text_size + blob_size));
  RunningDigest found;
  body.for_each_piece([&](std::int64_t, std::span<const std::byte> piece) { found.add(piece.data(), piece.size()); });
  if (found.text() != expected) fail("the file is damaged: its checksum does not match");
  const auto split = static_cast<std::int64_t>(text_size);
  return detail::read_step(text_at(body, 0, split), rest_of(body, split), overrides);
}

} // namespace

Step deserialize(std::string_view bytes, const StepOverrides& overrides) {
  const auto all = std::as_bytes(std::span(bytes));
  return step_in(ir::Bytes(std::vector(all.begin(), all.end())), overrides);
}

Step load_step(const std::filesystem::path& path, const StepOverrides& overrides) {
  const auto file = std::make_shared<const InputFile>(path);
  try {
    return step_in({file->size(), std::bind_front(&InputFile::read, file)}, overrides);
  } catch (const Error& error) {
    throw Error(fmt::format("{}: {}", path.string(), error.what()));
  }
}

int step_main(int argc, const char* const* argv, const std::function<Step()>& build) {
  if (argc != 2) {
    fmt::print(stderr, "usage: {} OUTPUT.step\n", argv[0]);
    return 2;
  }
  try {
    save_step(build(), argv[1]);
    return 0;
  } catch (const std::exception& error) {
    fmt::print(stderr, "error: {}\n", error.what());
    return 1;
  }
}

} // namespace halograd
