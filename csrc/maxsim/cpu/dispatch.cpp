#include "maxsim/cpu.h"
#include "maxsim/cpu/kernels.h"

namespace ordinal_ext::maxsim {

void forward_on_cpu(const ForwardParams& params, const Threads& threads) {
  OX_DISPATCH(forward(params, CorpusIndex(params.documents), threads));
}

void backward_on_cpu(const BackwardParams& params, const Threads& threads) {
  OX_DISPATCH(backward(params, CorpusIndex(params.documents), threads));
}

}  // namespace ordinal_ext::maxsim
