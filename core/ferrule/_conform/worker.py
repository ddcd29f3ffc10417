"""The worker process, which loads the plugin. It answers the supervisor's requests."""

import faulthandler
import sys
import traceback
from typing import Any

import numpy as np

from ferrule._base.errors import FerruleError, UnknownDeviceError
from ferrule._conform.case import ConformanceError, DeclinedError, NotApplicableError, Result
from ferrule._conform.suite import Suite
from ferrule._kit.child import connect_to_parent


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
    requests, reply = connect_to_parent()
    np.seterr(all="ignore")
    server, timeout = _Server(), float(sys.argv[1])
    reply(None)
    for request in requests:
        # If the supervisor is killed while the plugin hangs, this process must still end.
        faulthandler.dump_traceback_later(timeout, exit=True)
        reply(server.answer(*request))
        faulthandler.cancel_dump_traceback_later()


if __name__ == "__main__":
    main()
