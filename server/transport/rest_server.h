// The threads that serve the REST form of the Open Inference Protocol.
#pragma once

#include <list>
#include <memory>
#include <stop_token>
#include <vector>

#include "server/settings.h"
#include "server/transport/connections.h"

namespace tensord {

class Auth;
class Dispatcher;
class Poller;
class Stalls;

// Each of its threads reads and writes its own connections, and does what a polling thread would.
class RestServer {
 public:
  // All of them last until Stop has returned.
  struct Parts {
    const Settings& settings;
    const Auth& auth;
    Dispatcher& dispatcher;
    Stalls& stalls;
    std::stop_token draining;
  };

  // It has a thread for each poller, on which that thread's calls wait for their turns.
  RestServer(Parts parts, std::list<Poller>& pollers);
  // After Stop, and once the threads that its calls have been on have ended.
  ~RestServer();

  // Takes over a connected socket. From one thread.
  void Serve(int socket, std::shared_ptr<Connections::Connection> connection);

  // After the last Serve: closes the connections, and waits for their calls to end.
  void Stop();

 private:
  class Thread;

  Parts parts_;
  std::vector<std::unique_ptr<Thread>> threads_;
  size_t served_ = 0;
};

}  // namespace tensord
