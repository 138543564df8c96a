"""One side of `corruptions.py`: PACKAGE PHOTOS.npy NAME... It needs only NumPy, OpenCV and that package."""

import json
import sys
import time
from importlib import import_module

import cv2
import numpy as np

package, file, *names = sys.argv[1:]
library, photos = import_module(package).corrupt, np.load(file)
cv2.setNumThreads(1)


def corrupt(photo, name, severity, seed):
    if package == "fieldsight":
        return library(photo, name, severity, seed)
    return library(photo, corruption_name=name, severity=severity)


results = {}
for name in names:
    times, errors = np.zeros((2, 5, len(photos)))
    for level in range(5):
        corrupt(photos[0], name, level + 1, 0)  # compiles, or builds a table
        for place, photo in enumerate(photos):
            start = time.perf_counter()
            changed = corrupt(photo, name, level + 1, place)
            times[level, place] = time.perf_counter() - start
            errors[level, place] = np.sqrt(np.mean((changed - photo.astype(float)) ** 2))
    results[name] = {"ms": 1000 * np.median(times, axis=1).mean(), "error": errors.mean(axis=1).tolist()}
print(json.dumps(results))
