"""Two gloo ranks on loopback."""

import os
import subprocess
import sys

RANKS = 2


def torchrun(*arguments):
    options = ["--nproc-per-node", str(RANKS), "--nnodes", "1", "--rdzv-backend", "c10d", "--local-addr", "127.0.0.1"]
    command = [sys.executable, "-m", "torch.distributed.run", *options, "--rdzv-endpoint", "127.0.0.1:0", *arguments]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
    return done
