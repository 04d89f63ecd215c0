// Decides which layers get more bits than were asked for.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "precision/structure/layers.h"

namespace graphweld::precision {

// The precision that a layer gets unless there is a reason for more.
Precision UsualPrecision(const Layer& layer, Precision asked);

struct LayerCost {
  double cost = 0;  // A squared relative error in the outputs. Those of different layers add up.
  double work = 0;  // Multiplications.
};

class Allocation {
 public:
  // The costs are those of the layers in their present precisions.
  Allocation(std::span<Layer> layers, std::vector<LayerCost> costs, const PrecisionOptions& options);

  // Raises the few layers that cost far more than their share, as far as the size and speed of the precision
  // allow.
  void Balance();

  // Raises the layers that cost most for their price, until about `share` of the cost is left. Each call
  // raises more layers than the one before at least. Returns false, raising none, if no lowered layer would
  // be left.
  bool CutCostTo(double share);

 private:
  void Raise(size_t layer, std::string reason);
  double TotalCost() const;
  std::vector<size_t> CostliestFirst(Precision precision, const std::vector<double>& prices) const;
  void BalanceFourBits();
  void BalanceActivations();
  // Raises the first few candidates: as many as are worth running `slowdown` times as long.
  void RaiseWhatPays(std::span<const size_t> candidates, double slowdown);
  void BalanceByteWeights();

  std::span<Layer> layers_;
  std::vector<LayerCost> costs_;
  const PrecisionOptions& options_;
  std::vector<double> work_shares_, weight_shares_;
  int least_raised_ = 0;
};

}  // namespace graphweld::precision
