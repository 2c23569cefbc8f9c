#pragma once

#include <map>
#include <span>
#include <unordered_map>
#include <variant>

#include "network/lowering/frame.h"
#include "network/network.h"

namespace kiln::network {

/// An input left out, or an optional that holds nothing. One that holds something is that thing.
struct Absent {};
using Sequence = std::vector<Value>;
/// What a name stands for during lowering.
using Item = std::variant<Absent, Value, Sequence>;

/// What all the scopes of one lowering share.
struct Model {
  explicit Model(const Network& network);
  const Function* function_for(const Layer& layer) const;

  std::map<std::pair<std::string_view, std::string_view>, const Function*> functions;
  /// The number of random layers so far, each of which draws from a stream of its own.
  u64 random_streams = 0;
  i64 layers_seen = 0;
  i64 operations_made = 0;  ///< in all frames
};

/// What can be refused without knowing any input.
std::vector<Problem> refusals_in(const Network& network);

/// One use of a network: the model itself, a call of a function, a branch or a trip.
class Scope {
 public:
  Scope(Model& model, Frame& frame) : model_(model), frame_(frame) {}

  /// Makes what is called `name` unusable. Layers that read it are still checked for support.
  void reject(std::string_view name, Problem problem);
  /// Lowers the layers and gives the outputs, then `extra_outputs`. Throws Problems.
  std::vector<Item> run(const Network& network, const std::vector<Item>& inputs,
                        std::span<const std::string> extra_outputs = {});
  /// The scope of a network in an attribute, whose nodes go to `frame`.
  Scope nested(Frame& frame) const;

  Model& model() const { return model_; }
  Frame& frame() const { return frame_; }
  /// What comes before the names of this scope's layers and constants: those of the calling layers.
  const std::string& prefix() const { return prefix_; }
  /// Null if it refers to an attribute that the caller left out.
  const Attribute* resolve(const Attribute& attribute) const;

 private:
  struct Failed {};
  using Entry = std::variant<Item, const Weight*, Failed>;

  Item lookup(std::string_view name) const;
  bool reads_failure(const Layer& layer) const;
  bool try_to_lower(const Layer& layer);
  void lower(const Layer& layer);
  std::vector<Item> call(const Function& function, const Layer& layer, const std::vector<Item>& inputs) const;

  Model& model_;
  Frame& frame_;
  const Scope* outer_ = nullptr;
  const Attributes* caller_attributes_ = nullptr;
  std::string prefix_;
  int depth_ = 0;
  std::unordered_map<std::string_view, Entry> names_;
  std::vector<Problem> problems_;
};

}  // namespace kiln::network
