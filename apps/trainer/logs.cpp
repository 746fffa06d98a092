#include "apps/trainer/logs.h"

#include <unistd.h>

#include <bit>
#include <chrono>
#include <sstream>

#include <fmt/core.h>

#include "halograd/error.h"
#include "support/files.h"

namespace halograd::trainer {
namespace {

constexpr const char* csv_header = "step,epoch,name,value\n";

/// Quoted, and never taken for a formula by a spreadsheet.
std::string csv_field(const std::string& text) {
  std::string field = text.find_first_of("=+-@") == 0 ? "\"'" : "\"";
  for (const char c : text) field.append(c == '"' ? 2 : 1, c);
  return field + "\"";
}

std::string rows_up_to(const std::string& path, std::int64_t last_step) {
  std::string kept = csv_header;
  std::istringstream lines(last_step > 0 && std::filesystem::exists(path) ? read_file(path) : "");
  for (std::string line; std::getline(lines, line) && !lines.eof();) {
    const std::int64_t step = std::strtoll(line.c_str(), nullptr, 10);
    if (step > 0 && step <= last_step) kept += line + "\n";
  }
  return kept;
}

// An event file is a series of checksummed protobuf messages. Scalars need only these few encodings.

template <class T> std::string raw(T value) { return {reinterpret_cast<const char*>(&value), sizeof value}; }

std::string varint(std::uint64_t value) {
  std::string bytes;
  for (; value >= 128; value >>= 7) bytes += static_cast<char>(value | 128);
  return bytes + static_cast<char>(value);
}

enum class Wire : std::uint8_t { Varint = 0, Fixed64 = 1, Bytes = 2, Fixed32 = 5 };

std::string field(int number, Wire wire, const std::string& payload) {
  return varint(number * 8 + static_cast<int>(wire)) + (wire == Wire::Bytes ? varint(payload.size()) : "") + payload;
}

std::string with_checksum(const std::string& bytes) {
  std::uint32_t crc = UINT32_MAX; // CRC-32C
  for (const unsigned char byte : bytes) {
    crc ^= byte;
    for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1) ^ ((crc & 1U) * 0x82F63B78U);
  }
  return bytes + raw<std::uint32_t>(std::rotr(~crc, 15) + 0xA282EAD8U);
}

double wall_time() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

} // namespace

Logs::Logs(const std::string& csv_path, const std::string& tensorboard_folder, std::int64_t steps_done)
    : csv_path_(csv_path) {
  if (!csv_path.empty()) {
    write_file(csv_path, rows_up_to(csv_path, steps_done));
    csv_.open(csv_path, std::ios::app);
  }
  if (!tensorboard_folder.empty()) {
    events_path_ = fmt::format("{}/events.out.tfevents.{:.0f}.halograd.{}", tensorboard_folder, wall_time(), getpid());
    events_.open(events_path_, std::ios::binary);
    write_event(0, field(3, Wire::Bytes, "brain.Event:2"));
    // A session's start makes TensorBoard forget what an earlier one logged from this step on.
    write_event(steps_done + 1, field(7, Wire::Bytes, field(1, Wire::Varint, varint(1))));
  }
  flush();
}

void Logs::write_event(std::int64_t step, const std::string& fields) {
  const std::string event = field(1, Wire::Fixed64, raw(wall_time())) + field(2, Wire::Varint, varint(step)) + fields;
  events_ << with_checksum(raw<std::uint64_t>(event.size())) << with_checksum(event);
}

void Logs::add(std::int64_t step, std::int64_t epoch, const std::string& name, float value) {
  if (!csv_path_.empty()) csv_ << (last_row_ = fmt::format("{},{},{},{}\n", step, epoch, csv_field(name), value));
  if (events_path_.empty()) return;
  write_event(step, field(5, Wire::Bytes,
                          field(1, Wire::Bytes, field(1, Wire::Bytes, name) + field(2, Wire::Fixed32, raw(value)))));
}

void Logs::flush() {
  for (const auto& [path, stream] : {std::pair(&csv_path_, &csv_), std::pair(&events_path_, &events_)}) {
    if (!path->empty() && !stream->flush())
      throw Error(fmt::format("{}: cannot write: {}", *path, std::generic_category().message(errno)));
  }
}

} // namespace halograd::trainer
