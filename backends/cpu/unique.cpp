#include "backends/cpu/unique.h"

#include "halograd/ir/node.h"

namespace halograd::backend::cpu {
namespace {

HExpr as_bits(const HExpr& x) { return Halide::reinterpret<std::uint64_t>(wide(x)); }
HExpr bits_of(std::uint64_t value) { return hl::make_const(Halide::UInt(64), value); }

class UniqueBuilder {
public:
  UniqueBuilder(const Kernel& kernel, HExpr live, Names& names)
      : kernel_(kernel), keys_(kernel), parts_(keys_.count), live_(std::move(live)), names_(names),
        loops_(names), result_{buffer_name(kernel.accesses[kernel.stores[0].access].buffer),
                               kernel.values[kernel.stores[0].value].type} {}

  UniqueCode build(const Tiling& tiling) {
    code_.body = with_counter([&](const Array& count) {
      return sequence({tiling.bitmap ? by_bitmap(count) : by_sorting(count, tiling.digit_bits),
                       result_.set(int32(parts_.count), count[0])});
    });
    return code_;
  }

private:
  using Body = std::function<Stmt(const HExpr&)>;

  Array work(DType type, std::int64_t elements) {
    code_.work_bytes.push_back(elements * size_of(type));
    return {buffer_name(static_cast<int>(kernel_.buffers.size() + code_.work_bytes.size()) - 1), type};
  }

  /// An i32 that starts at 0, and becomes a register.
  Stmt with_counter(const std::function<Stmt(const Array&)>& body) {
    const Array counter{names_.fresh("counter"), i32};
    return allocate(counter.name, i32, 1, sequence({counter.set(0, 0), body(counter)}));
  }

  Stmt below(const HExpr& end, const Body& body) { return loops_.over({0, end}, body); }

  /// Calls `body` with each position, its key minus the range's lowest, and whether the guard holds there.
  Stmt each_key(const std::function<Stmt(const HExpr&, const HExpr&, const HExpr&)>& body) {
    return below(live_, [&](const HExpr& i) {
      Emitter emitter(kernel_, {i}, names_);
      const Point point{{0}};
      const HExpr key = emitter.bind(as_bits(emitter.value(kernel_.stores[0].value, point)) - bits_of(keys_.range.low));
      emitter.add(body(i, key, emitter.value(kernel_.unique.value().guard, point)));
      return emitter.finish();
    });
  }

  Stmt set_value(const HExpr& place, const HExpr& key) const {
    return result_.set(place + int32(parts_.values), Halide::reinterpret<std::int64_t>(key + bits_of(keys_.range.low)));
  }

  /// A key's rank among the distinct keys is the number of bits set before its own.
  Stmt by_bitmap(const Array& count) {
    const Array words = work(i64, keys_.words);
    const Array before = work(i32, keys_.words);
    const auto word_of = [](const HExpr& key) { return wide(key >> 6); };
    const auto bit_of = [](const HExpr& key) { return bits_of(1) << (key & bits_of(63)); };
    const Stmt clear = below(int32(keys_.words), [&](const HExpr& w) { return words.set(w, 0); });
    const Stmt mark = each_key([&](const HExpr&, const HExpr& key, const HExpr& used) {
      const HExpr marked = as_bits(words[word_of(key)]) | Halide::select(used, bit_of(key), bits_of(0));
      return words.set(word_of(key), Halide::reinterpret<std::int64_t>(marked));
    });
    const Stmt add_up = below(int32(keys_.words), [&](const HExpr& w) {
      return sequence({before.set(w, count[0]), count.add(0, Halide::popcount(as_bits(words[w])))});
    });
    const Stmt start = below(count[0], [&](const HExpr& u) { return result_.set(u + int32(parts_.counts), 0); });
    const Stmt place = each_key([&](const HExpr& i, const HExpr& key, const HExpr& used) {
      const HExpr lower = as_bits(words[word_of(key)]) & (bit_of(key) - bits_of(1));
      const Stmt found = loops_.with(before[word_of(key)] + as_int(Halide::popcount(lower)), [&](const HExpr& u) {
        return sequence(
            {set_value(u, key), result_.add(u + int32(parts_.counts), 1), result_.set(i + int32(parts_.inverse), u)});
      });
      return hl::IfThenElse::make(used, found, result_.set(i + int32(parts_.inverse), 0));
    });
    return sequence({clear, mark, add_up, start, place});
  }

