// Data files as people save them.

#include <sys/mman.h>
#include <sys/stat.h>

#include <fstream>

#include "backends/runtime/checkpoint/conversion.h"
#include "support/gzip.h"
#include "test/apps/data/data_reader.h"
#include "test/apps/data/data_samples.h"

using namespace halograd;
using namespace halograd::test;
using Catch::Contains;

TEST_CASE_METHOD(Reader, "a .npy file reads the same in any type, byte order and order of axes") {
  write_file("y.npy", npy(">i8", "(3, 1)", labels));
  const Values turned = {0.5, -2, 4.25, 1, 3, 5};
  for (const std::string& bytes :
       {npy("<f8", "(3, 2)", features), npy(">f4", "(3L, 2L)", features, false, 2), npy("<f4", "(3, 2)", turned, true),
        zipped(npy(">f8", "(3, 1, 2)", turned, true, 3))}) {
    write_file("a.npy", bytes);
    CHECK(read({"a.npy", "y.npy"}) == wanted);
    CHECK(read({"y.npy", "a.npy"}) == wanted);
    CHECK(read({"label=y.npy", "x=a.npy"}) == wanted);
  }
  CHECK_THROWS_WITH(read({"a.npy"}), Contains("no file is given for the input 'label'"));
  CHECK_THROWS_WITH(read({"z=a.npy"}), Contains("the inputs are [x, label]"));
  CHECK_THROWS_WITH(read_bytes(npy("<f8", "(2, 3)", features)), Contains("[2, 3], but the step needs [examples, 2]"));
}

TEST_CASE_METHOD(Reader, "the members of a .npz go by name, then by shape, and a tie is an error") {
  const std::string x = npy("<f8", "(3, 2)", features);
  const std::string y = npy("|u1", "(3,)", labels);
  const std::string other = npy("|u1", "(3,)", {0, 0, 0});
  CHECK(read_bytes(npz({{"a", other}, {"label", y}, {"x", x}}, false)) == wanted);
  CHECK(read_bytes(npz({{"arr_0", x}, {"arr_1", y}}, true)) == wanted);
  CHECK(read_bytes(npz({{"ids", other}, {"images", x}, {"names", npy("|O", "(3,)", labels)}, {"y", y}}, true)) ==
        wanted);
  CHECK_THROWS_WITH(read_bytes(npz({{"x_test", x}, {"x_train", x}, {"y_test", other}, {"y_train", y}}, true)),
                    Contains("each of [x_test, x_train] fits"));
  CHECK(read({"data:x_train", "data:y_train"}) == wanted);
}

TEST_CASE_METHOD(Reader, "IDX files read plain or gzipped, and images may be flattened but not reordered") {
  const Values pixels = {0, 1, 2, 3, 4, 5, 250, 251, 252, 253, 254, 255};
  needs = {{"x", f32, {6}}};
  CHECK(read_bytes(idx({2, 2, 3}, pixels))[0] == pixels);
  needs = {{"x", f32, {2, 3, 1}}};
  CHECK(read_bytes(zipped(idx({2, 2, 3}, pixels)))[0] == pixels);
  CHECK_THROWS_WITH(read_bytes(idx({2, 3, 2}, pixels)), Contains("has shape [2, 3, 2]"));
}

TEST_CASE_METHOD(Reader, "a damaged or oversized array is refused by its cause") {
  const std::string good = npy("<f8", "(3, 2)", features);
  for (const auto& [bytes, cause] : std::vector<std::pair<std::string, std::string>>{
           {good.substr(0, 40), "truncated inside its header"},
           {good.substr(0, good.size() - 1), "needs 1 more bytes"},
           {good + good, "only one array"},
           {npy("|O", "(3,)", labels), "pickled"},
           {npy("<c8", "(3,)", labels), "type 'c8'"},
           {npy("<f8", "(4294967296, 4294967296)", {}), "2^40"},
           {npy("<f8", "(1,1,1,1,1,1,1,1,1,1,1,1,1)", {1}), "the limit is 12"},
           {idx({1 << 30, 2}, {}), "truncated"},
           {zipped(good).substr(0, 30), "cut short"},
           {npz({{"x", good}}, true).substr(0, 60), "truncated or damaged"},
           {raw<float>({1, 2, 3, 4}), "extension .raw"}}) {
    CHECK_THROWS_WITH(read_bytes(bytes), Contains("data: ") && Contains(cause));
  }
}

