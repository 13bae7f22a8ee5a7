// Takes the passes that follow the first out of a request, each with all its options.
#pragma once

#include "request/request.h"

namespace tandem {

void clear_detailer(Request& request);
void clear_redraw(Request& request);
/// Those two, the hires pass and upscaling.
Request without_later_passes(Request request);

}  // namespace tandem
