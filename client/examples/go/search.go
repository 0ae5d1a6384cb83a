// Embeds tokenised sentences with MiniLM, and finds the ten nearest documents for each, in one call.
// Built together with main.go, it takes the place of that file's steps. docs/go.md says how.
package main

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"os"
	"strconv"
	"strings"

	pb "example/tensord/v1"
)

const best = 10

func init() { steps = []step{search} }

// The sum of a sentence's tokens has the direction of their mean, and only the direction counts.
var searchGraph = &pb.Graph{
	Inputs: []string{"ids", "mask", "documents"},
	Nodes: []*pb.Node{
		node("types = zeros_like ids", nil),
		node("tokens = call ids mask types",
			attributes{"model": {Value: &pb.Attribute_StringValue{StringValue: "minilm"}}}),
		node("weights = cast mask",
			attributes{"dtype": {Value: &pb.Attribute_Dtype{Dtype: pb.DataType_DATA_TYPE_FLOAT32}}}),
		node("pooled = einsum weights tokens", equation("st,std->sd")),
		node("lengths = vector_norm pooled", attributes{"axis": integer(1),
			"keepdims": {Value: &pb.Attribute_BoolValue{BoolValue: true}}}),
		node("queries = divide pooled lengths", nil),
		node("similarities = einsum queries documents", equation("sd,nd->sn")),
		node("scores rows = top_k similarities", attributes{"k": integer(best)}),
	},
	Outputs: []string{"scores", "rows"},
}

func search(ctx context.Context, client pb.TensorServiceClient) error {
	ids, mask, err := readSentences()
	if err != nil {
		return err
	}
	reply, err := client.Run(ctx, &pb.RunRequest{
		Program: &pb.RunRequest_Graph{Graph: searchGraph},
		Inputs:  []*pb.Operand{padded(ids), padded(mask), named("shared/documents")}})
	if err != nil {
		return err
	}
	scores, rows := make([][best]float32, len(ids)), make([][best]int64, len(ids))
	for i, into := range []interface{}{scores, rows} {
		data := bytes.NewReader(reply.Outputs[i].GetData())
		if err := binary.Read(data, binary.LittleEndian, into); err != nil {
			return err
		}
	}
	for sentence := range ids {
		var found []string
		for i, row := range rows[sentence] {
			found = append(found, fmt.Sprintf("%d:%.4f", row, scores[sentence][i]))
		}
		fmt.Println(strings.Join(found, " "))
	}
	return nil
}

// Each line of standard input has the token ids of one sentence. The mask has a 1 for each token.
func readSentences() (ids, mask [][]int64, err error) {
	lines := bufio.NewScanner(os.Stdin)
	for lines.Scan() {
		var tokens, ones []int64
		for _, word := range strings.Fields(lines.Text()) {
			id, err := strconv.ParseInt(word, 10, 64)
			if err != nil {
				return nil, nil, err
			}
			tokens, ones = append(tokens, id), append(ones, 1)
		}
		if tokens != nil {
			ids, mask = append(ids, tokens), append(mask, ones)
		}
	}
	return ids, mask, lines.Err()
}

// A matrix in which short rows end in zeros.
func padded(rows [][]int64) *pb.Operand {
	width := 0
	for _, row := range rows {
		if len(row) > width {
			width = len(row)
		}
	}
	data := make([]byte, 8*len(rows)*width)
	for i, row := range rows {
		for j, value := range row {
			binary.LittleEndian.PutUint64(data[8*(i*width+j):], uint64(value))
		}
	}
	return tensor(pb.DataType_DATA_TYPE_INT64, data, int64(len(rows)), int64(width))
}

type attributes map[string]*pb.Attribute

// The text is "RESULT... = OP OPERAND...".
func node(text string, with attributes) *pb.Node {
	sides := strings.Split(text, "=")
	words := strings.Fields(sides[1])
	made := &pb.Node{Op: words[0], Attributes: with, Outputs: strings.Fields(sides[0])}
	for _, name := range words[1:] {
		made.Inputs = append(made.Inputs, named(name))
	}
	return made
}

func integer(n int64) *pb.Attribute {
	return &pb.Attribute{Value: &pb.Attribute_IntValue{IntValue: n}}
}

func equation(text string) attributes {
	return attributes{"equation": {Value: &pb.Attribute_StringValue{StringValue: text}}}
}
