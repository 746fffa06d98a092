#include "test/apps/data/data_samples.h"

#include <algorithm>
#include <cstdint>

#include <fmt/core.h>
#include <zip.h>

namespace halograd::test {

std::string npy(const std::string& descr, const std::string& shape, const std::vector<double>& values, bool is_fortran,
                int version) {
  const std::string type = descr.substr(1);
  std::string data = type == "f8"   ? raw<double>(values)
                     : type == "f4" ? raw<float>(values)
                     : type == "i8" ? raw<std::int64_t>(values)
                     : type == "i2" ? raw<std::int16_t>(values)
                                    : raw<std::uint8_t>(values);
  const int size = descr.back() - '0';
  for (auto at = data.begin(); descr[0] == '>' && at != data.end(); at += size) std::reverse(at, at + size);
  std::string header =
      fmt::format("{{'descr': '{}', 'fortran_order': {}, 'shape': {}, }}", descr, is_fortran ? "True" : "False", shape);
  header.resize(version == 1 ? 117 : 115, ' ');
  const auto length = static_cast<double>(header.size() + 1);
  return "\x93NUMPY" + raw<std::uint16_t>({static_cast<double>(version)}) +
         (version == 1 ? raw<std::uint16_t>({length}) : raw<std::uint32_t>({length})) + header + "\n" + data;
}

std::string npz(const std::map<std::string, std::string>& members, bool is_compressed) {
  zip_source_t* const memory = zip_source_buffer_create(nullptr, 0, 0, nullptr);
  zip_source_keep(memory);
  zip_t* const archive = zip_open_from_source(memory, ZIP_TRUNCATE, nullptr);
  for (const auto& [name, bytes] : members) {
    const zip_int64_t index =
        zip_file_add(archive, (name + ".npy").c_str(), zip_source_buffer(archive, bytes.data(), bytes.size(), 0), 0);
    zip_set_file_compression(archive, index, is_compressed ? ZIP_CM_DEFLATE : ZIP_CM_STORE, 0);
  }
  zip_close(archive);
  std::string bytes(1 << 20, '\0');
  zip_source_open(memory);
  bytes.resize(zip_source_read(memory, bytes.data(), bytes.size()));
  zip_source_close(memory);
  zip_source_free(memory);
  return bytes;
}

std::string idx(const std::vector<int>& shape, const std::vector<double>& values) {
  std::string bytes = raw<std::uint8_t>({0, 0, 8, static_cast<double>(shape.size())});
  for (const int extent : shape) {
    for (const int shift : {24, 16, 8, 0}) bytes += static_cast<char>(extent >> shift);
  }
  return bytes + raw<std::uint8_t>(values);
}

} // namespace halograd::test
