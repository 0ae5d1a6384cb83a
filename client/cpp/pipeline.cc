#include <algorithm>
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
// it. That thread also opens each new stream.
class Pipeline::State {
 public:
  State(const detail::Connection& connection, std::shared_ptr<detail::Lease> lease,
        detail::Timeout timeout)
      : connection_(connection), lease_(std::move(lease)) {
    if (timeout) deadline_ = Clock::now() + *timeout;
    end_ = Open();
    if (end_.ok()) reader_ = std::thread([this] { Serve(); });
  }

  ~State() {
    if (!reader_.joinable()) return;
    {
      const Lock writing(write_mutex_);
      Lock lock(mutex_);
      is_closing_ = true;
      changed_.notify_all();
      const std::shared_ptr<detail::ByteStream> stream = stream_;
      lock.unlock();
      if (stream != nullptr) stream->EndWrites();
    }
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
    pending.bytes = std::move(writer).Finish();
    pending.unsendable = detail::CheckSendable(pending.bytes);
    // One that fails goes in its place, for the sake of the next one's `needs_previous`.
    if (!pending.unsendable.ok()) pending.bytes = Failing();
    pending.size = kFraming + pending.bytes.Length();

    const Lock in_order(order_mutex_);
    {
      Lock lock(mutex_);
      while (end_.ok() && !HasRoomFor(pending.size)) changed_.wait(lock.native());
    }
    const Lock writing(write_mutex_);
    Lock lock(mutex_);
    if (!end_.ok()) {
      pending.reply.set_value(end_);
      return reply;
    }
    const grpc::ByteBuffer bytes = pending.bytes;
    pending_bytes_ += pending.size;
    pending_.push_back(std::move(pending));
    const std::shared_ptr<detail::ByteStream> stream = stream_;
    if (stream == nullptr) changed_.notify_all();
    lock.unlock();
    if (stream != nullptr) stream->Write(bytes);  // If that fails, so does the reader.
    return reply;
  }

  void Cancel() {
    const Lock lock(mutex_);
    is_cancelled_ = true;
    if (stream_ != nullptr) stream_->Cancel();
    changed_.notify_all();
  }

 private:
  using Clock = std::chrono::steady_clock;

  struct Pending {
    detail::Request request;
    std::promise<absl::StatusOr<Result>> reply;
    absl::Status unsendable;
    grpc::ByteBuffer bytes;
    size_t size = 0;
  };

  // The server reads one request at a time, and takes only its window of the next ones. More would
  // wait in a proxy, which then stops reading the connection, and so never learns that there is
  // room for the reply.
  static constexpr size_t kWindow = 60 << 10;
  static constexpr size_t kFraming = 5;

  static grpc::ByteBuffer Failing() { return Serialize(v1::StreamRequest()); }

