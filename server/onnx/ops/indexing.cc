// Ops that select or replace elements by indices or masks.
#include <algorithm>

#include "server/onnx/formulas.h"
#include "server/onnx/operators.h"

namespace tensord::onnx {
namespace {

Arrays Gather(const Node& n) {
  const int64_t axis = n.Int("axis", 0);
  if (n[1].known() != nullptr && n[1].rank() == 0) return At(n[0], axis, ReadInt(n[1]));
  return Do("take", {n[0], n[1]}, {{"axis", axis}});
}

// For each axis of `indices`: them along `axis`, and each element's own place along the others.
Arrays ElementIndices(const Node& n, const Array& indices, int64_t axis) {
  const int64_t rank = n[0].rank();
  RequireRank(indices, rank, rank);
  Arrays all;
  for (int64_t i = 0; i < rank; ++i) {
    all.push_back(i == AxisOf(axis, rank) ? indices
                                          : Along(n.Counting(Extent(indices, i)), i, rank));
  }
  return all;
}

// Each of its last axis.
Arrays Unstacked(const Array& indices) { return DoAll("unstack", {&indices, 1}, {{"axis", -1}}); }

Array Select(const Array& x, Arrays indices) {
  indices.insert(indices.begin(), x);
  return Do("select_index", indices);
}

Arrays GatherElements(const Node& n) {
  const int64_t axis = AxisOf(n.Int("axis", 0), n[0].rank());
  Array x = n[0];
  for (int64_t i = 0; i < x.rank(); ++i) {
    if (i != axis && Extent(x, i) > Extent(n[1], i)) x = Slice(x, i, 0, Extent(n[1], i));
  }
  return Do("take_along_axis", {x, n[1]}, {{"axis", axis}});
}

Arrays GatherNd(const Node& n) {
  const int64_t batches = AxisOf(n.Int("batch_dims", 0), n[1].rank());
  RequireRank(n[0], std::min<int64_t>(Extent(n[1], -1), kMaxRank + 1));
  Arrays indices;
  for (int64_t axis = 0; axis < batches; ++axis) {
    indices.push_back(Along(n.Counting(Extent(n[1], axis)), axis, n[1].rank() - 1));
  }
  for (const Array& index : Unstacked(n[1])) indices.push_back(index);
  return Select(n[0], indices);
}

Array Scattered(const Array& x, Arrays indices, const Array& values, const std::string& reduction) {
  if (reduction == "mean") {
    const bool is_float = IsInexact(x.dtype());
    const DType wide = is_float                             ? Widened(x.dtype())
                       : KindOf(x.dtype()) == Kind::kSigned ? DType::kInt64
                                                            : DType::kUint64;
    const Array sums = Scattered(Cast(x, wide), indices, values, "add");
    const Array counts = Scattered(Do("ones_like", sums), indices, 1, "add");
    return Cast(Do(is_float ? "divide" : "floor_divide", {sums, counts}), x.dtype());
  }
  indices.insert(indices.begin(), x);
  indices.push_back(values);
  if (reduction == "none") return Do("update_index", indices);
  return Do("accumulate_index", indices,
            {{"combine", reduction == "mul" ? "multiply" : reduction}});
}

Arrays ScatterElements(const Node& n) {
  return Scattered(n[0], ElementIndices(n, n[1], n.Int("axis", 0)), n[2],
                   n.Text("reduction", "none"));
}

Arrays ScatterNd(const Node& n) {
  RequireRank(n[0], std::min<int64_t>(Extent(n[1], -1), kMaxRank + 1));
  // With a first axis of one element, an index may have no entries.
  Arrays indices = Unstacked(n[1]);
  indices.insert(indices.begin(),
                 n.Full({n[1].shape().begin(), n[1].shape().end() - 1}, 0, DType::kInt64));
  return At(Scattered(Unsqueeze(n[0], 0), indices, n[2], n.Text("reduction", "none")), 0, 0);
}

Arrays TensorScatter(const Node& n) {
  const int64_t axis = AxisOf(n.Int("axis", -2), n[0].rank());
  if (axis == 0) Fail(Reason::kValue, "axis may not be that of the batch");
  const int64_t batch = Extent(n[0], 0);
  Array places = Unsqueeze(n.Counting(Extent(n[1], axis)), 0);
  if (n[2].given()) places = places + Unsqueeze(n[2], 1);
  if (n.Text("mode", "linear") == "circular")
    places = Do("remainder", {places, Extent(n[0], axis)});
  return MoveAxis(Scattered(MoveAxis(n[0], axis, 1), {Unsqueeze(n.Counting(batch), 1), places},
                            MoveAxis(n[1], axis, 1), "none"),
                  1, axis);
}

Arrays NonZero(const Node& n) {
  const Array x = n[0].rank() == 0 ? Flatten(n[0]) : n[0];
  return Slice(Stack(DoAll("nonzero", {&x, 1}), 0), 0, 0, n[0].rank());
}

Arrays Compress(const Node& n) {
  return Do("take", {n.Has("axis") ? n[0] : Flatten(n[0]), Do("nonzero", n[1])},
            {{"axis", n.Int("axis", 0)}});
}

Arrays ReverseSequence(const Node& n) {
  const int64_t rank = n[0].rank();
  const int64_t time = n.Int("time_axis", 0);
  const Array step = Along(n.Counting(Extent(n[0], time)), time, rank);
  const Array length = Along(n[1], n.Int("batch_axis", 1), rank);
  return Do("take_along_axis", {n[0], Where(Less(step, length), length - 1 - step, step)},
            {{"axis", time}});
}

// A number for each row, in the rows' order as words, and the same only for equal rows.
Array RankOfRows(const Array& rows) {
  const auto ranks_of = [](const Array& x) { return DoAll("unique_inverse", {&x, 1})[1]; };
  Array ranks = ranks_of(rows);
  // Neighbouring columns are joined, until one is left.
  while (Extent(ranks, 1) > 1) {
    ranks = Pad(ranks, {0, 0, 0, Extent(ranks, 1) % 2});
    const int64_t base = CheckedSize("the count of elements", ranks.count(), 0);
    ranks = ranks_of(Slice(ranks, 1, 0, INT64_MAX, 2) * base + Slice(ranks, 1, 1, INT64_MAX, 2));
  }
  return Sum(ranks, {1});
}

Arrays Unique(const Node& n) {
  const Array x = n.Has("axis") ? n[0] : Flatten(n[0]);
  const int64_t axis = n.Int("axis", 0);
  const Array keys = x.rank() == 1 ? x : RankOfRows(Merged(MoveAxis(x, axis, 0), 1, x.rank()));
  const Arrays all = DoAll("unique_all", {&keys, 1});
  Array first = all[1];
  Array inverse = all[2];
  Array counts = all[3];
  if (!n.Flag("sorted", true)) {
    const Array order = Do("argsort", first);
    first = Do("take", {first, order});
    counts = Do("take", {counts, order});
    inverse = Do("take", {Do("argsort", order), inverse});
  }
  return {Do("take", {x, first}, {{"axis", axis}}), first, inverse, counts};
}

// The pool lists its 1-grams, then its 2-grams, and so on.
Arrays TfIdfVectorizer(const Node& n) {
  RequireRank(n[0], 1, 2);
  const Array x = Merged(n[0], 0, n[0].rank() - 1);
  const int64_t length = Extent(x, 1);
  const Array pool = n.Constant(n.Get<Ints>("pool_int64s"));
  Ints starts = n.Get<Ints>("ngram_counts");
  starts.push_back(pool.count());
  Arrays counts;
  for (int64_t size = 1; size < std::ssize(starts); ++size) {
    const Array words = Slice(pool, 0, starts[size - 1], starts[size]);
    const Array grams = Reshape(words, {words.count() / size, size});
    Array found = n.Full({Extent(x, 0), Extent(grams, 0)}, 0, DType::kFloat32);
    const bool is_counted = size >= n.Int("min_gram_length") && size <= n.Int("max_gram_length");
    const int64_t skips = size == 1 ? 0 : n.Int("max_skip_count");
    for (int64_t skip = 0; is_counted && skip <= skips && (size - 1) * (skip + 1) < length;
         ++skip) {
      Array matches = true;
      for (int64_t i = 0; i < size; ++i) {
        const Array word = Slice(x, 1, i * (skip + 1), length - (size - 1 - i) * (skip + 1));
        matches = matches & Equal(Unsqueeze(word, 1), Slice(grams, 1, i, i + 1));
      }
      found = found + Sum(Cast(matches, DType::kFloat32), {2});
    }
    counts.push_back(found);
  }
  const Ints places = n.Get<Ints>("ngram_indexes");
  const int64_t width =
      CheckedSize("an index", places.empty() ? 0 : std::ranges::max(places), 0) + 1;
  Array result =
      Do("accumulate_index",
         {n.Full({Extent(x, 0), width}, 0, DType::kFloat32), n.Constant(places), Concat(counts, 1)},
         {{"axis", 1}});
  if (n.Text("mode") == "IDF") result = Minimum(result, 1);
  if (n.Text("mode") != "TF" && n.Has("weights")) {
    result = result * Cast(n.Constant(n.Get<Floats>("weights")), DType::kFloat32);
  }
  return n[0].rank() == 1 ? At(result, 0, 0) : result;
}

}  // namespace

Operators IndexingOperators() {
  return {
      {"Compress", Compress, "axis"},
      {"Gather", Gather, "axis"},
      {"GatherElements", GatherElements, "axis"},
      {"GatherND", GatherNd, "batch_dims"},
      {"NonZero", NonZero},
      {"ReverseSequence", ReverseSequence, "batch_axis time_axis"},
      {"Scatter", ScatterElements, "axis"},
      {"ScatterElements", ScatterElements, "axis reduction=none|add|mul|max|min|mean"},
      {"ScatterND", ScatterNd, "reduction=none|add|mul|max|min|mean"},
      {"TensorScatter", TensorScatter, "axis mode=linear|circular"},
      {"TfIdfVectorizer", TfIdfVectorizer,
       "max_gram_length max_skip_count min_gram_length mode=TF|IDF|TFIDF ngram_counts "
       "ngram_indexes "
       "pool_int64s weights"},
      {"Unique", Unique, "axis sorted"},
  };
}

}  // namespace tensord::onnx
