#include "executor/lower/conv/convolution.h"
#include "executor/prepare/stored_weights.h"
#include "kernels/conv/grouped.h"
#include "support/text.h"

namespace graphweld {
namespace {

class GroupedLayer : public ImageLayer {
 public:
  GroupedLayer(Lowering& lowering, const Convolution& convolution)
      : ImageLayer(convolution.shape, convolution.Name("grouped")),
        kernels_(kernels::GroupedKernelsFor(lowering.target())),
        groups_(convolution.GroupSizes()),
        epilogue_(lowering, convolution.epilogue) {
    const kernels::Window& window = shape().window;
    const auto pack = [&](const Tensor& filters, std::byte* packed) {
      kernels_.pack(Widened(filters).values<float>().data(), window, groups_,
                    reinterpret_cast<float*>(packed));
    };
    const int64_t bytes = kernels_.packed_size(window, groups_) * int64_t{sizeof(float)};
    packed_ = reinterpret_cast<const float*>(
        convolution.weights.Pack(lowering, StrCat("bundles of ", groups_.count, " groups"), bytes, pack));
  }

  void RunBand(const Band& band, int) const override {
    kernels_.convolve(band.images, groups_, packed_, epilogue_.From(FirstPixel(band)));
  }

 private:
  const kernels::GroupedKernels& kernels_;
  kernels::Groups groups_;
  EpilogueOperands epilogue_;
  const float* packed_;
};

}  // namespace

LayerPointer MakeGroupedLayer(Lowering& lowering, const Convolution& convolution) {
  return std::make_shared<GroupedLayer>(lowering, convolution);
}

}  // namespace graphweld