  /// A radix sort from the lowest digit up, which goes back and forth between the two halves of its arrays.
  Stmt by_sorting(const Array& count, int digit_bits) {
    const std::int64_t passes = keys_.passes(digit_bits);
    const std::int64_t buckets = std::int64_t{1} << digit_bits;
    const Array keys = work(keys_.bits > 32 ? i64 : u32, 2 * keys_.count);
    const Array positions = work(i32, 2 * keys_.count);
    const Array starts = work(i32, passes * buckets);
    const auto half = [&](std::int64_t pass) { return int32(pass % 2 * keys_.count); };
    const auto bucket = [&](const HExpr& key, std::int64_t pass) {
      return as_int((key >> static_cast<int>(pass * digit_bits)) & bits_of(buckets - 1)) + int32(pass * buckets);
    };
    return with_counter([&](const Array& used_keys) {
      std::vector<Stmt> steps = {below(int32(passes * buckets), [&](const HExpr& b) { return starts.set(b, 0); })};
      steps.push_back(each_key([&](const HExpr& i, const HExpr& key, const HExpr& used) {
        std::vector<Stmt> own = {keys.set(used_keys[0], Halide::reinterpret<std::int64_t>(key)),
                                 positions.set(used_keys[0], i), used_keys.add(0, used),
                                 result_.set(i + int32(parts_.inverse), 0)};
        for (std::int64_t pass = 0; pass < passes; ++pass) own.push_back(starts.add(bucket(key, pass), used));
        return sequence(own);
      }));
      for (std::int64_t pass = 0; pass < passes; ++pass) {
        steps.push_back(sizes_to_starts(starts, pass * buckets, buckets, half(pass + 1)));
        steps.push_back(below(used_keys[0], [&](const HExpr& j) {
          Emitter emitter(kernel_, {}, names_);
          const HExpr key = emitter.bind(keys[j + half(pass)]);
          const HExpr own = emitter.bind(bucket(as_bits(key), pass));
          const HExpr to = emitter.bind(starts[own]);
          emitter.add(
              sequence({starts.set(own, to + 1), keys.set(to, key), positions.set(to, positions[j + half(pass)])}));
          return emitter.finish();
        }));
      }
      steps.push_back(find_runs(keys, positions, half(passes), used_keys[0], count));
      return sequence(steps);
    });
  }

  Stmt sizes_to_starts(const Array& sizes, std::int64_t first, std::int64_t length, const HExpr& offset) {
    return with_counter([&](const Array& total) {
      return loops_.over({int32(first), int32(first + length)}, [&](const HExpr& b) {
        return loops_.with(sizes[b], [&](const HExpr& size) {
          return sequence({sizes.set(b, total[0] + offset), total.add(0, size)});
        });
      });
    });
  }

  /// Runs of equal keys are short and irregular, so this writes at every key and does not branch.
  Stmt find_runs(const Array& keys, const Array& positions, const HExpr& first, const HExpr& length,
                 const Array& count) {
    return with_counter([&](const Array& run) {
      return below(length, [&](const HExpr& j) {
        Emitter emitter(kernel_, {}, names_);
        const HExpr key = emitter.bind(keys[first + j]);
        const HExpr is_new = emitter.bind(as_int(j == 0) | as_int(key != keys[first + Halide::max(j - 1, 0)]));
        const HExpr place = emitter.bind(count[0] + is_new - 1);
        const HExpr so_far = emitter.bind((run[0] & (is_new - 1)) + 1);
        emitter.add(sequence({count.set(0, place + 1), run.set(0, so_far), set_value(place, as_bits(key)),
                              result_.set(place + int32(parts_.counts), so_far),
                              result_.set(positions[first + j] + int32(parts_.inverse), place)}));
        return emitter.finish();
      });
    });
  }

  const Kernel& kernel_;
  Keys keys_;
  ir::UniqueParts parts_;
  HExpr live_;
  Names& names_;
  Loops loops_;
  Array result_;
  UniqueCode code_;
};

} // namespace

UniqueCode lower_unique(const Kernel& kernel, const Tiling& tiling, const HExpr& live, Names& names) {
  return UniqueBuilder(kernel, live, names).build(tiling);
}

} // namespace halograd::backend::cpu
