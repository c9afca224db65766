// Runs a schedule in SimGrid: an actor for each rank, which starts a step's messages and waits for them all.
// Reads lines of "rank step is_send peer bytes", and prints the simulated seconds and its own CPU seconds.
#include <cstdio>
#include <ctime>
#include <map>
#include <simgrid/s4u.hpp>
#include <string>
#include <vector>

namespace s4u = simgrid::s4u;

struct Message {
  int is_send, peer;
  long bytes;
};
using Steps = std::map<int, std::vector<Message>>;

static s4u::Mailbox* mailbox(int source, int target) {
  return s4u::Mailbox::by_name(std::to_string(source) + ">" + std::to_string(target));
}

static void act(int rank, const Steps& steps) {
  static int payload;
  int* received;
  for (const auto& [step, messages] : steps) {
    std::vector<s4u::CommPtr> started;
    for (const Message& message : messages)
      started.push_back(message.is_send ? mailbox(rank, message.peer)->put_async(&payload, message.bytes)
                                        : mailbox(message.peer, rank)->get_async<int>(&received));
    for (const auto& one : started) one->wait();
  }
}

int main(int argc, char** argv) {
  std::map<int, Steps> ranks;
  Message message;
  for (int rank, step;
       std::scanf("%d %d %d %d %ld", &rank, &step, &message.is_send, &message.peer, &message.bytes) == 5;)
    ranks[rank][step].push_back(message);

  const std::clock_t start = std::clock();
  s4u::Engine engine(&argc, argv);
  engine.load_platform(argv[1]);
  for (const auto& entry : ranks)
    s4u::Actor::create("rank", engine.host_by_name("n" + std::to_string(entry.first)),
                       [&entry] { act(entry.first, entry.second); });
  engine.run();
  std::printf("%.12g %g\n", s4u::Engine::get_clock(), double(std::clock() - start) / CLOCKS_PER_SEC);
}