TEST_CASE_METHOD(Reader, "files go to the inputs that they are named for, whatever a converter added") {
  needs = {{"serving_default_attention_mask:0", f32, {}}, {"serving_default_input_ids:0", f32, {}}};
  const std::vector<Values> both = {{1}, {7}};
  for (const auto& [mask, ids] : {std::pair("attention_mask", "input_ids"),
                                  {"train_attention_mask", "train_input_ids"},
                                  {"masks", "ids"},
                                  {"attentionMask", "tokens"},
                                  {"a", "Input-IDs"}}) {
    for (const std::string extension : {".npy", ".npy.gz", ".csv"}) {
      CAPTURE(mask, extension);
      write_file(mask + extension, extension == ".csv" ? "1\n" : npy("<f4", "(1,)", {1}));
      write_file(ids + extension, extension == ".csv" ? "7\n" : npy("<f4", "(1,)", {7}));
      CHECK(read({ids + extension, mask + extension}) == both);
      CHECK(read({mask + extension, ids + extension}) == both);
    }
  }
  CHECK(read({"input_ids=tokens.npy", "a.npy"}) == both);
  CHECK(read({"a.npy", "tokens.npy"}) == both);
  CHECK(read_bytes(npz({{"input_ids", read_file("ids.npy")}, {"mask", read_file("a.npy")}}, false)) == both);
  CHECK(read_bytes("input_ids,attention_mask\n7,1\n") == both);
  write_file("padding_mask.npy", read_file("a.npy"));
  CHECK_THROWS_WITH(read({"tokens.npy", "padding_mask.npy"}), Contains("--data attention_mask=padding_mask.npy"));
  needs = {{"serving_default_input_2:0", f32, {}}, {"serving_default_input_1:0", f32, {}}};
  write_file("train_input_1.npy", read_file("ids.npy"));
  write_file("train_input_2.npy", read_file("a.npy"));
  CHECK(read({"train_input_1.npy", "train_input_2.npy"}) == both);
}

TEST_CASE_METHOD(Reader, "examples that would be passed over are an error") {
  write_file("a.npy", npy("<f8", "(3, 2)", features));
  write_file("b.npy", read_file("a.npy"));
  write_file("c.npy", npy("<i8", "(3,)", labels));
  CHECK_THROWS_WITH(read({"a.npy", "b.npy", "c.npy"}), Contains("b.npy: no input is left for it"));
  needs.pop_back();
  CHECK(read({"a.npy", "c.npy"})[0] == features);
  write_file("x.raw", raw<float>({1, 2, 3}));
  CHECK_THROWS_WITH(read({"x.raw"}), Contains("4 bytes are left after 1 samples of 8"));
}

TEST_CASE_METHOD(Reader, "a pipe reads like a file, also a second time") {
  const std::string members = npz({{"x", npy("<f8", "(3, 2)", features)}, {"y", npy("|u1", "(3,)", labels)}}, true);
  const std::string text = "0.5,1,2\n-2,3,0\n4.25,5,1\n";
  const auto through_pipe = [&](const std::string& name, const std::string& bytes) {
    REQUIRE(mkfifo(name.c_str(), 0600) == 0);
    const std::jthread writer([&] { std::ofstream(name, std::ios::binary) << bytes; });
    return read({name});
  };
  for (const auto& [name, bytes] : {std::pair("text", text), {"zipped", zipped(text)}, {"members", members}}) {
    CHECK(through_pipe(name, bytes) == wanted);
    CHECK(read({name}) == wanted);
  }
  CHECK_THROWS_WITH(through_pipe("cut", zipped(text).substr(0, 20)), "cut: the gzip data is cut short");
  CHECK_THROWS_WITH(through_pipe("empty", ""), "empty: the file is empty");
}

