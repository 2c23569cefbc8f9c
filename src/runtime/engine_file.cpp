#include "runtime/engine_file.h"

#include <algorithm>

#include "base/file.h"
#include "base/mapped_file.h"
#include "engine_file_generated.h"
#include "ir/text.h"
#include "runtime/envelope.h"

namespace kiln::runtime {
namespace {

using Pairs = std::map<std::string, std::string>;
using Ranges = std::map<std::string, ExtentRange>;
template <class Table>
using Tables = flatbuffers::Vector<flatbuffers::Offset<Table>>;

/// The header and the weights of a file. No two parts are made as arguments of one call, since the order of
/// evaluation would then decide the bytes.
class Writer {
 public:
  explicit Writer(const EngineContents& contents) : tensors_(contents.deferred.tensors) {
    const auto name = builder_.CreateString(contents.name);
    const bool as_graph = contents.deferred.bytes.empty();
    const auto text =
        builder_.CreateString(as_graph ? print_graph(*contents.graph, &tensors_) : contents.deferred.bytes);
    const auto tensors = tables(tensors_, &Writer::tensor);
    const auto profiles = tables(contents.profiles, &Writer::profile);
    const auto settings = tables(contents.settings, &Writer::pair);
    const auto knobs = tables(contents.knobs, &Writer::pair);
    const auto sections = tables(contents.sections, &Writer::section);
    builder_.Finish(stored::CreateEngine(builder_, name, as_graph ? text : 0, as_graph ? 0 : text, tensors,
                                         profiles, settings, knobs, sections));
  }

  explicit Writer(const std::vector<compiler::TargetSection>& sections) {
    builder_.Finish(stored::CreateSections(builder_, tables(sections, &Writer::section)));
  }

  std::string_view header() const {
    return {reinterpret_cast<const char*>(builder_.GetBufferPointer()), builder_.GetSize()};
  }
  Envelope envelope() const { return {header(), weights_}; }

 private:
  template <class Items, class Table, class Item>
  flatbuffers::Offset<Tables<Table>> tables(const Items& items,
                                            flatbuffers::Offset<Table> (Writer::*write)(Item)) {
    std::vector<flatbuffers::Offset<Table>> offsets;
    for (const auto& item : items) offsets.push_back((this->*write)(item));
    return builder_.CreateVector(offsets);
  }

  flatbuffers::Offset<stored::Tensor> tensor(const Tensor& tensor) {
    require_intact(tensor);
    const i64 offset = weight_bytes_;
    weight_bytes_ += round_up(std::ssize(weights_.emplace_back(as_text(tensor))), kFileAlignment);
    return stored::CreateTensorDirect(builder_, std::string(name_of(tensor.dtype())).c_str(), &tensor.shape(),
                                      offset);
  }

  flatbuffers::Offset<stored::Range> range(const Ranges::value_type& entry) {
    const auto& [input, range] = entry;
    return stored::CreateRangeDirect(builder_, input.c_str(), &range.min, &range.opt, &range.max);
  }

  flatbuffers::Offset<stored::Profile> profile(const Profile& profile) {
    const auto shapes = tables(profile.shapes, &Writer::range);
    return stored::CreateProfile(builder_, shapes, tables(profile.values, &Writer::range));
  }

  flatbuffers::Offset<stored::Pair> pair(const Pairs::value_type& entry) {
    const auto name = builder_.CreateString(entry.first);
    return stored::CreatePair(builder_, name, builder_.CreateString(entry.second));
  }

  flatbuffers::Offset<stored::Choice> choice(
      const std::pair<const std::string, std::vector<std::string>>& entry) {
    const auto region = builder_.CreateString(entry.first);
    return stored::CreateChoice(builder_, region, builder_.CreateVectorOfStrings(entry.second));
  }

  flatbuffers::Offset<stored::Section> section(const compiler::TargetSection& section) {
    const auto target = builder_.CreateString(section.target);
    const auto choices = tables(section.choices, &Writer::choice);
    return stored::CreateSection(builder_, target, choices, tables(section.binaries, &Writer::pair));
  }

