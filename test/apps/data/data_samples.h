#pragma once

// Data files, as their usual writers make them.

#include <map>
#include <string>
#include <vector>

namespace halograd::test {

/// Big-endian if `descr` starts with '>'. The values are in the order of the file.
std::string npy(const std::string& descr, const std::string& shape, const std::vector<double>& values,
                bool is_fortran = false, int version = 1);
std::string npz(const std::map<std::string, std::string>& members, bool is_compressed);
/// Of bytes.
std::string idx(const std::vector<int>& shape, const std::vector<double>& values);

template <class T> std::string raw(const std::vector<double>& values) {
  const std::vector<T> own(values.begin(), values.end());
  return {reinterpret_cast<const char*>(own.data()), own.size() * sizeof(T)};
}

} // namespace halograd::test
