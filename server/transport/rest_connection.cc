#include "server/transport/rest_connection.h"

#include <limits>
#include <new>
#include <utility>
#include <vector>

#include <absl/strings/match.h>
#include <boost/beast/http/status.hpp>

#include "proto/metadata.h"
#include "server/transport/auth.h"
#include "server/transport/dispatcher.h"

namespace tensord {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using boost::system::error_code;

// Room for the longest token, and for what proxies add.
constexpr size_t kLongestHeader = 32 << 10;
constexpr size_t kHeaderBytesAtOnce = 4 << 10;
constexpr size_t kBodyBytesAtOnce = 128 << 10;

int HttpStatusOf(const absl::Status& status) {
  if (ReasonOf(status) == Reason::kLimit) return 413;
  if (ReasonOf(status) == Reason::kOutOfMemory) return 507;
  switch (status.code()) {
    case absl::StatusCode::kInvalidArgument:
    case absl::StatusCode::kFailedPrecondition:
      return 400;
    case absl::StatusCode::kUnauthenticated:
      return 401;
    case absl::StatusCode::kNotFound:
      return 404;
    case absl::StatusCode::kResourceExhausted:
      return 429;
    case absl::StatusCode::kCancelled:
      return 408;
    case absl::StatusCode::kUnavailable:
      return 503;
    case absl::StatusCode::kDeadlineExceeded:
      return 504;
    default:
      return 500;
  }
}

// As gRPC writes it, so that the log has one form.
std::string PeerOf(const asio::ip::tcp::socket& socket) {
  error_code ignored;
  const asio::ip::tcp::endpoint peer = socket.remote_endpoint(ignored);
  const std::string host = peer.address().to_string();
  return peer.address().is_v4() ? fmt::format("ipv4:{}:{}", host, peer.port())
                                : fmt::format("ipv6:%5B{}%5D:{}", host, peer.port());
}

bool IsWord(std::string_view value, absl::string_view word) {
  return absl::EqualsIgnoreCase({value.data(), value.size()}, word);
}

grpc::ByteBuffer ToBytes(std::string text) {
  auto* const owner = new std::string(std::move(text));
  const grpc::Slice slice(
      owner->data(), owner->size(), [](void* text) { delete static_cast<std::string*>(text); },
      owner);
  return {&slice, 1};
}

}  // namespace

RestConnection::RestConnection(const RestServer::Parts& parts, Poller& poller,
                               asio::ip::tcp::socket socket, asio::ssl::context* tls,
                               std::shared_ptr<Connections::Connection> accepted)
    : Exchange(poller),
      parts_(parts),
      accepted_(std::move(accepted)),
      peer_(PeerOf(socket)),
      socket_(std::make_shared<HttpSocket>(std::move(socket), tls, done)) {}

Task<> RestConnection::Serve() {
  bool open = co_await Open();
  while (open && keeps_alive_) {
    open = co_await Idle();
    if (open) co_await ServeRequest();
    connection.reset();
    parser_.reset();
  }
  if (open) co_await socket_->Linger();
  socket_->Close();
}

Task<bool> RestConnection::Open() {
  const Stalls::Watch watch(parts_.stalls, *this, "", Stalls::Cause::kRequest);
  const bool open = co_await socket_->Handshake();
  if (open && socket_->tls() != nullptr) holder_ = HolderOfCertificate(*socket_->tls());
  co_return open;
}

// Until a request begins. That may take any time, as it may on gRPC's port.
Task<bool> RestConnection::Idle() {
  boost::beast::flat_buffer& received = socket_->received();
  for (bool open = true; open; open = co_await socket_->Read(kHeaderBytesAtOnce)) {
    // Some clients end a body with a line break that they do not count.
    const std::string_view text(static_cast<const char*>(received.data().data()), received.size());
    received.consume(text.find_first_not_of("\r\n"));
    if (received.size() > 0) co_return true;
    received.shrink_to_fit();
  }
  co_return false;
}

