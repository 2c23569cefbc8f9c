// TfIdfVectorizer, for tokens that are integers.
#include <algorithm>

#include "network/limits.h"
#include "network/operators/common.h"

namespace kiln::network {
namespace {

/// How often each of grams[count, length] occurs in each row of tokens, with its parts `distance` apart.
Value count_grams(Builder& b, Value tokens, Value grams, i64 distance) {
  const i64 length = grams.dim(1).value();
  const Dim places = max(tokens.dim(1) - (length - 1) * distance, 0);
  Value matches = b.scalar(1, DType::Bool);
  for (i64 part = 0; part < length; ++part) {
    const Value seen = b.unsqueeze(b.slice_axis(tokens, 1, part * distance, places), 1);
    matches = b.bit_and(matches, b.equal(seen, b.slice_axis(grams, 1, part, 1)));
  }
  return b.squeeze(b.sum(b.cast(matches, DType::F32), {2}), 2);
}

Results vectorize(Builder& b, const Call& c) {
  if (c.has("pool_strings")) refuse("strings are not supported");
  const Value tokens = b.cast(c[0].rank() == 1 ? b.unsqueeze(c[0], 0) : c.ranked(0, 2), DType::I64);
  const Extents pool = c.integers("pool_int64s");
  const Extents columns = c.integers("ngram_indexes");
  Extents starts = c.integers("ngram_counts");
  starts.push_back(std::ssize(pool));
  require(!columns.empty() && starts[0] >= 0 && std::ranges::is_sorted(starts),
          "ngram_counts {} do not fit the pool", starts);

  const auto list = [&](const Extents& values) { return b.dims(to_shape(values), {values.size()}); };
  Value y = b.full({tokens.dim(0), Dim(std::ranges::max(columns)) + 1}, 0, DType::F32);
  i64 first = 0;
  for (i64 length = 1; length < starts.size(); ++length) {
    const i64 count = (starts[length] - starts[length - 1]) / length;
    const Value grams =
        b.reshape(b.slice_axis(list(pool), 0, starts[length - 1], count * length), {count, length});
    const Value own_columns = b.slice_axis(list(columns), 0, std::exchange(first, first + count), count);
    if (count == 0 || length < c.integer("min_gram_length") || length > c.integer("max_gram_length"))
      continue;
    Value counts = count_grams(b, tokens, grams, 1);
    const i64 skips = length > 1 ? at_most(kMostParts, c.integer("max_skip_count"), "max_skip_count") : 0;
    for (i64 skip = 1; skip <= skips; ++skip) {
      counts = b.add(counts, count_grams(b, tokens, grams, skip + 1));
    }
    y = b.scatter(y, counts, {b.iota(counts.shape(), 0), own_columns}, ScalarOp::Add);
  }

  const std::string mode = c.choice("mode", {"TF", "IDF", "TFIDF"});
  const std::vector<double> weights = c.reals("weights");
  if (mode == "IDF") y = b.min(y, 1);
  if (mode != "TF" && !weights.empty())
    y = b.mul(y, b.constant(Tensor::of(DType::F32, {std::ssize(weights)}, weights)));
  return c[0].rank() == 1 ? b.squeeze(y, 0) : y;
}

const Family kNgrams("Selection",
                     {{"TfIdfVectorizer", vectorize, 1,
                       "max_gram_length max_skip_count min_gram_length mode ngram_counts ngram_indexes "
                       "pool_int64s pool_strings weights",
                       "Integer tokens only."}});

}  // namespace
}  // namespace kiln::network
