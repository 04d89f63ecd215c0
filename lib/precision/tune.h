#pragma once
#include <cstdlib>
inline double Tune(const char* name, double otherwise) {
  const char* text = std::getenv(name);
  return text ? std::atof(text) : otherwise;
}
