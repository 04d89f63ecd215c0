// Whether two model files agree, whatever tools wrote them.
#pragma once

#include <string>

#include "jobs/settings.h"
#include "report/report.h"

namespace graphweld {

struct VerifySettings {
  std::string expected, actual;
  InputSettings inputs;
  MachineSettings machine;
  CheckSettings check;
  ProgressListener on_progress;
};

Report VerifyFiles(const VerifySettings& settings);

}  // namespace graphweld
