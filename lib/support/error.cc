#include "support/error.h"

namespace graphweld {

void ThrowError(ErrorKind kind, std::initializer_list<std::string_view> pieces) {
  throw Error(kind, JoinPieces(pieces));
}

}  // namespace graphweld
