#include "autotuner/measure/runner/operands.h"

namespace halograd::tuning {
namespace {

class Camera : public runtime::Observer {
public:
  Camera(const runtime::Engine& engine, int action, std::vector<halograd_place> places)
      : engine_(engine), action_(action), places_(std::move(places)) {
    std::int64_t size = 0;
    for (const halograd_place& place : places_) size += place.bytes;
    picture.resize(size);
  }

  Verdict before(int action) override {
    if (action != action_) return action < action_ ? Verdict::Run : Verdict::Skip;
    char* next = picture.data();
    for (const halograd_place& place : places_) {
      engine_.read(place, next);
      next += place.bytes;
    }
    return Verdict::Skip;
  }

  void after(int, double) override {}
  bool looks() const override { return true; }

  std::string picture;

private:
  const runtime::Engine& engine_;
  int action_;
  std::vector<halograd_place> places_;
};

} // namespace

std::string capture_operands(runtime::Instance& instance, int entry, const void* const* inputs,
                             runtime::Extents extents, int action, const std::vector<bool>& wanted) {
  std::vector<halograd_place> places;
  for (std::size_t i = 0; i < wanted.size(); ++i) {
    if (wanted[i]) places.push_back(instance.program().entries[entry].actions[action].places[i]);
  }
  Camera camera(instance.engine(), action, std::move(places));
  if (const halograd_status status = instance.run(entry, inputs, extents, nullptr, &camera); status < HALOGRAD_OK)
    throw RuntimeError(status, instance.error());
  instance.finish();
  return std::move(camera.picture);
}

} // namespace halograd::tuning
