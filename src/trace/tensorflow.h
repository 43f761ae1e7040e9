#pragma once

#include "trace/events.h"

namespace cliffless::trace {

// A timeline lists a GPU's work under up to three rows. This keeps each piece once, as device work.
void find_tensorflow_device_work(Events& events);

}  // namespace cliffless::trace
