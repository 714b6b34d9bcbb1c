#include "linux/run/placement.h"
