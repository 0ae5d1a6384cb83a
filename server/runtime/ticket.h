// One request's right to memory and to a worker.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <string>

#include <absl/functional/function_ref.h>
#include <absl/status/status.h>

#include "kernels/core/memory.h"
#include "server/runtime/admission.h"
#include "server/runtime/outcome.h"

namespace tensord {

// Thread-safe. It is also the account of the request's buffers, so it lives until the last of them
// is freed.
//
// A handler reserves what it needs as it finds out. If that must wait, the handler returns with
// nothing done, and is run again from the start once the ticket holds all that it had asked for.
class Ticket final : public Account {
 public:
  // For a request that has come. That is in memory already, so it is counted, room or no room.
  Ticket(Admission& admission, const std::string& tenant, size_t request_bytes);
  Ticket(const Ticket&) = delete;
  ~Ticket() override { Finish(); }

  // Asks for `more` bytes, in `lane` or one above it. `credit` is resident memory that the caller
  // frees right after this is done. Fails with kOutOfMemory if waiting could not help.
  Outcome<> Reserve(Lane lane, const BytesByMemory& more = {}, const BytesByMemory& credit = {});

  // For work in parts, each of which reserves its own memory. What was asked for since `earlier` is
  // then free for the next part, except for the buffers that are still in use.
  BytesByMemory Asked() const;
  void AskOnlyFor(const BytesByMemory& earlier);

  // After a Reserve that must wait: lets go of what it holds, and joins the queue. If it has to
  // wait there, `wake` is called when that is over.
  void Enqueue(std::function<void()> wake);
  bool is_waiting() const;
  // After Enqueue: OK if the handler may run again, or why not. If it still waits, it leaves the
  // queue for the reason that `give_up` gives.
  absl::Status Leave(absl::FunctionRef<absl::Status()> give_up);

  // Finishes, and gives a new ticket for the same request. It is for a request that begins again
  // after it has made tensors resident, which would otherwise count as its own.
  std::shared_ptr<Ticket> Renew(const std::string& tenant);

  // The request's bytes have been freed.
  void DropRequest();
  // Gives back the worker, the request, and all that was reserved except `kept` on the host.
  void Finish(size_t kept = 0);

  absl::Status Charge(int memory, size_t bytes) override;
  void Refund(int memory, size_t bytes) override;

 private:
  using Reservation = Admission::Reservation;

  void SetRequest(size_t bytes) ABSL_EXCLUSIVE_LOCKS_REQUIRED(admission_.mutex_);
  // Returns how much that frees.
  size_t LetGo(size_t kept) ABSL_EXCLUSIVE_LOCKS_REQUIRED(admission_.mutex_);

  Admission& admission_;
  Admission::TicketState state_ ABSL_GUARDED_BY(admission_.mutex_);
};

}  // namespace tensord
