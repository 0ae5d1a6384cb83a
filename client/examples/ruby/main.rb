# frozen_string_literal: true

# Runs an op, a graph and a resident tensor on a tensord server. docs/ruby.md says how to start it.
require 'securerandom'
require 'tensord/v1/tensor_service_services_pb'

V1 = Tensord::V1

def vector(*values)
  { tensor: { dtype: :DATA_TYPE_FLOAT32, shape: [values.size], data: values.pack('e*') } }
end

# Prints a float32 tensor.
def show(title, tensor)
  puts "#{title}: [#{tensor.data.unpack('e*').map { |value| format('%.6f', value) }.join(' ')}]"
end

# Nil for an error of gRPC's own, such as a broken connection.
def reason(error)
  error.metadata['tensord-reason']
end

def op(client, metadata)
  request = V1::ExecuteRequest.new(op: 'sin', inputs: [vector(0, 1, 2)])
  show 'op', client.execute(request, metadata:).outputs[0]
end

# The server fuses the three ops of tanh(sin(x) * 2) into one kernel.
def graph(client, metadata)
  nodes = [
    { op: 'sin', inputs: [{ name: 'x' }], outputs: ['sine'] },
    { op: 'multiply', inputs: [{ name: 'sine' }, { scalar: { float_value: 2 } }], outputs: ['scaled'] },
    { op: 'tanh', inputs: [{ name: 'scaled' }], outputs: ['y'] }
  ]
  request = V1::RunRequest.new(graph: { inputs: ['x'], nodes:, outputs: ['y'] },
                               inputs: [vector(0, 1, 2)])
  show 'graph', client.run(request, metadata:).outputs[0]
end

# Yields the metadata for calls in a new session.
def in_session(client, metadata)
  metadata = metadata.merge('tensord-session' => SecureRandom.hex(16))
  client.open_session(V1::OpenSessionRequest.new, metadata:)
  begin
    yield metadata
  ensure
    client.close_session(V1::CloseSessionRequest.new, metadata:)
  end
end

# The matrix w is made on the server and stays there; only the product comes back.
def resident(client, metadata)
  shape = V1::Attribute.new(ints: { values: [2, 3] })
  store = V1::ExecuteRequest.new(op: 'reshape', inputs: [vector(1, 2, 3, 4, 5, 6)],
                                 attributes: { 'shape' => shape }, options: { store_as: ['w'] })
  client.execute(store, metadata:)
  product = V1::ExecuteRequest.new(op: 'matmul', inputs: [{ name: 'w' }, vector(0, 1, 2)])
  show 'resident', client.execute(product, metadata:).outputs[0]
end

def refusal(client, metadata)
  request = V1::ExecuteRequest.new(op: 'add', inputs: [vector(1, 2), vector(1, 2, 3)])
  client.execute(request, metadata:)
rescue GRPC::InvalidArgument => e
  puts "refused: #{reason(e)}"
end

address, token = ENV.values_at('TENSORD_SERVER', 'TENSORD_TOKEN').map(&:to_s)
address = '127.0.0.1:50051' if address.empty?
local = address.match?(/\A(unix:|(localhost|127(\.\d+){3}|\[::1\]):\d+\z)/)
unless token.empty? || local || ENV['TENSORD_INSECURE'] == '1'
  abort "the token would travel to #{address} unencrypted; TENSORD_INSECURE=1 allows that"
end
client = V1::TensorService::Stub.new(
  address, :this_channel_is_insecure,
  timeout: 60, channel_args: { 'grpc.max_receive_message_length' => -1 }
)
metadata = token.empty? ? {} : { 'authorization' => "Bearer #{token}" }

begin
  op(client, metadata)
  graph(client, metadata)
  in_session(client, metadata) { |session| resident(client, session) }
  refusal(client, metadata)
rescue GRPC::BadStatus => e
  abort [reason(e), e.details].compact.join(': ')
end
