#include "support/expect.h"
