"""The process that holds the plugin. It reads requests and writes replies, a line of JSON each."""

import faulthandler
import json
import os
import sys
import traceback
from typing import Any

import numpy as np

from ferrule._conform.case import ConformanceError, DeclinedError, NotApplicableError, Result
from ferrule._conform.suite import Suite
from ferrule._errors import FerruleError, UnknownDeviceError


class _Server:
    suite: Suite

    def load(self, device: str) -> Result:
        self.suite = Suite(device)
        return Result("passed")

    def list(self, *ops: str) -> Any:
        return self.suite.inventory([*ops])._asdict()

    def run(self, case_id: str) -> Result:
        self.suite.run(case_id)
        return Result("passed")

    def answer(self, verb: str, *arguments: str) -> Any:
        try:
            return getattr(self, verb)(*arguments)
        except ConformanceError as error:
            return Result("failed", error.detail, error.fault)
        except DeclinedError as error:
            return Result("declined", str(error))
        except (NotApplicableError, UnknownDeviceError) as error:
            return Result("skipped", str(error))
        except FerruleError as error:
            return Result("failed", f"{type(error).__name__}: {error}", "error")
        except Exception:
            return Result("failed", traceback.format_exc(), "error")


def main() -> None:
    # What the plugin prints goes to the log, and what it reads is nothing.
    requests = os.fdopen(os.dup(0), encoding="utf-8")
    replies = os.fdopen(os.dup(1), "w", encoding="utf-8")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    np.seterr(all="ignore")
    server, patience = _Server(), float(sys.argv[1])
    print("null", file=replies, flush=True)
    for line in requests:
        # If the supervisor is killed while the plugin hangs, this process must still end.
        faulthandler.dump_traceback_later(patience, exit=True)
        print(json.dumps(server.answer(*json.loads(line))), file=replies, flush=True)
        faulthandler.cancel_dump_traceback_later()


if __name__ == "__main__":
    main()
