"""Checks a plugin's wheel, for any platform, and runs nothing that is in it."""

from ferrule._base.errors import require_extra

require_extra("kit", "auditing a wheel", "lief", "packaging")

from ferrule._kit.audit.checks import audit_wheel  # noqa: E402
from ferrule._kit.audit.report import CHECKS, Report  # noqa: E402

__all__ = ["CHECKS", "Report", "audit_wheel"]
