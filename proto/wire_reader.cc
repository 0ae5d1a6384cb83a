#include "proto/wire_reader.h"

#include <algorithm>
#include <cstring>
#include <future>
#include <span>
#include <string>
#include <utility>

#include <google/protobuf/descriptor.h>
#include <google/protobuf/descriptor.pb.h>
#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/wire_format_lite.h>
#include <grpcpp/support/proto_buffer_reader.h>

#include "kernels/core/buffer.h"
#include "kernels/core/errors.h"
#include "proto/wire_writer.h"

#ifdef __SSE2__
#include <emmintrin.h>
#endif

namespace tensord {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;
using Wire = google::protobuf::internal::WireFormatLite;

constexpr size_t kSmallMessageBytes = 1024;
// As for the parser itself.
constexpr int kMaxDepth = 100;
// Once parsed, with the slack of a list that grows by doubling.
constexpr size_t kBytesPerField = 96;
constexpr size_t kBytesPerNumber = 20;
constexpr size_t kCopiesOfText = 3;
constexpr size_t kEarlyBytes = 256 << 10;

struct Token {
  uint32_t offset;
  uint32_t size;
};

// A field that was not sent has none.
Token TokenOf(const std::string& field) {
  Token token{};
  if (!field.empty()) std::memcpy(&token, field.data(), sizeof token);
  return token;
}

// A stretch of the wire, and what the skeleton has instead.
struct Edit {
  int begin;
  int end;
  std::string replacement;

  int growth() const { return static_cast<int>(replacement.size()) - (end - begin); }
};

// A tensor's numbers, which a schema marks by declaring them packed. They do not count as fields.
bool IsContent(const FieldDescriptor& field) { return field.options().packed(); }

// Lists the edits that turn a message into its skeleton.
class Scanner {
 public:
  Scanner(google::protobuf::io::ZeroCopyInputStream* stream, Payloads::RoomMaker make_room)
      : input_(stream), make_room_(make_room) {}

  // Scans fields up to `end`, and returns by how much the edits lengthen them.
  absl::StatusOr<int> ScanMessage(const Descriptor& type, int end) {
    int growth = 0;
    while (input_.CurrentPosition() < end) {
      if (parsed_bytes_ > std::max(announced_bytes_, kEarlyBytes)) RETURN_IF_ERROR(Announce());
      const int begin = input_.CurrentPosition();
      const uint32_t tag = input_.ReadTag();
      const FieldDescriptor* field = type.FindFieldByNumber(Wire::GetTagFieldNumber(tag));
      const Wire::WireType wire_type = Wire::GetTagWireType(tag);
      // With a wire type that is not its own, the parser keeps a field as an unknown one.
      const bool is_number =
          field != nullptr && IsContent(*field) &&
          wire_type == Wire::WireTypeForFieldType(static_cast<Wire::FieldType>(field->type()));
      if (!is_number) RETURN_IF_ERROR(Count(type, 1));
      parsed_bytes_ += is_number ? kBytesPerNumber : kBytesPerField;
      if (field != nullptr && wire_type == Wire::WIRETYPE_LENGTH_DELIMITED) {
        ASSIGN_OR_RETURN(const int grown, ScanDelimited(*field, end));
        growth += grown;
        continue;
      }
      if (!Wire::SkipField(&input_, tag)) return Malformed(type);
      const size_t size = input_.CurrentPosition() - begin;
      if (wire_type == Wire::WIRETYPE_START_GROUP) {  // Each byte or two of it may be a field.
        RETURN_IF_ERROR(Count(type, size));
        parsed_bytes_ += size * kBytesPerField;
      } else if (field == nullptr) {
        parsed_bytes_ += size * kCopiesOfText;
      }
    }
    if (input_.CurrentPosition() != end) return Malformed(type);
    return growth;
  }

  absl::Status Announce() {
    announced_bytes_ += parsed_bytes_;
    return make_room_(std::exchange(parsed_bytes_, 0));
  }

