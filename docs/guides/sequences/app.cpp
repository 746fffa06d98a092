// Learns to tell a high tone from a low one, in recordings of any length.

#include <cmath>
#include <cstdio>
#include <vector>

#include "tones.h"

static std::vector<float> tone(int is_high, int length, int start) {
  std::vector<float> samples(length);
  for (int i = 0; i < length; ++i) samples[i] = std::sin((is_high != 0 ? 1.2F : 0.3F) * static_cast<float>(start + i));
  return samples;
}

int main() {
  Tones model;
  for (int i = 0; i < 400; ++i) {
    const int time = 20 + i % 60;
    const std::vector<int32_t> lengths = {time, time - 1 - i % 7};
    const std::vector<int32_t> label = {i % 2, 1 - i % 2};
    std::vector<float> x = tone(label[0], lengths[0], i);
    for (const float sample : tone(label[1], lengths[1], i)) x.push_back(sample);
    x.resize(2 * time); // the padding may hold anything
    model.step(x, lengths, label, time);
  }
  std::vector<int32_t> pitch(1);
  for (const int32_t length : {15, 100}) {
    model.predict(tone(1, length, 0), {&length, 1}, length, pitch);
    std::printf("%d samples: %s\n", length, pitch[0] == 1 ? "high" : "low");
  }
}
