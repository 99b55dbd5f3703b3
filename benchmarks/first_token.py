"""Run as a program: loads a model and generates once. Prints the seconds to the first token, and the peak memory."""

import json
import re
import sys
import time
from pathlib import Path

import torch

from pypto_gym import models
from pypto_gym.models._timing import generate_greedily

if __name__ == "__main__":
    task = json.loads(sys.argv[1])
    model = models.load(task["source"], dtype=getattr(torch, task["dtype"]), trust_remote_code=task["trust"])
    start = time.perf_counter()
    if task["patches"]:
        models.patch(model, weights=task["weights"])
    patching = time.perf_counter() - start
    first = generate_greedily(model, task["new_tokens"], input_ids=torch.tensor(task["ids"])).first_seconds
    # Unlike getrusage's, this peak is not inherited from the parent.
    (kibibytes,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    print(patching + first, int(kibibytes) * 1024)
