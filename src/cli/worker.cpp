#include "cli/commands.h"
#include "cli/interrupt.h"
#include "cli/worker_setup.h"

namespace tandem::cli {

void worker(const Arguments& arguments) {
  Request paths = arguments.request;
  const WorkerOptions options = set_up_work(arguments, paths);
  if (!options.valkey) throw InputError("--queue is missing; give the server's, such as valkey://192.168.1.10");
  if (arguments.has_no_devices()) throw InputError("--devices none is for a server; a worker needs a device");
  catch_interrupts();
  run_worker(options, interrupted, exit_soon);
}

}  // namespace tandem::cli
