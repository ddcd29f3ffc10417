"""Checks a plugin's wheel, for any platform, and runs nothing that is in it."""

from importlib.util import find_spec

from ferrule._errors import MissingExtraError

if not all(map(find_spec, ("lief", "packaging"))):
    raise MissingExtraError("auditing a wheel needs the kit extra: pip install 'ferrule[kit]'")

from ferrule._kit.audit.checks import audit_wheel
from ferrule._kit.audit.report import CHECKS, Report

__all__ = ["CHECKS", "Report", "audit_wheel"]
