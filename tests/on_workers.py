"""What Dask's workers unpickle. It is apart from the tests, whose imports take seconds."""

import os
import signal

import pylca


class Counted(pylca.LCA):
    """Notes each process in which it is unpickled."""

    def __getstate__(self):
        return super().__getstate__(), self.log

    def __setstate__(self, state):
        super().__setstate__(state[0])
        self.log = state[1]
        with open(self.log, "a") as log:
            print(os.getpid(), file=log)


def die_once(block, marker):
    if not marker.exists():
        marker.touch()
        os.kill(os.getpid(), signal.SIGKILL)
    return block
