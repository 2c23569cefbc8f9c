// Recurrent layers in the text form, for the tables of both back ends.
#pragma once

#include <string>
#include <string_view>

#include "base/elements.h"

namespace kiln::test {

struct RecurrentText {
  std::string_view cell;  ///< "rnn", "gru", "linear gru" or "lstm"
  i64 hidden;
  std::string_view dtype = "f32";
  bool reverse = false, lengths = false, constant_weights = true;

  /// A graph of `t` steps of `b` sequences, which gives all the layer's results.
  std::string graph() const;
};

}  // namespace kiln::test