  flatbuffers::FlatBufferBuilder builder_;
  std::vector<Tensor> tensors_;
  std::vector<std::string_view> weights_;
  i64 weight_bytes_ = 0;
};

// The verifier does not check that a vector's elements are aligned.
Extents read(const flatbuffers::Vector<i64>& stored) {
  Extents extents(stored.size());
  std::copy_n(stored.Data(), extents.size() * sizeof(i64), reinterpret_cast<u8*>(extents.data()));
  return extents;
}

Pairs read(const Tables<stored::Pair>& stored) {
  Pairs pairs;
  for (const stored::Pair* pair : stored) pairs.emplace(pair->name()->str(), pair->value()->str());
  return pairs;
}

Ranges read(const Tables<stored::Range>& stored) {
  Ranges ranges;
  for (const stored::Range* range : stored) {
    ranges.emplace(range->input()->str(),
                   ExtentRange{read(*range->min()), read(*range->opt()), read(*range->max())});
  }
  return ranges;
}

compiler::TargetSection read(const stored::Section& stored) {
  compiler::TargetSection section{.target = stored.target()->str(), .binaries = read(*stored.binaries())};
  for (const stored::Choice* choice : *stored.choices()) {
    std::vector<std::string>& winners = section.choices[choice->region()->str()];
    for (const flatbuffers::String* winner : *choice->winners()) winners.push_back(winner->str());
  }
  return section;
}

std::vector<compiler::TargetSection> read(const Tables<stored::Section>& stored) {
  std::vector<compiler::TargetSection> sections;
  for (const stored::Section* section : stored) sections.push_back(read(*section));
  return sections;
}

template <class Table>
const Table& verified(std::string_view header) {
  const auto* bytes = reinterpret_cast<const u8*>(header.data());
  require(header.size() < FLATBUFFERS_MAX_BUFFER_SIZE, "its header is too large");
  require(flatbuffers::Verifier(bytes, header.size()).VerifyBuffer<Table>(), "its header is malformed");
  return *flatbuffers::GetRoot<Table>(bytes);
}

Tensor read(const stored::Tensor& stored, std::string_view weights, const std::shared_ptr<void>& file) {
  const std::optional<DType> dtype = dtype_named(stored.dtype()->string_view());
  require(dtype.has_value(), "a weight has an unknown type");
  const Extents shape = read(*stored.shape());
  const u64 offset = stored.offset();
  require(offset % kFileAlignment == 0 && offset <= weights.size() &&
              Tensor(*dtype, shape, nullptr).bytes() <= weights.size() - offset,
          "a weight lies outside it");
  // Only large weights stay in a mapped file: the host reads small ones at any time.
  constexpr std::size_t kLeastMappedBytes = 256 << 10;
  const Tensor tensor(*dtype, shape, std::shared_ptr<void>(file, const_cast<char*>(weights.data()) + offset));
  return tensor.bytes() < kLeastMappedBytes ? detached(tensor) : tensor;
}

EngineContents read(const Envelope::Contents& parts, const std::shared_ptr<void>& file) {
  const auto& engine = verified<stored::Engine>(parts.header);
  EngineContents contents{
      .name = engine.name()->str(), .settings = read(*engine.settings()), .knobs = read(*engine.knobs())};
  std::vector<Tensor> tensors;
  for (const stored::Tensor* tensor : *engine.tensors())
    tensors.push_back(read(*tensor, parts.weights, file));
  if (engine.graph()) {
    contents.graph = std::make_shared<Graph>(parse_graph(engine.graph()->string_view(), tensors));
  } else {
    require(engine.network() != nullptr, "it holds no network");
    contents.deferred = {engine.network()->str(), std::move(tensors)};
  }
  for (const stored::Profile* profile : *engine.profiles()) {
    contents.profiles.push_back({read(*profile->shapes()), read(*profile->values())});
  }
  contents.sections = read(*engine.sections());
  return contents;
}

}  // namespace

void write_engine_file(const EngineContents& contents, const std::filesystem::path& path) {
  write_file(path, Writer(contents).envelope().pieces());
}

Tensor serialize_engine(const EngineContents& contents) {
  const Writer writer(contents);
  const Envelope envelope = writer.envelope();
  Tensor bytes(DType::U8, {envelope.size()});
  char* next = static_cast<char*>(bytes.data());
  for (const std::string_view piece : envelope.pieces()) next = std::ranges::copy(piece, next).out;
  return bytes;
}

EngineContents parse_engine(const Tensor& bytes, std::string_view source) {
  const Envelope::Contents parts = Envelope::open(as_text(bytes), source);
  try {
    return read(parts, bytes.storage());
  } catch (const Error& error) {
    fail_as_damaged(source, error.cause());
  }
}

std::string serialize_sections(const std::vector<compiler::TargetSection>& sections) {
  return std::string(Writer(sections).header());
}

std::vector<compiler::TargetSection> parse_sections(const std::string& bytes) {
  return read(*verified<stored::Sections>(bytes).sections());
}

bool looks_like_engine(std::string_view bytes) { return bytes.starts_with(kEngineMagic); }

}  // namespace kiln::runtime
