#include "program.h"

int main(int argc, char** argv) { graphweld::RunProgram(argc, argv); }
