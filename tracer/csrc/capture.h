#pragma once
#include <stdatomic.h>

// How many captures have begun and not ended. While there is none, no stream is asked about one.
extern atomic_int open_captures;
