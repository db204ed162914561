// Packets to and from the ranks of other hosts, in order, over UCX's active messages.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <exception>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

struct ucp_context;
struct ucp_worker;
struct ucp_ep;

namespace shoal::comm {

/// Connections open on first use. Nothing here blocks, and one thread calls at a time.
class Wire {
 public:
  /// What a packet is about; its port's own business.
  using Words = std::array<uint64_t, 6>;
  enum class Port : uint8_t { kMessages, kControl };

  struct Packet {
    int source;
    Words words;
    std::span<const std::byte> payload;  ///< Valid during the call; empty for an offer.
    void* offer;                         ///< If not null, the payload awaits fetch().
  };

  /// Told when the buffer that was sent or fetched with `token` is its owner's again.
  using Completion = std::function<void(void* token)>;

  Wire(int rank, int size);
  ~Wire();

  /// What the others need to reach this rank.
  const std::string& address() const { return address_; }
  void set_addresses(std::vector<std::string> addresses);
  void listen(Port port, std::function<void(const Packet&)> receiver);
  void on_completion(Completion completion) { completion_ = std::move(completion); }

  /// With `offer`, the payload moves only once it is fetched. Without a `token` it is copied.
  void send(int peer, Port port, const Words& words, std::span<const std::byte> payload = {},
            void* token = nullptr, bool offer = false);
  void fetch(int peer, void* offer, std::span<std::byte> destination, void* token);

  /// Runs the receivers and completions; true if anything happened.
  bool poll();

  /// The peers that a packet has gone to or come from.
  std::span<const int> contacts() const { return contacts_; }
  bool heard_from(int peer) const { return peers_[peer].received > 0; }
  /// Peers whose connection has broken, with the reason, in the order of discovery.
  std::span<const std::pair<int, std::string>> losses() const { return losses_; }

  /// Whether all that was sent has left.
  bool idle() const { return spare_.size() == flights_.size(); }

  /// From now on only the control port hears anything, and nothing completes.
  void abandon() { abandoned_ = true; }
  /// Cuts all connections. No buffer is touched afterwards, and the other methods do nothing.
  void close();

 private:
  struct Header {
    Words words;
    uint32_t sequence;
    uint16_t source;
    Port port;
  };
  struct Flight {
    Wire* wire;
    int peer;
    void* token;
    Header header;
    std::vector<std::byte> copy;
  };
  struct Early {
    Header header;
    std::vector<std::byte> payload;
    void* offer;
  };
  struct Peer {
    ucp_ep* endpoint = nullptr;
    std::string address;
    uint32_t sent = 0;
    uint64_t received = 0;
    bool lost = false;
  };
  struct Callbacks;

  ucp_ep* endpoint_of(int peer);
  void note_contact(int peer);
  Flight& new_flight(int peer, void* token);
  void launched(Flight& flight, void* request);
  void land(Flight& flight, int status);
  void lose(int peer, int status);
  /// Polls until nothing is under way, if that takes less than `seconds`.
  bool settle(double seconds);
  void arrive(const Header& header, std::span<const std::byte> payload, void* offer);
  void deliver(const Header& header, std::span<const std::byte> payload, void* offer);

  const int rank_;
  std::shared_ptr<ucp_context> context_;
  std::shared_ptr<ucp_worker> worker_;
  std::string address_;
  std::vector<Peer> peers_;
  std::vector<int> contacts_;
  std::vector<std::pair<int, std::string>> losses_;
  std::function<void(const Packet&)> receivers_[2];
  Completion completion_;
  std::deque<Flight> flights_;
  std::vector<Flight*> spare_;
  std::map<std::pair<int, uint32_t>, Early> early_;  ///< By source and sequence.
  std::exception_ptr thrown_;                        ///< By a receiver, under UCX's frames.
  bool abandoned_ = false;
};

}  // namespace shoal::comm
