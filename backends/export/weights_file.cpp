#include "backends/export/weights_file.h"

#include "backends/runtime/checkpoint/tensor_stream.h"
#include "support/files.h"
#include "support/running_digest.h"

#include <fmt/format.h>

namespace halograd::backend {
namespace {

std::span<const halograd_stored_tensor> tensors_of(const ProgramTable& table) {
  return {table.program().tensors, table.stored().size()};
}

bool is_in_block(const halograd_stored_tensor& tensor) { return tensor.place.block == HALOGRAD_IN_FROZEN; }

} // namespace

std::string WeightsFile::block_key(const ProgramTable& table) {
  std::string key;
  for (const halograd_stored_tensor& tensor : tensors_of(table)) {
    if (!is_in_block(tensor)) continue;
    key += fmt::format("{}:", tensor.place.offset);
    for (const halograd_axis_layout& axis : std::span(tensor.layout, tensor.info.rank))
      key += fmt::format("{},{};", axis.stride, axis.block);
  }
  return key;
}

WeightsFile::WeightsFile(const std::vector<ProgramTable>& tables)
    : tables_(tables), size_(runtime::aligned(std::ssize(runtime::weights_file_heading))) {
  for (const ProgramTable& table : tables) {
    if (blocks_.emplace(block_key(table), size_).second) size_ += table.program().frozen_bytes;
  }
  for (const halograd_stored_tensor& tensor : tensors_of(tables.front())) {
    if (is_in_block(tensor) || tensor.data_bytes == 0 || tensor.coding != HALOGRAD_PLAIN) continue;
    offsets_[tensor.info.name] = size_;
    size_ += runtime::aligned(tensor.data_bytes);
  }
  size_ += sizeof digest_;
}

void WeightsFile::write(const std::filesystem::path& path) {
  write_in_pieces(path, [&](const Append& append) {
    RunningDigest whole;
    std::int64_t written = 0;
    const auto put = [&](std::int64_t offset, std::string_view bytes) {
      const std::string padding(offset - written, '\0');
      for (const std::string_view part : {std::string_view(padding), bytes}) {
        append(part);
        whole.add(part.data(), part.size());
      }
      written = offset + std::ssize(bytes);
    };
    const auto put_tensor = [&](std::int64_t offset, const halograd_stored_tensor& tensor, const ir::Bytes& data) {
      RunningDigest own;
      std::vector<std::byte> laid_out(is_in_block(tensor) ? data.size() : 0);
      const std::int64_t size = runtime::size_of(tensor.info.type);
      data.for_each_piece([&](std::int64_t at, std::span<const std::byte> piece) {
        own.add(piece.data(), piece.size());
        if (tensor.coding != HALOGRAD_PLAIN) return; // the file has only its parts
        is_in_block(tensor)
            ? runtime::lay_out(tensor, at / size, std::ssize(piece) / size, piece.data(), laid_out.data())
            : put(offset + at, as_text(piece));
      });
      if (is_in_block(tensor)) put(offset, as_text(laid_out));
      if (tensor.is_frozen != 0 && data.size() == runtime::byte_count(tensor.info))
        digests_[tensor.info.name] = own.number();
    };
    put(0, runtime::weights_file_heading);
    for (const ProgramTable& table : tables_) {
      const std::int64_t start = frozen_offset(table);
      if (start < written) continue;
      for (std::size_t i = 0; i < table.stored().size(); ++i) {
        const halograd_stored_tensor& tensor = tensors_of(table)[i];
        if (is_in_block(tensor)) put_tensor(start + tensor.place.offset, tensor, table.stored()[i]->data);
      }
    }
    const ProgramTable& table = tables_.front();
    for (std::size_t i = 0; i < table.stored().size(); ++i) {
      const halograd_stored_tensor& tensor = tensors_of(table)[i];
      if (tensor.coding != HALOGRAD_PLAIN) put_tensor(0, tensor, table.stored()[i]->data);
      if (offsets_.contains(tensor.info.name))
        put_tensor(offsets_.at(tensor.info.name), tensor, table.stored()[i]->data);
    }
    digest_ = whole.number();
    put(size_ - std::int64_t{sizeof digest_}, as_text(std::as_bytes(std::span(&digest_, 1))));
  });
}

halograd_stored_tensor WeightsFile::completed(halograd_stored_tensor tensor) const {
  if (offsets_.contains(tensor.info.name)) tensor.data_offset = offsets_.at(tensor.info.name);
  if (digests_.contains(tensor.info.name)) tensor.digest = digests_.at(tensor.info.name);
  return tensor;
}

} // namespace halograd::backend
