"""The gate's two operations on a checkout: check it, and record its snapshot."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from .compare import incompatibilities
from .model import MAIN_HEADER, Finding, InputError
from .reader import read_surface
from .rules import broken_rules
from .snapshot import Snapshot, load_snapshots, save_snapshot

INCLUDE_DIR = Path("extension_api/include")
SNAPSHOT_DIR = Path("extension_api/abi")

# The clang triples that new snapshots record. Each snapshot is checked for the ones that it has.
TARGETS = (
    "x86_64-unknown-linux-gnu",
    "aarch64-unknown-linux-gnu",
    "x86_64-apple-macos",
    "arm64-apple-macos",
    "x86_64-pc-windows-msvc",
    "x86_64-pc-windows-gnu",
)


class Gate:
    def __init__(self, root: Path) -> None:
        self._include_dir = (root / INCLUDE_DIR).resolve()
        self._snapshot_dir = root / SNAPSHOT_DIR
        surfaces = {target: read_surface(self._include_dir, target) for target in TARGETS}
        self.current = Snapshot(surfaces[TARGETS[0]].version, draft=True, surfaces=surfaces)
        self.snapshots = load_snapshots(self._snapshot_dir)

    def check(self) -> list[Finding]:
        if not self.snapshots:
            raise InputError(f"{self._snapshot_dir} holds no snapshot; write one with --update")
        return self._findings(self.snapshots)

    def update(self) -> list[Finding]:
        """Writes the draft for the headers' version, unless there are findings."""
        version = self.current.version
        if any(each.version == version and not each.draft for each in self.snapshots):
            message = f"ABI {version} is frozen; raise FR_ABI_MINOR to start a new draft"
            return [Finding(MAIN_HEADER, 0, message)]
        findings = self._findings([each for each in self.snapshots if each.version != version])
        if not findings:
            save_snapshot(self.current, self._snapshot_dir)
        return findings

    def _findings(self, snapshots: list[Snapshot]) -> list[Finding]:
        surfaces = self.current.surfaces
        findings = _merged(
            {target: broken_rules(each, self._include_dir) for target, each in surfaces.items()}
        )
        for snapshot in snapshots:
            findings += self._findings_against(snapshot)
        return findings

    def _findings_against(self, snapshot: Snapshot) -> list[Finding]:
        if unknown := [target for target in snapshot.surfaces if target not in TARGETS]:
            raise InputError(f"{snapshot.file_name} records the unknown target {unknown[0]}")
        by_target = {
            target: incompatibilities(recorded, self.current.surfaces[target])
            for target, recorded in snapshot.surfaces.items()
        }
        return [_noted(each, f"ABI {snapshot.version}") for each in _merged(by_target)]


def _merged(by_target: Mapping[str, Iterable[Finding]]) -> list[Finding]:
    """Deduplicate findings. One that holds for only some targets names them."""
    targets_of: dict[Finding, list[str]] = {}
    for target, findings in by_target.items():
        for finding in dict.fromkeys(findings):
            targets_of.setdefault(finding, []).append(target)
    return [
        finding if len(targets) == len(by_target) else _noted(finding, ", ".join(targets))
        for finding, targets in targets_of.items()
    ]


def _noted(finding: Finding, note: str) -> Finding:
    return replace(finding, message=f"{finding.message} [{note}]")
