// The smallest object file of each format: one section, and one symbol at its start.

#include "backends/export/data_object.h"

#include <fmt/core.h>

#include "backends/runtime/memory.h"
#include "backends/target/platform.h"
#include "halograd/error.h"
#include "support/files.h"

namespace halograd::backend {
namespace {

constexpr int alignment_log2 = 6;

/// Little-endian fields.
struct Fields {
  std::string text;

  Fields& add(int width, std::initializer_list<std::uint64_t> values) {
    for (const std::uint64_t value : values) {
      for (int byte = 0; byte < width; ++byte) text += static_cast<char>(value >> 8 * byte);
    }
    return *this;
  }
  /// Filled up with zeros to `width`.
  Fields& name(std::string_view name, std::size_t width) {
    text.append(name).append(width - name.size(), '\0');
    return *this;
  }
};

/// What comes before the data, and after it.
using Frame = std::pair<std::string, std::string>;

Frame elf_frame(const std::string& symbol, std::uint64_t size, bool is_arm) {
  using namespace std::string_literals;
  constexpr std::uint64_t header = 64, symbol_size = 24;
  // Without the note, linkers make the stack executable.
  const std::string names = "\0.rodata\0.symtab\0.strtab\0.note.GNU-stack\0"s + symbol + '\0';
  const auto at = [&](const std::string& name) { return names.rfind('\0' + name + '\0') + 1; };
  const std::uint64_t symbols = header + runtime::aligned(static_cast<std::int64_t>(size), 8);
  const std::uint64_t strings = symbols + 2 * symbol_size;
  const std::uint64_t sections = strings + runtime::aligned(std::ssize(names), 8);
  Fields start, end;
  start.name("\177ELF\2\1\1", 16).add(2, {1, is_arm ? 183U : 62U}).add(4, {1}).add(8, {0, 0, sections});
  start.add(4, {0}).add(2, {header, 0, 0, 64, 5, 3});
  end.name("", symbols - header - size + symbol_size);
  end.add(4, {at(symbol)}).add(1, {0x11, 2}).add(2, {1}).add(8, {0, size}); // a global object, hidden
  end.name(names, sections - strings).name("", 64);
  const auto section = [&](const char* name, std::uint64_t type, std::uint64_t offset, std::uint64_t bytes) {
    const bool is_data = offset == header && bytes == size, is_symbols = type == 2;
    end.add(4, {at(name), type}).add(8, {is_data ? 2U : 0U, 0, offset, bytes});
    end.add(4, {is_symbols ? 3U : 0U, is_symbols ? 1U : 0U});
    end.add(8, {is_data ? 1U << alignment_log2 : is_symbols ? 8U : 1U, is_symbols ? symbol_size : 0});
  };
  section(".rodata", 1, header, size);
  section(".symtab", 2, symbols, 2 * symbol_size);
  section(".strtab", 3, strings, names.size());
  section(".note.GNU-stack", 1, strings, 0);
  return {start.text, end.text};
}

Frame mach_o_frame(const std::string& symbol, std::uint64_t size, bool is_arm, const Target& target) {
  constexpr std::uint64_t commands = 152 + 24 + 24 + 80, data = 320;
  const std::string names = std::string(1, '\0') + "_" + symbol;
  const std::uint64_t symbols = data + runtime::aligned(static_cast<std::int64_t>(size), 8);
  const std::uint64_t name_bytes = runtime::aligned(std::ssize(names) + 1, 8);
  const ApplePlatform platform = apple_platform(target.halide);
  Fields start, end;
  start.add(4, {0xFEEDFACF, is_arm ? 0x0100000CU : 0x01000007U, is_arm ? 0U : 3U, 1, 4, commands, 0, 0});
  start.add(4, {0x19, 152}).name("", 16).add(8, {0, size, data, size}).add(4, {7, 7, 1, 0}); // LC_SEGMENT_64
  start.name("__const", 16).name("__TEXT", 16).add(8, {0, size}).add(4, {data, alignment_log2}).name("", 24);
  start.add(4, {0x32, 24, platform.number, platform.oldest_version << 16, 0, 0}); // LC_BUILD_VERSION
  start.add(4, {0x2, 24, symbols, 1, symbols + 16, name_bytes});                  // LC_SYMTAB
  start.add(4, {0xB, 80, 0, 0, 0, 1, 1, 0}).name("", 48);                         // LC_DYSYMTAB
  start.name("", data - start.text.size());
  end.name("", symbols - data - size).add(4, {1}).add(1, {0x1F, 1}).add(2, {0}).add(8, {0}); // a private external
  return {start.text, end.name(names, name_bytes).text};
}

Frame coff_frame(const std::string& symbol, std::uint64_t size) {
  constexpr std::uint64_t data = 60, readable_data = 0x40000040;
  Fields start, end;
  start.add(2, {0x8664, 1}).add(4, {0, data + size, 1}).add(2, {0, 0});
  start.name(".rdata", 8).add(4, {0, 0, size, data, 0, 0, 0, readable_data | (alignment_log2 + 1) << 20});
  end.add(4, {0, 4, 0}).add(2, {1, 0}).add(1, {2, 0}); // an external, whose name is the first of the string table
  return {start.text, end.add(4, {4 + symbol.size() + 1}).name(symbol, symbol.size() + 1).text};
}

std::string leb128(std::uint64_t value) {
  std::string text;
  for (; value >= 0x80; value >>= 7) text += static_cast<char>(value | 0x80);
  return text + static_cast<char>(value);
}

Frame wasm_frame(const std::string& symbol, std::uint64_t size) {
  using namespace std::string_literals;
  const auto sized = [](const std::string& text) { return leb128(text.size()) + text; };
  const std::string memory =
      "\2" + sized("\1" + sized("env") + sized("__linear_memory") + "\2\0"s + leb128(size / 65536 + 1));
  const std::string segment = "\1\0\x41\0\x0B"s + leb128(size); // one, at `i32.const 0`
  const std::string symbols = "\x08" + sized("\1\1\4" + sized(symbol) + "\0\0"s + leb128(size)); // hidden data
  const std::string segments = "\5" + sized("\1" + sized(".rodata." + symbol) + leb128(alignment_log2) + '\0');
  return {"\0asm\1\0\0\0"s + memory + "\x0B" + leb128(segment.size() + size) + segment,
          '\0' + sized(sized("linking") + "\2" + symbols + segments)};
}

} // namespace

void write_data_object(const std::filesystem::path& path, const std::string& symbol, std::string_view bytes,
                       const Target& target) {
  const System system = system_of(target.halide);
  const bool is_arm = target.halide.starts_with("arm");
  const bool is_elf = system == System::Linux || system == System::Android;
  if (!is_elf && bytes.size() > INT32_MAX - 4096)
    throw Error(fmt::format("a library for {} cannot hold 2 GiB of data; give --weights-in file", target.halide));
  const Frame frame = is_elf                      ? elf_frame(symbol, bytes.size(), is_arm)
                      : system == System::Windows ? coff_frame(symbol, bytes.size())
                      : system == System::Web     ? wasm_frame(symbol, bytes.size())
                                                  : mach_o_frame(symbol, bytes.size(), is_arm, target);
  write_in_pieces(path, [&](const Append& append) {
    for (const std::string_view part : {std::string_view(frame.first), bytes, std::string_view(frame.second)})
      append(part);
  });
}

} // namespace halograd::backend
