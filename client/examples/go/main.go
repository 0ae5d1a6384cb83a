// Runs an op, a graph and a resident tensor on a tensord server. docs/go.md says how to build it.
package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"log"
	"math"
	"net"
	"os"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	pb "example/tensord/v1"
)

type step func(context.Context, pb.TensorServiceClient) error

var steps = []step{op, graph, resident, refusal}

func main() {
	log.SetFlags(0)
	address := os.Getenv("TENSORD_SERVER")
	if address == "" {
		address = "127.0.0.1:50051"
	}
	// Newer versions of gRPC prefer NewClient and package insecure, which Debian 12's lacks.
	connection, err := grpc.Dial(address, grpc.WithInsecure(), grpc.WithUnaryInterceptor(addReason),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(math.MaxInt32)))
	if err != nil {
		log.Fatal(err)
	}
	defer connection.Close()
	client := pb.NewTensorServiceClient(connection)

	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	if token := os.Getenv("TENSORD_TOKEN"); token != "" {
		host, _, _ := net.SplitHostPort(address)
		local := host == "localhost" || net.ParseIP(host).IsLoopback() || strings.HasPrefix(address, "unix:")
		if !local && os.Getenv("TENSORD_INSECURE") != "1" {
			log.Fatalf("the token would travel to %s unencrypted; TENSORD_INSECURE=1 allows that", address)
		}
		ctx = metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+token)
	}

	for _, step := range steps {
		if err := step(ctx, client); err != nil {
			log.Fatal(err)
		}
	}
}

func op(ctx context.Context, client pb.TensorServiceClient) error {
	reply, err := client.Execute(ctx, &pb.ExecuteRequest{
		Op: "sin", Inputs: []*pb.Operand{vector(0, 1, 2)}})
	if err != nil {
		return err
	}
	return show("op", reply.Outputs[0])
}

// The server fuses the three ops of tanh(sin(x) * 2) into one kernel.
func graph(ctx context.Context, client pb.TensorServiceClient) error {
	two := &pb.Operand{Source: &pb.Operand_Scalar{
		Scalar: &pb.Scalar{Value: &pb.Scalar_FloatValue{FloatValue: 2}}}}
	wave := &pb.Graph{
		Inputs: []string{"x"},
		Nodes: []*pb.Node{
			{Op: "sin", Inputs: []*pb.Operand{named("x")}, Outputs: []string{"sine"}},
			{Op: "multiply", Inputs: []*pb.Operand{named("sine"), two}, Outputs: []string{"scaled"}},
			{Op: "tanh", Inputs: []*pb.Operand{named("scaled")}, Outputs: []string{"y"}},
		},
		Outputs: []string{"y"},
	}
	reply, err := client.Run(ctx, &pb.RunRequest{
		Program: &pb.RunRequest_Graph{Graph: wave}, Inputs: []*pb.Operand{vector(0, 1, 2)}})
	if err != nil {
		return err
	}
	return show("graph", reply.Outputs[0])
}

// The matrix w is made on the server and stays there; only the product comes back.
func resident(ctx context.Context, client pb.TensorServiceClient) error {
	id := make([]byte, 16)
	if _, err := rand.Read(id); err != nil {
		return err
	}
	ctx = metadata.AppendToOutgoingContext(ctx, "tensord-session", hex.EncodeToString(id))
	if _, err := client.OpenSession(ctx, &pb.OpenSessionRequest{}); err != nil {
		return err
	}
	// If this fails, the session still ends with its lease.
	defer client.CloseSession(ctx, &pb.CloseSessionRequest{})

	shape := &pb.Attribute{Value: &pb.Attribute_Ints{Ints: &pb.IntList{Values: []int64{2, 3}}}}
	if _, err := client.Execute(ctx, &pb.ExecuteRequest{
		Op:         "reshape",
		Inputs:     []*pb.Operand{vector(1, 2, 3, 4, 5, 6)},
		Attributes: map[string]*pb.Attribute{"shape": shape},
		Options:    &pb.Options{StoreAs: []string{"w"}},
	}); err != nil {
		return err
	}
	reply, err := client.Execute(ctx, &pb.ExecuteRequest{
		Op: "matmul", Inputs: []*pb.Operand{named("w"), vector(0, 1, 2)}})
	if err != nil {
		return err
	}
	return show("resident", reply.Outputs[0])
}

func refusal(ctx context.Context, client pb.TensorServiceClient) error {
	_, err := client.Execute(ctx, &pb.ExecuteRequest{
		Op: "add", Inputs: []*pb.Operand{vector(1, 2), vector(1, 2, 3)}})
	if failure, ok := err.(*callError); ok {
		fmt.Println("refused:", failure.reason)
		return nil
	}
	return err
}

func vector(values ...float32) *pb.Operand {
	data := make([]byte, 4*len(values))
	for i, value := range values {
		binary.LittleEndian.PutUint32(data[4*i:], math.Float32bits(value))
	}
	return tensor(pb.DataType_DATA_TYPE_FLOAT32, data, int64(len(values)))
}

func tensor(dtype pb.DataType, data []byte, shape ...int64) *pb.Operand {
	return &pb.Operand{Source: &pb.Operand_Tensor{Tensor: &pb.Tensor{
		Dtype: dtype, Shape: shape, Content: &pb.Tensor_Data{Data: data}}}}
}

// In a graph, an input or an earlier result. In a request, a resident tensor.
func named(name string) *pb.Operand {
	return &pb.Operand{Source: &pb.Operand_Name{Name: name}}
}

// Prints a float32 tensor.
func show(title string, tensor *pb.Tensor) error {
	values := make([]float32, len(tensor.GetData())/4)
	if err := binary.Read(bytes.NewReader(tensor.GetData()), binary.LittleEndian, values); err != nil {
		return err
	}
	fmt.Printf("%s: %.6f\n", title, values)
	return nil
}

type callError struct {
	reason pb.ErrorReason
	status *status.Status
}

func (e *callError) Error() string { return fmt.Sprintf("%v: %s", e.reason, e.status.Message()) }

// The reason comes in a trailer, which gRPC's own errors do not carry.
func addReason(ctx context.Context, method string, request, reply interface{},
	connection *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
	var trailer metadata.MD
	err := invoke(ctx, method, request, reply, connection, append(options, grpc.Trailer(&trailer))...)
	if names := trailer.Get("tensord-reason"); len(names) > 0 {
		return &callError{pb.ErrorReason(pb.ErrorReason_value[names[0]]), status.Convert(err)}
	}
	return err
}
