// One connection to the REST port, whose HTTP/1.1 requests go to the dispatcher in turn.
#pragma once

#include <memory>
#include <string>

#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>

#include "server/handlers/inference/rest.h"
#include "server/transport/exchange.h"
#include "server/transport/http_socket.h"
#include "server/transport/rest_server.h"

namespace tensord {

// It is the Exchange of each of its requests.
class RestConnection final : public Exchange, public std::enable_shared_from_this<RestConnection> {
 public:
  RestConnection(const RestServer::Parts& parts, Poller& poller,
                 boost::asio::ip::tcp::socket socket, boost::asio::ssl::context* tls,
                 std::shared_ptr<Connections::Connection> accepted);

  // On the socket's thread, until the connection ends.
  Task<> Serve();
  void Close() { socket_->Close(); }

  std::string_view Header(const char* key) const override;
  std::string peer() const override { return peer_; }
  std::string CertificateHolder() const override { return holder_; }
  std::chrono::system_clock::time_point deadline() const override {
    return std::chrono::system_clock::time_point::max();
  }
  void UseConnection(Connections& connections, const std::string& tenant) override {
    connection = connections.Use(accepted_, tenant);
  }
  Task<absl::Status> ReadRequest(grpc::ByteBuffer& request) override;
  Task<bool> Reply(const grpc::ByteBuffer& reply) override;
  Task<bool> Fail(const absl::Status& status) override;
  void Cancel(const std::string& /*message*/) override { socket_->Interrupt(); }

 private:
  using Parser = boost::beast::http::request_parser<boost::beast::http::string_body>;
  enum class Part { kHeader, kBody };

  Task<bool> Open();
  Task<bool> Idle();
  Task<> ServeRequest();
  Task<absl::Status> Parse(Part part);
  absl::Status TooLarge() const;
  absl::Status Unfinished() const;
  // For what the dispatcher does not see. `fields` are whole lines of the header.
  Task<> Answer(int status, std::string json, std::string fields = "");
  Task<> Refuse(int status, const std::string& message, std::string fields = "");
  Task<bool> Respond(int status, std::string fields, const grpc::ByteBuffer& body);

  const RestServer::Parts& parts_;
  std::shared_ptr<Connections::Connection> accepted_;
  std::string peer_;
  std::shared_ptr<HttpSocket> socket_;
  std::string holder_;
  bool keeps_alive_ = true;
  // Of the present request.
  std::unique_ptr<Parser> parser_;
  RestHeaders headers_;
};

}  // namespace tensord