Task<> RestConnection::ServeRequest() {
  headers_ = {};
  parser_ = std::make_unique<Parser>();
  parser_->header_limit(kLongestHeader);
  parser_->body_limit(std::numeric_limits<uint64_t>::max());  // Until the caller is known.
  absl::Status status;
  {
    const Stalls::Watch watch(parts_.stalls, *this, "", Stalls::Cause::kRequest);
    status = co_await Parse(Part::kHeader);
  }
  if (!status.ok()) co_return co_await Refuse(HttpStatusOf(status), std::string(status.message()));

  const auto& request = parser_->get();
  const std::string_view encoding = Header("content-encoding");
  const std::string_view framing = Header("transfer-encoding");
  if (!framing.empty() && !IsWord(framing, "chunked")) {
    keeps_alive_ = false;  // Where its body ends is not known.
    co_return co_await Refuse(501, "the only Transfer-Encoding that is supported is chunked");
  }
  if (!encoding.empty() && !IsWord(encoding, "identity")) {
    co_return co_await Refuse(415, "compressed requests are refused; send no Content-Encoding");
  }

  std::string_view path(request.target().data(), request.target().size());
  path = path.substr(0, path.find('?'));
  if (path.ends_with('/')) path.remove_suffix(1);
  const bool asks_live = path == "/v2/health/live";
  const bool asks_ready = path == "/v2/health/ready";
  const Route* const route = FindRoute(path, headers_.model);
  if (route == nullptr && !asks_live && !asks_ready) {
    co_return co_await Refuse(404, fmt::format("the path {} is not served", Quote(path)));
  }
  const char* const verb = route != nullptr ? route->verb : "GET";
  const bool is_head = request.method() == http::verb::head;
  if ((is_head ? "GET" : request.method_string()) != verb) {
    co_return co_await Refuse(405, fmt::format("the path {} takes {}", Quote(path), verb),
                              fmt::format("Allow: {}\r\n", verb));
  }
  if (asks_live) co_return co_await Answer(200, R"({"live":true})");
  if (route == nullptr) {
    const bool ready = !parts_.draining.stop_requested();
    co_return co_await Answer(ready ? 200 : 503, fmt::format(R"({{"ready":{}}})", ready));
  }
  headers_.request_json_size = Header(kJsonSizeKey);
  const auto handler = [&](Call& call) { return route->handler(call, headers_); };
  co_await parts_.dispatcher.Serve(shared_from_this(), route->name, handler);
}

std::string_view RestConnection::Header(const char* key) const {
  const auto value = parser_->get()[key];
  return {value.data(), value.size()};
}

Task<absl::Status> RestConnection::Parse(Part part) {
  boost::beast::flat_buffer& received = socket_->received();
  while (!(part == Part::kHeader ? parser_->is_header_done() : parser_->is_done())) {
    error_code error = http::error::need_more;
    try {
      if (received.size() > 0) {
        error = {};
        const size_t count = parser_->put(received.data(), error);
        received.consume(count);
        if (part == Part::kHeader) accepted_->NoteMessage(count);
      }
    } catch (const std::bad_alloc&) {
      co_return Error(Reason::kOutOfMemory, "the server ran out of memory");
    }
    // The parser does not bound the line that begins a chunk, nor a trailer.
    if (error == http::error::need_more && received.size() <= kLongestHeader) {
      const bool open =
          co_await socket_->Read(part == Part::kHeader ? kHeaderBytesAtOnce : kBodyBytesAtOnce);
      if (!open) co_return Unfinished();
    } else if (error == http::error::body_limit) {
      co_return TooLarge();
    } else if (error) {
      if (error == http::error::need_more) error = http::error::header_limit;
      co_return Error(Reason::kMalformed, "the request is not valid HTTP/1.1: {}", error.message());
    }
  }
  co_return absl::OkStatus();
}