  std::vector<Edit> TakeEdits() {
    std::sort(edits_.begin(), edits_.end(),
              [](const Edit& a, const Edit& b) { return a.begin < b.begin; });
    return std::move(edits_);
  }

  static absl::Status Malformed(const Descriptor& type) {
    return Error(Reason::kMalformed, "the bytes are not a valid {} message", type.full_name());
  }

 private:
  absl::StatusOr<int> ScanDelimited(const FieldDescriptor& field, int parent_end) {
    const Descriptor& parent = *field.containing_type();
    const int prefix = input_.CurrentPosition();
    int size = 0;
    // The parser takes a length of at most five bytes, and may not get to see this one.
    if (!input_.ReadVarintSizeAsInt(&size) || input_.CurrentPosition() - prefix > 5 ||
        size > parent_end - input_.CurrentPosition()) {
      return Malformed(parent);
    }
    const int begin = input_.CurrentPosition();
    if (field.message_type() != nullptr) {
      if (++depth_ > kMaxDepth) {
        return Error(Reason::kLimit, "its parts are nested more than {} deep", kMaxDepth);
      }
      ASSIGN_OR_RETURN(const int growth, ScanMessage(*field.message_type(), begin + size));
      --depth_;
      return growth == 0 ? 0 : growth + Replace(prefix, begin, Varint(size + growth));
    }
    if (!input_.Skip(size)) return Malformed(parent);
    if (field.is_packable() && !IsContent(field)) RETURN_IF_ERROR(Count(parent, size));
    if (field.type() != FieldDescriptor::TYPE_BYTES) {
      // A packed integer may be one byte on the wire.
      const bool integers = field.is_packable() && field.type() != FieldDescriptor::TYPE_DOUBLE &&
                            field.type() != FieldDescriptor::TYPE_FLOAT &&
                            field.type() != FieldDescriptor::TYPE_BOOL;
      parsed_bytes_ += size * (integers ? kBytesPerNumber : kCopiesOfText);
      return 0;
    }
    const Token token{static_cast<uint32_t>(begin), static_cast<uint32_t>(size)};
    return Replace(
        prefix, begin + size,
        Varint(sizeof token).append(reinterpret_cast<const char*>(&token), sizeof token));
  }

  int Replace(int begin, int end, std::string replacement) {
    return edits_.emplace_back(Edit{begin, end, std::move(replacement)}).growth();
  }

  absl::Status Count(const Descriptor& type, size_t fields) {
    fields_ += fields;
    if (fields_ <= kMaxMessageFields) return absl::OkStatus();
    return Error(Reason::kLimit,
                 "the message has too many nodes, operands or extents: it passes the limit of {} "
                 "fields in a {}",
                 kMaxMessageFields, type.full_name());
  }

  google::protobuf::io::CodedInputStream input_;
  std::vector<Edit> edits_;
  size_t fields_ = 0;
  int depth_ = 0;
  Payloads::RoomMaker make_room_;
  size_t parsed_bytes_ = 0;  // Not yet announced.
  size_t announced_bytes_ = 0;
};

absl::StatusOr<std::vector<Edit>> FindEdits(grpc::ByteBuffer wire, const Descriptor& type,
                                            Payloads::RoomMaker make_room) {
  const int size = static_cast<int>(wire.Length());
  grpc::ProtoBufferReader stream(&wire);
  Scanner scanner(&stream, make_room);
  RETURN_IF_ERROR(scanner.ScanMessage(type, size).status());
  RETURN_IF_ERROR(scanner.Announce());
  return scanner.TakeEdits();
}

// Saves reading `out` first. memcpy does that only in one large call, and gRPC's slices are small.
std::byte* CopyPastTheCache(const std::byte* in, size_t size, std::byte* out) {
  size_t done = 0;
#ifdef __SSE2__
  constexpr size_t kLine = 64;
  constexpr size_t kAhead = 1024;
  done = std::min(size, -reinterpret_cast<uintptr_t>(out) % kLine);
  std::copy_n(in, done, out);
  for (; done + kLine <= size; done += kLine) {
    __builtin_prefetch(in + done + kAhead, 0, 0);  // The processor stops at each page's end.
    for (size_t i = done; i < done + kLine; i += sizeof(__m128i)) {
      _mm_stream_si128(reinterpret_cast<__m128i*>(out + i),
                       _mm_loadu_si128(reinterpret_cast<const __m128i*>(in + i)));
    }
  }
  _mm_sfence();
#endif
  return std::copy(in + done, in + size, out + done);
}

}  // namespace

