// Lowers a convolution or a pool, together with those after it that can run in the same strips.
#include <optional>
#include <vector>

#include "executor/lower/conv/convolution.h"
#include "executor/lower/conv/families.h"
#include "executor/lower/conv/pooling.h"
#include "executor/lower/conv/strips.h"

namespace graphweld {
namespace {

// The layers of one step.
class Chain {
 public:
  Chain(Lowering& lowering, const Node& first) : lowering_(lowering), first_(first) {}

  bool Start() {
    if (const std::optional<Pooling> pooling = MatchPooling(first_)) {
      input_ = ReadPixels(lowering_, *first_.input(0));
      Add(*pooling, first_);
      return true;
    }
    std::optional<Convolution> convolution = MatchConvolution(lowering_, first_);
    if (!convolution) return false;
    Absorb(*convolution);
    Algorithm algorithm = Algorithm::kGemm;
    if (WantsStaging(*convolution)) {
      Stage(MakeStagingLayer(lowering_, *convolution));
      convolution = AfterStaging(*convolution);
    } else {
      input_ = ReadPixels(lowering_, *convolution->input);
      algorithm = ChooseAlgorithm(lowering_, *convolution);
    }
    Add(*convolution, algorithm);
    return true;
  }

  // Takes the reader of the last layer's result, if that then need not go through memory.
  bool Extend() {
    const Node* reader = lowering_.SoleReader(*result_);
    if (reader == nullptr || closed_ || !WantsStrips(layers_.back()->shape(), lowering_.threads()))
      return false;
    if (const std::optional<Pooling> pooling = MatchPooling(*reader)) {
      if (pooling->shape.window.height.output < 2 * lowering_.threads()) return false;
      lowering_.Absorb(*reader);
      Add(*pooling, *reader);
      return true;
    }
    const std::optional<Convolution> convolution = MatchConvolution(lowering_, *reader);
    if (!convolution || convolution->input != result_ || !Joins(*convolution)) return false;
    Absorb(*convolution);
    Add(*convolution, AlgorithmsFor(*convolution, lowering_.target()).front());
    return true;
  }

  void Emit() {
    const Pixels output = WritePixels(lowering_, *result_);
    layers_.size() == 1 ? EmitLayer(lowering_, layers_.front(), input_, output)
                        : EmitStrips(lowering_, layers_, input_, output);
  }

 private:
  static bool RunsInBands(Algorithm algorithm) {
    return algorithm != Algorithm::kWinograd2 && algorithm != Algorithm::kWinograd4;
  }

  // Every strip reads all the chain's weights, so they must stay in L2 too.
  bool WeightsFit(int64_t more) const { return weight_bytes_ + more <= kernels::Level2CacheBytes() / 4; }

  bool Joins(const Convolution& convolution) const {
    return convolution.weights && WeightsFit(convolution.weights.data.byte_size()) &&
           RunsInBands(AlgorithmsFor(convolution, lowering_.target()).front()) &&
           convolution.shape.window.height.output >= 2 * lowering_.threads();
  }

  void Stage(const LayerPointer& staging) {
    if (WantsStrips(staging->shape(), lowering_.threads())) {
      layers_.push_back(staging);
    } else {
      input_ = TemporaryOutput(lowering_, staging->shape());
      EmitLayer(lowering_, staging, Pixels(), input_);
    }
  }

  void Absorb(const Convolution& convolution) {
    for (const Node* node : convolution.nodes) {
      if (node != &first_) lowering_.Absorb(*node);
    }
    convolution.epilogue.Absorb(lowering_);
  }

  void Add(const Convolution& convolution, Algorithm algorithm) {
    layers_.push_back(MakeLayer(lowering_, convolution, algorithm));
    result_ = convolution.epilogue.result.value;
    if (convolution.weights) weight_bytes_ += convolution.weights.data.byte_size();
    closed_ = !RunsInBands(algorithm) || !WeightsFit(0);
  }

  void Add(const Pooling& pooling, const Node& node) {
    layers_.push_back(MakePoolingLayer(lowering_, pooling));
    result_ = node.output();
  }

  Lowering& lowering_;
  const Node& first_;
  Pixels input_;  // Empty when the first layer reads for itself.
  std::vector<LayerPointer> layers_;
  const Value* result_ = nullptr;
  int64_t weight_bytes_ = 0;
  bool closed_ = false;
};

}  // namespace

bool LowerWindows(Lowering& lowering, const Node& node) {
  Chain chain(lowering, node);
  if (!chain.Start()) return false;
  while (chain.Extend()) {
  }
  chain.Emit();
  return true;
}

}  // namespace graphweld