  bool HasRoomFor(size_t bytes) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    return pending_.empty() || pending_bytes_ - pending_.front().size + bytes <= kWindow;
  }

  detail::Timeout TimeLeft() const {
    if (!deadline_) return std::nullopt;
    return std::chrono::ceil<std::chrono::milliseconds>(*deadline_ - Clock::now());
  }

  absl::StatusOr<Result> Decode(const grpc::ByteBuffer& bytes, detail::Request request) {
    StackArena arena;
    auto& response = arena.Make<v1::StreamResponse>();
    ASSIGN_OR_RETURN(const Payloads payloads, Payloads::Parse(bytes, response));
    const auto reason = static_cast<Reason>(response.error().reason());
    last_has_failed_ = response.has_error() && reason != Reason::kAlreadyDone;
    if (response.has_execute()) return request.Read(response.execute(), payloads);
    if (response.has_run()) return request.Read(response.run(), payloads);
    if (reason == Reason::kAlreadyDone) return request.Reconstruct(connection_, TimeLeft());
    return MakeError(reason, response.error().message());
  }

  std::optional<Pending> TakeOldest() {
    const Lock lock(mutex_);
    if (pending_.empty()) return std::nullopt;
    std::optional<Pending> oldest = std::move(pending_.front());
    pending_.pop_front();
    pending_bytes_ -= oldest->size;
    changed_.notify_all();
    return oldest;
  }

  // With the requests that have no reply yet. They fit in the window, so that this need not read.
  absl::Status Open() {
    ASSIGN_OR_RETURN(const std::shared_ptr<detail::ByteStream> stream,
                     connection_.Open(TENSORD_METHOD("Stream"), TimeLeft()));
    const Lock writing(write_mutex_);
    Lock lock(mutex_);
    stream_ = stream;
    if (is_cancelled_) stream->Cancel();
    std::vector<grpc::ByteBuffer> requests;
    for (const Pending& pending : pending_) requests.push_back(pending.bytes);
    const bool is_closing = is_closing_;
    lock.unlock();
    // The first of them may need the one before it.
    if (grpc::ByteBuffer refusal; last_has_failed_ && stream->Write(Failing()))
      stream->Read(refusal);
    for (const grpc::ByteBuffer& request : requests) stream->Write(request);
    if (is_closing) stream->EndWrites();
    return absl::OkStatus();
  }

  // Until the stream ends. Returns why it has, and whether any reply came.
  std::pair<absl::Status, bool> ReadReplies() {
    Lock lock(mutex_);
    const std::shared_ptr<detail::ByteStream> stream = stream_;
    lock.unlock();
    bool has_replied = false;
    for (grpc::ByteBuffer bytes; stream->Read(bytes); has_replied = true) {
      std::optional<Pending> pending = TakeOldest();
      if (!pending) continue;
      // This lets go of the operands before the caller has the reply.
      absl::StatusOr<Result> result = Decode(bytes, std::move(pending->request));
      pending->reply.set_value(pending->unsendable.ok() ? std::move(result) : pending->unsendable);
    }
    const Lock writing(write_mutex_);
    lock.lock();
    stream_ = nullptr;
    lock.unlock();
    const absl::Status end = stream->Finish();
    return {end.ok() ? absl::UnavailableError("the stream has ended") : end, has_replied};
  }

  // Whether it would do no harm if some of them had run already.
  bool MayAllRunAgain() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    for (auto first = pending_.begin(); first != pending_.end(); ++first) {
      const auto conflicts = [&](const Pending& x) {
        return first->request.MustPrecede(x.request);
      };
      if (std::any_of(first + 1, pending_.end(), conflicts)) return false;
    }
    return true;
  }

  // Waits for a request and for the server, unless the stream's end is final.
  absl::Status Reconnect(const absl::Status& end) {
    Lock lock(mutex_);
    // A server that ends the stream itself has answered all that it has run.
    const bool was_cut = ReasonOf(end) == Reason::kUnspecified;
    if (lease_ == nullptr || !absl::IsUnavailable(end) || (was_cut && !MayAllRunAgain()))
      return end;
    while (pending_.empty() && !is_closing_ && !is_cancelled_) changed_.wait(lock.native());
    const bool is_needed = !pending_.empty();
    lock.unlock();
    RETURN_IF_ERROR(connection_.Retry(TimeLeft(), [&](detail::Timeout left) {
      if (const Lock looking(mutex_); is_cancelled_ || !is_needed) {
        return absl::CancelledError("the pipeline was cancelled");
      }
      return lease_->Flush(left);
    }));
    return Open();
  }

  void Serve() {
    absl::Status end;
    for (int fruitless = 0; end.ok();) {
      const auto [status, has_replied] = ReadReplies();
      fruitless = has_replied ? 1 : fruitless + 1;
      end = fruitless > connection_.retries() ? status : Reconnect(status);
    }
    const Lock writing(write_mutex_);
    {
      const Lock lock(mutex_);
      end_ = end;
      changed_.notify_all();
    }
    while (auto pending = TakeOldest()) pending->reply.set_value(end);
  }

  const detail::Connection connection_;
  const std::shared_ptr<detail::Lease> lease_;
  std::optional<Clock::time_point> deadline_;
  bool last_has_failed_ = false;  // The reader's.

  // These are taken in this order.
  Mutex order_mutex_;
  Mutex write_mutex_;
  Mutex mutex_;
  // Null between streams.
  std::shared_ptr<detail::ByteStream> stream_ ABSL_GUARDED_BY(mutex_);
  absl::Status end_ ABSL_GUARDED_BY(mutex_);  // OK while requests may be sent.
  std::deque<Pending> pending_ ABSL_GUARDED_BY(mutex_);
  size_t pending_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  bool is_closing_ ABSL_GUARDED_BY(mutex_) = false;
  bool is_cancelled_ ABSL_GUARDED_BY(mutex_) = false;
  std::condition_variable changed_;
  std::thread reader_;
};

Pipeline Client::OpenPipeline(const CallOptions& options) const {
  return Pipeline(std::make_unique<Pipeline::State>(*connection_, lease_, options.timeout));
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

Pipeline::Reply Pipeline::RunModel(const ModelSource& model, const std::vector<Operand>& inputs,
                                   const CallOptions& options) {
  return state_->Send(v1::StreamRequest::kRunFieldNumber, detail::OfModel(model), inputs, options);
}

void Pipeline::Cancel() { state_->Cancel(); }

}  // namespace tensord
