"""Damages a probe's PTX at random, and runs each copy in a child process."""

import os
import random
import re
import signal
from ctypes import c_char

from sim.cuda_api import CudaError
from sim.probes.harness import SHARED_BYTES, THREADS

OUTCOMES = {0: "ran", 2: "stopped", 3: "refused", -signal.SIGALRM: "endless"}


def damage(ptx: str, generator: random.Random) -> str:
    tokens = re.findall(r"[\w%:]+|\s+|.", ptx)
    numbers = ["0", "-1", "3", "256", "65536", "0x7fffffff", "0xffffffffffffffff"]
    for _ in range(generator.randint(1, 2)):
        at = generator.randrange(len(tokens))
        tokens[at] = generator.choice(["", generator.choice(tokens), generator.choice(numbers)])
    return "".join(tokens)


def survey(cuda, ptx: str, count: int) -> None:
    """Prints how each copy ended: an outcome's name, or an unexpected exit status."""
    arguments = [(c_char * 128)(), cuda.upload(bytes(SHARED_BYTES)), cuda.upload(bytes(65536))]
    for seed in range(count):
        if os.fork() == 0:
            signal.alarm(1)
            try:
                kernel = cuda.kernel(damage(ptx, random.Random(seed)), "probe")
                cuda.launch(kernel, [1], THREADS, arguments)
            except CudaError:
                os._exit(3)
            os._exit(0)
        status = os.waitstatus_to_exitcode(os.wait()[1])
        print(OUTCOMES.get(status, f"{status}@{seed}"), flush=True)
