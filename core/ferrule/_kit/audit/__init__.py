"""Checks a plugin's wheel, for any platform, and runs nothing that is in it."""

from importlib.util import find_spec

from ferrule._errors import missing_extra

if not all(map(find_spec, ("lief", "packaging"))):
    raise missing_extra("kit", "auditing a wheel")

from ferrule._kit.audit.checks import audit_wheel
from ferrule._kit.audit.report import CHECKS, Report

__all__ = ["CHECKS", "Report", "audit_wheel"]
