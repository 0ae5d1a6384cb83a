// Attention and its kin.
#include <algorithm>
#include <cmath>

#include "server/onnx/formulas.h"
#include "server/onnx/operators.h"

namespace tensord::onnx {
namespace {

// As [batch, heads, tokens, width].
Array ByHead(const Node& n, const Array& x, const char* heads) {
  RequireRank(x, 3, 4);
  return x.rank() == 4 ? x : MoveAxis(Grouped(x, 2, n.Count(heads)), 2, 1);
}

Array Packed(const Array& by_head) { return Merged(MoveAxis(by_head, 1, 2), 2, 4); }

// Which keys each query may see by their places. It is left out if that is all of them.
Array Visible(const Node& n, int64_t queries, int64_t keys) {
  const Array key = n.Counting(keys);
  const Array used = n[6].given() ? Along(n[6], 0, 4) : Array();
  const Array offset = n[4].given() ? Extent(n[4], 2) : used.given() ? used - queries : 0;
  const Array ahead = key - (Along(n.Counting(queries), 2, 4) + offset);
  Array visible = used.given() ? Less(key, used) : Array();
  const auto only = [&](const Array& where) {
    visible = visible.given() ? visible & where : where;
  };
  if (n.Flag("is_causal")) only(AtMost(ahead, 0));
  if (const int64_t left = n.Int("left_window_size", -1); left >= 0) only(AtMost(-left, ahead));
  if (const int64_t right = n.Int("right_window_size", -1); right >= 0) only(AtMost(ahead, right));
  return visible;
}

// Of rank 4, and bool or to be added. It is left out if it would hide nothing.
Array MaskOf(const Node& n, const Array& visible, int64_t keys) {
  if (!n[3].given()) return visible;
  RequireRank(n[3], 1, 4);
  Shape shape = n[3].shape();
  shape.insert(shape.begin(), 4 - shape.size(), 1);
  const bool is_bool = n[3].dtype() == DType::kBool;
  const Array hidden = is_bool ? Array(false) : -kInfinity;
  const Array given = is_bool || IsInexact(n[3].dtype()) ? n[3] : Cast(n[3], n[0].dtype());
  const Array mask = Pad(Reshape(given, shape), {0, 0, 0, 0, 0, 0, 0, keys - shape[3]}, hidden);
  return visible.given() ? Where(visible, mask, hidden) : mask;
}

Arrays Attention(const Node& n) {
  const Array query = ByHead(n, n[0], "q_num_heads");
  Array key = ByHead(n, n[1], "kv_num_heads");
  Array value = ByHead(n, n[2], "kv_num_heads");
  if (n[4].given()) key = Concat({n[4], key}, 2);
  if (n[5].given()) value = Concat({n[5], value}, 2);
  const int64_t keys = Extent(key, 2);
  const double scale = n.Float("scale", 1 / std::sqrt(Extent(query, 3)));
  const double cap = n.Float("softcap", 0);
  const bool is_fused = cap == 0 && !n.Wants(3);
  const bool is_only_causal = is_fused && n.Flag("is_causal") && !n[4].given() && !n[6].given() &&
                              n.Int("left_window_size", -1) < 0;
  const Array mask = MaskOf(n, is_only_causal ? Array() : Visible(n, Extent(query, 2), keys), keys);

  // The heads that share their keys get an axis of their own.
  const auto in_groups = [&](const Array& x) {
    return !x.given() ? x : Extent(x, 1) == 1 ? Unsqueeze(x, 1) : Grouped(x, 1, Extent(key, 1));
  };
  const auto finished = [&](const Array& y) {
    const Array by_head = Cast(Merged(y, 1, 3), query.dtype());
    return n[0].rank() == 3 ? Packed(by_head) : by_head;
  };
  if (is_fused) {
    const Array y =
        Do("attention", {in_groups(query), in_groups(key), in_groups(value), in_groups(mask)},
           {{"scale", scale}, {"causal", is_only_causal}});
    return {finished(y), key, value};
  }

  // Each stage of the scores is one that the last output may show.
  Arrays stages = MatMul(Widen(in_groups(query)), Transposed(in_groups(key))) * scale;
  stages.push_back(cap == 0 ? stages[0] : cap * Do("tanh", stages[0] / cap));
  stages.push_back(!mask.given()                  ? stages[1]
                   : mask.dtype() == DType::kBool ? Where(in_groups(mask), stages[1], -kInfinity)
                                                  : stages[1] + in_groups(mask));
  const Array sees_none =
      Do("all", Equal(stages[2], -kInfinity), {{"axis", -1}, {"keepdims", true}});
  stages.push_back(Where(sees_none, 0, Do("softmax", stages[2])));
  const Array shown = Merged(stages.at(n.Int("qk_matmul_output_mode", 0)), 1, 3);
  return {finished(MatMul(stages[3], in_groups(value))), key, value, Cast(shown, query.dtype())};
}

Arrays RotaryEmbedding(const Node& n) {
  const Array x = Widen(ByHead(n, n[0], "num_heads"));
  const int64_t asked = n.Int("rotary_embedding_dim", 0);
  const int64_t width = asked == 0 ? Extent(x, 3) : CheckedSize("rotary_embedding_dim", asked, 2);
  const auto table = [&](size_t input) {
    return Unsqueeze(n[3].given() ? Do("take", {n[input], n[3]}, {{"axis", 0}}) : n[input], 1);
  };
  const bool is_interleaved = n.Flag("interleaved");
  const Array a = is_interleaved ? Slice(x, 3, 0, width, 2) : Slice(x, 3, 0, width / 2);
  const Array b = is_interleaved ? Slice(x, 3, 1, width, 2) : Slice(x, 3, width / 2, width);
  const Array turned =
      Stack({table(1) * a - table(2) * b, table(2) * a + table(1) * b}, is_interleaved ? 4 : 3);
  const Array y =
      Cast(Concat({Merged(turned, 3, 5), Slice(x, 3, width, INT64_MAX)}, 3), n[0].dtype());
  return n[0].rank() == 3 ? Packed(y) : y;
}

Arrays LinearAttention(const Node& n) {
  RequireRank(n[0], 3, 3);
  const int64_t key_heads = n.Count("kv_num_heads");
  const int64_t heads = n.Int("v_num_heads", 0) == 0 ? key_heads : n.Count("v_num_heads");
  // Each is [batch, tokens, heads, width].
  const auto by_head = [&](size_t input, int64_t count) {
    return Grouped(Cast(n[input], DType::kFloat32), 2, count);
  };
  const auto shared = [&](const Array& x) {
    return Do("repeat", {x, heads / key_heads}, {{"axis", 2}});
  };
  const Array query = Grouped(shared(by_head(0, n.Count("q_num_heads"))), 2, heads);
  const Array key = shared(by_head(1, key_heads));
  const Array value = by_head(2, heads);
  const std::string rule = n.Text("update_rule", "gated_delta");
  const Array decay = rule.starts_with("gated") ? Do("exp", by_head(4, heads)) : Array();
  const Array rate = rule.ends_with("delta") ? by_head(5, Extent(n[5], 2)) : Array();
  const double scale = n.Float("scale", 0) != 0 ? n.Float("scale") : 1 / std::sqrt(Extent(key, 3));

  const auto [batch, tokens] = std::pair(Extent(key, 0), Extent(key, 1));
  const DType kept = n[n[3].given() ? 3 : 0].dtype();
  Array state = n[3].given()
                    ? Cast(n[3], DType::kFloat32)
                    : n.Full({batch, heads, Extent(key, 3), Extent(value, 3)}, 0, DType::kFloat32);
  Stacker outputs;
  Stacker states;
  for (int64_t token = 0; token < tokens; ++token) {
    const auto row = [&](const Array& x) { return Unsqueeze(At(x, 1, token), 2); };
    if (decay.given()) state = state * Transposed(row(decay));
    const Array update =
        rate.given() ? row(rate) * (row(value) - MatMul(row(key), state)) : row(value);
    state = state + Transposed(row(key)) * update;
    outputs.Add(Merged(MatMul(At(query, 1, token), state) * scale, 1, 4));
    if (n.Wants(2)) states.Add(state);
  }
  const auto by_token = [&](Stacker& all, Shape one) {
    one.insert(one.begin(), 0);
    return MoveAxis(all.empty() ? n.Full(one, 0, DType::kFloat32) : std::move(all).Finish(), 0, 1);
  };
  const int64_t width = Times(Times(heads, Extent(query, 3)), Extent(value, 3));
  return {Cast(by_token(outputs, {batch, width}), n[0].dtype()), Cast(state, kept),
          Cast(by_token(states, state.shape()), kept)};
}

}  // namespace

Operators AttentionOperators() {
  return {
      {"Attention", Attention,
       "is_causal kv_num_heads left_window_size q_num_heads qk_matmul_output_mode "
       "right_window_size "
       "scale softcap softmax_precision"},
      {"LinearAttention", LinearAttention,
       "chunk_size kv_num_heads q_num_heads scale update_rule=linear|gated|delta|gated_delta "
       "v_num_heads"},
      {"RotaryEmbedding", RotaryEmbedding, "interleaved num_heads rotary_embedding_dim"},
  };
}

}  // namespace tensord::onnx