absl::Status RestConnection::TooLarge() const {
  return Error(Reason::kLimit, "the request has more bytes than the max-message-size of {}",
               parts_.settings.max_message_size);
}

absl::Status RestConnection::Unfinished() const {
  return absl::CancelledError(
      fmt::format("the request broke off, or did not arrive within the max-stall-time of {}",
                  FormatDuration(parts_.settings.max_stall_time)));
}

Task<absl::Status> RestConnection::ReadRequest(grpc::ByteBuffer& request) {
  co_await socket_->Switch();
  const size_t limit = parts_.settings.max_message_size;
  if (parser_->content_length().value_or(0) > limit) co_return TooLarge();
  parser_->body_limit(limit);
  if (!parser_->is_done() && IsWord(Header("expect"), "100-continue")) {
    constexpr std::string_view kContinue = "HTTP/1.1 100 Continue\r\n\r\n";
    const std::vector<asio::const_buffer> line(1, asio::buffer(kContinue));
    co_await socket_->Write(line);
  }
  absl::Status status = co_await Parse(Part::kBody);
  // Either way the body leaves the parser, since a connection that is refused lingers.
  request = ToBytes(std::move(parser_->get().body()));
  if (status.ok()) socket_->ReadAhead();
  co_return status;
}

Task<bool> RestConnection::Reply(const grpc::ByteBuffer& reply) {
  const std::string& json_size = headers_.reply_json_size;
  return Respond(200, json_size.empty() ? "" : fmt::format("{}: {}\r\n", kJsonSizeKey, json_size),
                 reply);
}

Task<bool> RestConnection::Fail(const absl::Status& status) {
  const v1::Error error = ToWire(status);
  std::string fields = fmt::format("{}: {}\r\n", kReasonKey, v1::ErrorReason_Name(error.reason()));
  if (absl::IsUnauthenticated(status)) fields += "WWW-Authenticate: Bearer\r\n";
  const grpc::ByteBuffer body = ToBytes(ErrorAsJson(error.message()));
  co_return co_await Respond(HttpStatusOf(status), std::move(fields), body);
}

Task<> RestConnection::Answer(int status, std::string json, std::string fields) {
  const Stalls::Watch watch(parts_.stalls, *this, "", Stalls::Cause::kReply);
  const grpc::ByteBuffer body = ToBytes(std::move(json));
  co_await Respond(status, std::move(fields), body);
}

Task<> RestConnection::Refuse(int status, const std::string& message, std::string fields) {
  return Answer(status, ErrorAsJson(message), std::move(fields));
}

Task<bool> RestConnection::Respond(int status, std::string fields, const grpc::ByteBuffer& body) {
  co_await socket_->Switch();
  // After a body that has not been read, the next request could not be found.
  keeps_alive_ = keeps_alive_ && parser_->is_done() && parser_->keep_alive() &&
                 !parts_.draining.stop_requested();
  const bool is_json = status != 200 || headers_.reply_json_size.empty();
  const auto reason = http::obsolete_reason(http::int_to_status(status));
  const std::string head = fmt::format(
      "HTTP/1.1 {} {}\r\nContent-Type: application/{}\r\nContent-Length: {}\r\n"
      "Connection: {}\r\n{}\r\n",
      status, std::string_view(reason.data(), reason.size()), is_json ? "json" : "octet-stream",
      body.Length(), keeps_alive_ ? "keep-alive" : "close", fields);
  std::vector<asio::const_buffer> buffers(1, asio::buffer(head));
  std::vector<grpc::Slice> slices;
  if (parser_->get().method() != http::verb::head) std::ignore = body.Dump(&slices);
  for (const grpc::Slice& slice : slices) buffers.emplace_back(slice.begin(), slice.size());
  const bool sent = co_await socket_->Write(buffers);
  keeps_alive_ = keeps_alive_ && sent;
  co_return sent;
}

}  // namespace tensord
