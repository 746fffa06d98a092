// What a checkpoint remembers of its data, and how later commands follow it.

#include "apps/data/data_file.h"
#include "backends/runtime/checkpoint/safetensors.h"
#include "halograd/dsl.h"
#include "test/apps/data/data_reader.h"

using namespace halograd;
using namespace halograd::test;
using Catch::Contains;

namespace {

/// A step that shows what it was given: its output is its input, and its metric the mean label.
struct Trained : User {
  const Words train = {"train", "echo.step", "--no-shuffle", "--threads", "1"};

  Trained() {
    Step step("echo");
    const Tensor x = step.input("x", {4, 2});
    const Tensor label = step.input("label", {4}, i32);
    step.output("seen", x * 1.0);
    step.metric("label", mean(cast(label, f32)));
    step.minimize(cross_entropy(nn::linear(step, "out", x, 3), label), Sgd{.learning_rate = 0.1});
    save_step(step, "echo.step");
    write_file("first.csv", "a,spare,kind,Gr\xF6\xDF"
                            "e\n2,9,cat,4\n6,9,dog,8\n10,9,eel,12\n");
    result(train + first_flags + Words{"--data", "first.csv", "--save", "first.ckpt"});
  }

  Values inputs_seen(const std::string& text, const Words& flags = {"--weights", "first.ckpt"}) {
    write_file("new.csv", text);
    result(Words{"predict", "echo.step", "--data", "new.csv", "-o", "seen.npy", "--threads", "1"} + flags);
    const data::FileArray seen = data::read_data_file("seen.npy", {}).arrays.at(0);
    std::vector<float> values(seen.elements());
    seen.read(0, seen.elements(), f32, values.data());
    return {values.begin(), values.end()};
  }

  Words tuning_on(const std::string& text) const {
    write_file("other.csv", text);
    return train + Words{"--data", "other.csv", "--weights", "first.ckpt"};
  }

  static data::Preparation stored_in(const std::string& checkpoint) {
    return data::Preparation::from_note(runtime::SafetensorsFile(checkpoint).metadata.at("halograd.data"), checkpoint);
  }

  const Words first_flags = {"--divide-by", "2", "--skip-column", "spare"};
  const std::string size = "Gr\xF6\xDF"
                           "e"; ///< in Latin-1, as Excel may save it
};

} // namespace

TEST_CASE_METHOD(Trained, "predict follows a checkpoint's columns and divisor") {
  CHECK(inputs_seen(size + ",other,a\n4,0,2\n") == Values{1, 2});
  CHECK(inputs_seen("2,9,cat,4\n") == Values{1, 2});
  CHECK(inputs_seen("2,4\n", {"--weights", "first.ckpt", "--divide-by", "1"}) == Values{2, 4});
  write_file("new.csv", "a,b\n1,2\n");
  CHECK_THAT(failure({"predict", "echo.step", "--data", "new.csv", "--weights", "first.ckpt", "-o", "seen.npy"}),
             Contains("new.csv: it lacks the column 'Gr") && Contains("of first.ckpt"));
}

TEST_CASE_METHOD(Trained, "a resumed run prepares its data as before, and refuses flags that say otherwise") {
  const Words resume = train + Words{"--data", "first.csv", "--save", "first.ckpt", "--resume", "--epochs", "3"};
  CHECK_THAT(failure(resume + Words{"--divide-by", "1"}), Contains("--divide-by was 2 and is now 1"));
  CHECK_THAT(failure(resume + Words{"--skip-column", "a"}), Contains("the flags leave out the column 'a'"));
  CHECK_THAT(failure(resume + Words{"--target-column", "spare"}), Contains("the column 'kind'"));
  const nlohmann::json unbroken = result(train + first_flags + Words{"--data", "first.csv", "--epochs", "3"})["losses"];
  CHECK(result(resume)["losses"] == nlohmann::json{unbroken[1], unbroken[2]});
  CHECK(stored_in("first.ckpt").divisor == 2);
}

TEST_CASE_METHOD(Trained, "weights train on with their columns and classes in place, or on wholly new ones") {
  CHECK(result(tuning_on("kind," + size + ",a\neel,1,2\n"))["metrics"]["label"] == 2);

  result(tuning_on("p,q,tree\n1,2,oak\n3,4,ash\n5,6,elm\n") + Words{"--save", "trees.ckpt"});
  CHECK(stored_in("trees.ckpt").inputs.at("label").classes == Words{"ash", "elm", "oak"});
  CHECK(inputs_seen("q,p\n4,2\n", {"--weights", "trees.ckpt"}) == Values{1, 2});

  CHECK_THAT(failure(tuning_on("b,a,kind\n1,2,cat\n")), Contains("lacks the column") && Contains("--partial"));
  CHECK_THAT(failure(tuning_on("a," + size + ",kind\n1,2,ant\n1,2,cat\n")), Contains("'ant'") && Contains("--partial"));
  result(tuning_on("b,a,kind\n1,2,ant\n3,4,cat\n5,6,eel\n") + Words{"--partial", "--save", "mixed.ckpt"});
  CHECK(stored_in("mixed.ckpt").inputs.at("x").names == Words{"a", "b"});
  CHECK(stored_in("mixed.ckpt").inputs.at("label").classes == Words{"cat", "ant", "eel"});
}

TEST_CASE_METHOD(Trained, "standard input serves both training and its validation split") {
  const std::string flags =
      " train echo.step --divide-by 2 --skip-column spare --validation_split 0.3 --threads 1 --json --data ";
  const auto validation = [&](const std::string& line) {
    return nlohmann::json::parse(shell(line + " 2>/dev/null"))["validation"];
  };
  const nlohmann::json piped = validation(std::string("cat first.csv | ") + command + flags + "/dev/stdin");
  CHECK(piped["label"] == 2);
  CHECK(piped == validation(command + flags + "first.csv"));
}

TEST_CASE("the first version of a checkpoint's note on its data is read, and a damaged one is refused") {
  const std::string note =
      R"({"decimal":"comma","divide_by":255.0,"header":true,"inputs":{"y":{"classes":["cat",[233]],)"
      R"("columns":["kind"],"places":[2],"target":true,"width":3}},"skipped_columns":["id"],)"
      R"("target_columns":[],"version":1})";
  const data::Preparation read = data::Preparation::from_note(note, "w");
  CHECK((read.divisor == 255 && read.decimal_mark == ',' && read.has_header == true));
  CHECK(read.inputs.at("y").classes == Words{"cat", "\xE9"});
  CHECK(read.to_note() == note);
  for (const auto& [part, other, cause] :
       {std::tuple<std::string, const char*, const char*>("\"version\":1", "\"version\":2", "has version 2"),
        {"[2]", "[3]", "is damaged"},
        {"255.0", "0", "is damaged"},
        {"{", "", "is damaged"}}) {
    const std::string changed = std::string(note).replace(note.find(part), part.size(), other);
    CHECK_THROWS_WITH(data::Preparation::from_note(changed, "w"), Contains("w: ") && Contains(cause));
  }
}
