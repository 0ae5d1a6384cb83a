#include <condition_variable>
#include <deque>
#include <thread>
#include <utility>

#include "client/cpp/request.h"
#include "kernels/core/mutex.h"
#include "proto/stack_arena.h"
#include "tensord/client.h"

namespace tensord {

// A thread of its own reads the replies, so that a sender never waits for a server that waits for
// it.
class Pipeline::State {
 public:
  State(absl::StatusOr<std::unique_ptr<detail::ByteStream>> stream,
        std::shared_ptr<detail::Lease> lease)
      : lease_(std::move(lease)), end_(stream.status()) {
    if (!stream.ok()) return;
    stream_ = *std::move(stream);
    reader_ = std::thread([this] { ReadReplies(); });
  }

  ~State() {
    if (stream_ == nullptr) return;
    if (const Lock lock(write_mutex_); end_.ok()) stream_->EndWrites();
    reader_.join();
  }

  template <class Message>
  Reply Send(int field, Message message, const std::vector<Operand>& inputs,
             const CallOptions& options) {
    WireWriter writer;
    Pending pending{detail::Request(std::move(message), inputs, options, lease_.get(), writer), {}};
    Reply reply = pending.reply.get_future();
    writer.Nest(field);
    v1::StreamRequest rest;
    rest.set_needs_previous(options.needs_previous);
    writer.Append(rest);
    grpc::ByteBuffer bytes = std::move(writer).Finish();
    pending.unsendable = detail::CheckSendable(bytes);
    // One that fails goes in its place, for the sake of the next one's `needs_previous`.
    if (!pending.unsendable.ok()) bytes = Serialize(v1::StreamRequest());

    const Lock in_order(write_mutex_);
    if (!end_.ok()) {
      pending.reply.set_value(end_);
      return reply;
    }
    Lock lock(pending_mutex_);
    pending.bytes = kFraming + bytes.Length();
    while (is_reading_ && !HasRoomFor(pending.bytes)) answered_.wait(lock.native());
    pending_bytes_ += pending.bytes;
    pending_.push_back(std::move(pending));
    lock.unlock();
    stream_->Write(bytes);  // If that fails, so does the reader.
    return reply;
  }

  void Cancel() {
    if (stream_ != nullptr) stream_->Cancel();
  }

 private:
  struct Pending {
    detail::Request request;
    std::promise<absl::StatusOr<Result>> reply;
    absl::Status unsendable;
    size_t bytes = 0;
  };

  // The server reads one request at a time, and takes only its window of the next ones. More would
  // wait in a proxy, which then stops reading the connection, and so never learns that there is
  // room for the reply.
  static constexpr size_t kWindow = 60 << 10;
  static constexpr size_t kFraming = 5;

  bool HasRoomFor(size_t bytes) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(pending_mutex_) {
    return pending_.empty() || pending_bytes_ - pending_.front().bytes + bytes <= kWindow;
  }

  static absl::StatusOr<Result> Decode(const grpc::ByteBuffer& bytes, detail::Request request) {
    StackArena arena;
    auto& response = arena.Make<v1::StreamResponse>();
    ASSIGN_OR_RETURN(const Payloads payloads, Payloads::Parse(bytes, response));
    if (response.has_execute()) return request.Read(response.execute(), payloads);
    if (response.has_run()) return request.Read(response.run(), payloads);
    const v1::Error& error = response.error();
    return MakeError(static_cast<Reason>(error.reason()), error.message());
  }

  std::optional<Pending> TakeOldest() {
    const Lock lock(pending_mutex_);
    if (pending_.empty()) return std::nullopt;
    std::optional<Pending> oldest = std::move(pending_.front());
    pending_.pop_front();
    pending_bytes_ -= oldest->bytes;
    answered_.notify_one();
    return oldest;
  }

  void ReadReplies() {
    for (grpc::ByteBuffer bytes; stream_->Read(bytes);) {
      std::optional<Pending> pending = TakeOldest();
      if (!pending) continue;
      // This lets go of the operands before the caller has the reply.
      absl::StatusOr<Result> result = Decode(bytes, std::move(pending->request));
      pending->reply.set_value(pending->unsendable.ok() ? std::move(result) : pending->unsendable);
    }
    {
      const Lock lock(pending_mutex_);
      is_reading_ = false;
      answered_.notify_one();
    }
    const Lock lock(write_mutex_);
    end_ = stream_->Finish();
    if (end_.ok()) end_ = absl::UnavailableError("the stream has ended");
    while (auto pending = TakeOldest()) pending->reply.set_value(end_);
  }

  std::shared_ptr<detail::Lease> lease_;
  std::unique_ptr<detail::ByteStream> stream_;
  Mutex write_mutex_;
  absl::Status end_ ABSL_GUARDED_BY(write_mutex_);  // OK while the stream is open.
  Mutex pending_mutex_;
  std::deque<Pending> pending_ ABSL_GUARDED_BY(pending_mutex_);
  size_t pending_bytes_ ABSL_GUARDED_BY(pending_mutex_) = 0;
  bool is_reading_ ABSL_GUARDED_BY(pending_mutex_) = true;
  std::condition_variable answered_;
  std::thread reader_;
};

Pipeline Client::OpenPipeline(const CallOptions& options) const {
  return Pipeline(std::make_unique<Pipeline::State>(
      connection_->Open(TENSORD_METHOD("Stream"), options.timeout), lease_));
}

Pipeline::Pipeline(std::unique_ptr<State> state) : state_(std::move(state)) {}
Pipeline::Pipeline(Pipeline&&) noexcept = default;
Pipeline::~Pipeline() = default;

Pipeline::Reply Pipeline::Execute(std::string_view op, const std::vector<Operand>& inputs,
                                  const Attributes& attributes, const CallOptions& options) {
  return state_->Send(v1::StreamRequest::kExecuteFieldNumber, detail::OfOp(op, attributes), inputs,
                      options);
}

Pipeline::Reply Pipeline::Run(const v1::Graph& graph, const std::vector<Operand>& inputs,
                              const CallOptions& options) {
  return state_->Send(v1::StreamRequest::kRunFieldNumber, detail::OfGraph(graph), inputs, options);
}

Pipeline::Reply Pipeline::RunById(std::string_view graph_id, const std::vector<Operand>& inputs,
                                  const CallOptions& options) {
  return state_->Send(v1::StreamRequest::kRunFieldNumber, detail::OfGraphId(graph_id), inputs,
                      options);
}

void Pipeline::Cancel() { state_->Cancel(); }

}  // namespace tensord
