import hashlib
import sys

from sim.cuda_api import Cuda
from sim.probes import copies, launches, matrix, scalar

cuda = Cuda(sys.argv[1])
for family in (scalar, matrix, copies, launches):
    for name, data in family.run(cuda):
        whole = "--whole" in sys.argv
        print(data.hex() if whole else hashlib.sha256(data).hexdigest()[:12], name, flush=True)
