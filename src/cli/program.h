// The command line: its commands and options, and the one place where an error becomes an exit status.
#pragma once

namespace tandem::cli {

int run(int argc, char** argv);

}  // namespace tandem::cli
