"""Arrays that many cases share."""

import numpy as np
import torch
from frontends.coreml.packages import floats

X = floats(2, 3, 4)
Y = floats(3, 1, seed=1)
IMAGE = floats(2, 4, 7, 6)
UNIT = floats(2, 5, low=-0.9, high=0.9)
POSITIVE = floats(2, 5, low=0.1, high=3)
TINY = np.array([1e-12, 3e-12, 1e-4], np.float32)
WHOLE = np.array([-7, 7, -7, 7, 0], np.int32)
DIVISOR = np.array([2, 2, -2, -2, 3], np.int32)
T = torch.from_numpy


def i32(*values):
    return np.array(values, np.int32)