TEST_CASE_METHOD(Reader, "shuffled rows of a large file are read without their neighbours") {
  constexpr std::int64_t row_bytes = 4096;
  constexpr std::int64_t examples = 80'000;
  std::vector<std::int64_t> rows(64);
  std::ofstream file("x.raw", std::ios::binary);
  for (std::int64_t i = 0; i < std::ssize(rows); ++i) {
    rows[i] = i * 7919 % (examples - 1);
    file.seekp((rows[i] + 1) * row_bytes) << raw<float>({static_cast<double>(i)});
  }
  file.close();
  std::filesystem::resize_file("x.raw", examples * row_bytes);
  needs = {{"x", f32, {row_bytes / 4}}};
  const std::vector<data::Binding> bindings = data::bind(needs, {.files = {"x.raw"}});
  const runtime::Pages& pages = *bindings[0].array.bytes.mapping;
  const auto cached_bytes = [&] {
    std::vector<unsigned char> is_cached(pages.size() / getpagesize() + 1);
    REQUIRE(mincore(pages.data(), pages.size(), is_cached.data()) == 0);
    return std::ranges::count(is_cached, 1) * getpagesize();
  };
  // Pages that were only just written would hide what reading pulls in.
  const int written = open("x.raw", O_RDONLY | O_CLOEXEC);
  fdatasync(written);
  posix_fadvise(written, 0, 0, POSIX_FADV_DONTNEED);
  close(written);
  ir::EntryPoint entry;
  entry.batch = std::ssize(rows);
  data::Dataset data(entry.batch, needs, bindings);
  data.keep(1, examples - 1);
  const std::int64_t before = cached_bytes();
  const Values batch = values_of(data.gather(rows))[0];
  CHECK(cached_bytes() - before <= 2 * std::ssize(rows) * getpagesize());
  for (std::int64_t i = 0; i < std::ssize(rows); ++i) CHECK(batch[i * row_bytes / 4] == i);
}

TEST_CASE_METHOD(User, "a large raw file is mapped, and does not add up in memory") {
  constexpr std::uintmax_t examples = 2'100'000;
  write_file("x.raw", "");
  write_file("y.raw", "");
  std::filesystem::resize_file("x.raw", examples * 53 * 4);
  std::filesystem::resize_file("y.raw", examples * 4);
  const nlohmann::json phases =
      result({"train", step_file("mlp_small"), "--load_input:raw", "x.raw", "--load_expected:raw", "y.raw", "--epoch",
              "1", "--batch_size", "700", "--threads", "1"})["phases"];
  CHECK(phases["EXECUTE"]["peak_kb"].get<int>() < phases["PREPARE"]["peak_kb"].get<int>() + 100'000);
}

TEST_CASE("integers are converted up to the first that does not fit") {
  const auto fitting = []<class From>(std::string_view dtype, const std::vector<From>& values, halograd_type type) {
    std::vector<std::byte> out(8 * values.size());
    return runtime::convert(dtype, std::as_bytes(std::span(values)).data(), std::ssize(values), type, out.data());
  };
  using Wide = std::vector<std::int64_t>;
  CHECK(fitting("I64", Wide{INT32_MIN, INT32_MAX, std::int64_t{INT32_MAX} + 1}, HALOGRAD_I32) == 2);
  CHECK(fitting("I64", Wide{std::int64_t{INT32_MIN} - 1}, HALOGRAD_I32) == 0);
  CHECK(fitting("I64", Wide{0, UINT32_MAX, -1}, HALOGRAD_U32) == 2);
  CHECK(fitting("U64", std::vector<std::uint64_t>{INT64_MAX, UINT64_MAX}, HALOGRAD_I64) == 1);
  CHECK(fitting("I8", std::vector<std::int8_t>{0, 127, -1}, HALOGRAD_U8) == 2);
  CHECK(fitting("I16", std::vector<std::int16_t>{0, 1, 2}, HALOGRAD_BOOL) == 2);
}
