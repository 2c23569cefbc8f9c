// Where activations become codes, and at what scales.
//
// A value is quantised once, where it is computed. Views, concats and max pools between there and the layers
// that read it work on the codes. Each channel has a scale of its own, which the reading layers take into
// their weights.
#pragma once

#include <map>
#include <unordered_map>
#include <vector>

#include "passes/calibration/ranges.h"
#include "passes/rewriter.h"

namespace kiln::passes {

class CodedActivations {
 public:
  /// `dtype` is I8, which becomes U8 for what cannot be negative, or F8E4M3.
  explicit CodedActivations(DType dtype) : dtype_(dtype) {}

  /// What the reader of some codes knows and needs.
  struct Request {
    const TensorRange& range;
    /// Its input_shares(), if it has weights.
    std::span<const float> shares;
    /// Other readers may take the codes too, so that nothing wider is stored.
    bool for_all = false;
    /// It pads nothing, and can make up for shift() in its bias.
    bool takes_shift = false;
  };
  /// The channels of `x` are axis 1.
  void request(Value x, const Request& request);
  /// Others read `x` as it is, whatever was requested.
  void keep_wide(Value x) { wide_.push_back(x); }
  /// After all requests.
  void choose_scales();

  const std::vector<float>& scales(Value x) const { return stores_.at(key_of({x, 1})).scales; }
  /// What is added to `x` before it is quantised.
  float shift(Value x) const { return stores_.at(key_of({x, 1})).shift; }
  /// In the rewriter's graph, for a value of the old one.
  Value codes(Rewriter& rw, Value x) { return codes(rw, stores_.at(key_of({x, 1}))); }
  /// The dequantised codes that stand for `x` in readers other than layers. Null if they read x itself.
  Value stand_in(Rewriter& rw, Value x);

 private:
  struct Channels {
    Value value;
    int axis = 0;
  };
  /// Members of the vectors are by channel.
  struct Store {
    Channels place;
    /// Its channels are those of the sources, one after another, from `first` on. Without sources it is
    /// quantised itself.
    std::vector<Store*> sources;
    i64 first = 0;
    std::vector<float> limits, shares, scales;
    bool is_signed = false;
    bool for_all = false;
    bool takes_shift = true;
    float shift = 0;
    Value codes;
  };
  using Key = std::tuple<int, int, int>;  ///< in the graph's order

  static Key key_of(const Channels& x) { return {x.value.node->id, x.value.index, x.axis}; }
  static std::vector<Channels> sources_of(const Channels& x);
  /// Calls visit(channel, source, the source's channel) for each channel of a store that has sources.
  template <class Visit>
  static void for_each_source_channel(Store& store, const Visit& visit);

  Store& store_for(const Channels& x);
  void pass_requests_to_sources();
  void choose_signs();
  void choose_own_scales(Store& store) const;
  DType dtype_of(const Store& store) const;
  Value codes(Rewriter& rw, Store& store);
  Value scaled(Rewriter& rw, const OpDef& op, Value x, const Store& store) const;

  DType dtype_;
  std::map<Key, Store> stores_;
  std::vector<Value> wide_;
  std::unordered_map<Value, Store*> stand_ins_;
};

}  // namespace kiln::passes
