"""A worker that `tune` starts. Its job comes on standard input."""

import os
import pickle
import signal
import sys

from wsms_keras import runtime
from wsms_keras.errors import InputError, JobError
from wsms_keras.tuning import parallel


def main() -> None:
    runtime.take_over_process()
    job = pickle.load(sys.stdin.buffer)
    try:
        if parallel.has_chief(job):
            parallel.run_worker(job, os.environ[parallel.ID])
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except (InputError, JobError, OSError) as error:
        sys.exit(f"Error: {error}")


if __name__ == "__main__":
    main()
