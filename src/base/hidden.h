#pragma once

// For a private nested type, which would otherwise be exported with its class.
#define CLIFFLESS_HIDDEN __attribute__((visibility("hidden")))
