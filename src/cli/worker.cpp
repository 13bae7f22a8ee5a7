#include "cli/commands.h"
#include "cli/interrupt.h"
#include "cli/working.h"

namespace tandem::cli {

void worker(const Arguments& arguments) {
  Request paths = arguments.request;
  const WorkerOptions options = set_up_work(arguments, paths);
  if (!options.valkey) throw InputError("--queue is missing; give the server's, such as valkey://192.168.1.10");
  catch_interrupts();
  run_worker(options, interrupted, exit_soon);
}

}  // namespace tandem::cli