absl::StatusOr<Payloads> Payloads::Parse(const grpc::ByteBuffer& wire,
                                         google::protobuf::Message& skeleton, RoomMaker make_room) {
  Payloads payloads;
  if (grpc::Slice whole; wire.Length() <= kSmallMessageBytes && wire.TrySingleSlice(&whole).ok()) {
    if (skeleton.ParseFromArray(whole.begin(), static_cast<int>(whole.size()))) return payloads;
    return Scanner::Malformed(*skeleton.GetDescriptor());
  }

  const Descriptor& type = *skeleton.GetDescriptor();
  if (!wire.Dump(&payloads.slices_).ok()) return Scanner::Malformed(type);
  size_t size = 0;
  for (const grpc::Slice& slice : payloads.slices_) {
    payloads.slice_ends_.push_back(size += slice.size());
  }

  ASSIGN_OR_RETURN(const std::vector<Edit> edits, FindEdits(wire, type, make_room));
  std::string bytes;
  const auto keep = [&](const uint8_t* data, size_t count) {
    bytes.append(reinterpret_cast<const char*>(data), count);
  };
  size_t position = 0;
  for (const Edit& edit : edits) {
    payloads.ForEachChunk(position, edit.begin, keep);
    bytes += edit.replacement;
    position = edit.end;
  }
  payloads.ForEachChunk(position, size, keep);
  if (!skeleton.ParseFromString(bytes)) return Scanner::Malformed(type);
  return payloads;
}

size_t Payloads::SizeOf(const std::string& field) const {
  return has_tokens() ? TokenOf(field).size : field.size();
}

void Payloads::ForEachChunk(const std::string& field, ChunkVisitor visit) const {
  if (!has_tokens()) return visit(reinterpret_cast<const uint8_t*>(field.data()), field.size());
  const Token token = TokenOf(field);
  ForEachChunk(token.offset, size_t{token.offset} + token.size, visit);
}

void Payloads::CopyTo(const std::string& field, std::byte* out, size_t whole) const {
  if (!has_tokens()) {
    std::ranges::copy(std::as_bytes(std::span(field)), out);
    return;
  }
  const Token token = TokenOf(field);
  const auto copy = [&](size_t begin, size_t end) {
    std::byte* next = out + begin;
    ForEachChunk(token.offset + begin, token.offset + end, [&](const uint8_t* data, size_t size) {
      const auto* in = reinterpret_cast<const std::byte*>(data);
      next =
          whole >= kBeyondTheCache ? CopyPastTheCache(in, size, next) : std::copy_n(in, size, next);
    });
  };
  if (token.size < kBeyondTheCache) return copy(0, token.size);
  // One core cannot keep memory busy.
  std::future<void> first_half = std::async(copy, 0, token.size / 2);
  copy(token.size / 2, token.size);
  first_half.get();
}

void Payloads::ForEachChunk(size_t begin, size_t end, ChunkVisitor visit) const {
  auto index =
      std::upper_bound(slice_ends_.begin(), slice_ends_.end(), begin) - slice_ends_.begin();
  for (; begin < end; ++index) {
    const size_t stop = std::min(end, slice_ends_[index]);
    visit(slices_[index].end() - (slice_ends_[index] - begin), stop - begin);
    begin = stop;
  }
}

}  // namespace tensord
