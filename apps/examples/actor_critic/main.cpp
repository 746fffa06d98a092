// Teaches an agent to steer a point on a square to the centre. Exits with 1 if it did not learn to.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdio>
#include <random>

#include "agent.h"

namespace {

using Vector = std::array<float, 2>;

struct Transition {
  Vector state;
  Vector action;
  Vector next;
};

std::mt19937 generator(0);

float draw() { return std::uniform_real_distribution<float>(-1, 1)(generator); }

float distance(const Vector& state) { return std::hypot(state[0], state[1]); }

/// Plays 20 moves from a random start, and returns how far from the centre they end.
float play(Agent& agent, float exploration, std::vector<Transition>& memory) {
  Vector state{draw(), draw()};
  for (int move = 0; move < 20; ++move) {
    Transition seen{state};
    agent.act(state, seen.action);
    for (std::size_t i = 0; i < state.size(); ++i) {
      seen.action[i] = std::clamp(seen.action[i] + exploration * draw(), -1.0F, 1.0F);
      state[i] = std::clamp(state[i] + 0.15F * seen.action[i], -1.0F, 1.0F);
    }
    seen.next = state;
    memory.push_back(seen);
  }
  return distance(state);
}

void learn(Agent& agent, const std::vector<Transition>& memory) {
  std::vector<float> states;
  std::vector<float> actions;
  std::vector<float> rewards;
  std::vector<float> nexts;
  while (rewards.size() < 64) {
    const Transition& t = memory[generator() % memory.size()];
    states.insert(states.end(), t.state.begin(), t.state.end());
    actions.insert(actions.end(), t.action.begin(), t.action.end());
    nexts.insert(nexts.end(), t.next.begin(), t.next.end());
    rewards.push_back(-distance(t.next));
  }
  agent.step(states, actions, rewards, nexts);
}

float mean_final_distance(Agent& agent) {
  std::vector<Transition> ignored;
  float total = 0;
  for (int episode = 0; episode < 50; ++episode) total += play(agent, 0, ignored);
  return total / 50;
}

} // namespace

int main() try {
  Agent agent;
  agent.copy_targets();
  const float before = mean_final_distance(agent);
  std::vector<Transition> memory;
  for (int episode = 0; episode < 200; ++episode) {
    play(agent, 0.7F, memory);
    for (int update = 0; update < 20; ++update) learn(agent, memory);
  }
  const float after = mean_final_distance(agent);
  std::printf("distance from the centre after 20 moves: %.3f untrained, %.3f trained\n", before, after);
  return after < 0.1F ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
