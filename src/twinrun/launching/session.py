"""A folder of launches, and the stages asked of it.

Launches are known by stage name and index. One that has finished is replayed from the journal, so
a caller that asks the same questions in the same order resumes without knowing it.
"""

import dataclasses
import os
import shlex
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

import xxhash

from twinrun.base.atomic import working_folder
from twinrun.base.errors import TwinrunError
from twinrun.comparison.compare import compare_collections
from twinrun.contract import Criteria
from twinrun.launching.journal import Journal
from twinrun.launching.launch import Launch
from twinrun.launching.options import LaunchOptions
from twinrun.launching.outputs import collect_outputs
from twinrun.launching.scheduler import Scheduler
from twinrun.launching.spec import StageSpec, digest_of
from twinrun.launching.stage import StageBuilder, StageResult
from twinrun.probe.variables import numeric_variables
from twinrun.report.document import Report

DEFAULT_PARENT = Path("twinrun-runs")


class Session:
    def __init__(
        self,
        root: Path,
        scheduler: Scheduler,
        criteria: Criteria,
        options: LaunchOptions,
        edition: int,
    ) -> None:
        self.root = root
        self.edition = edition
        self._scheduler = scheduler
        self._criteria = dataclasses.replace(criteria, equal_nan=True)
        self._options = options
        self._stages: dict[str, StageBuilder] = {}

    def run_stage(self, spec: StageSpec, count: int, *, stop_early: bool = False) -> StageResult:
        """Launch until the stage has `count` launches, and judge them. Ask again to raise it.

        It ends at a launch that cannot be judged, and with `stop_early` at one that disagrees.
        """
        controls = tuple(control.in_edition(self.edition) for control in spec.controls)
        spec = dataclasses.replace(spec, controls=controls)
        stage = self._stages.get(spec.name)
        if stage is None or len(stage.launches) > count:
            stage = StageBuilder(spec, self.root, self._criteria, self._options)
            self._stages[spec.name] = stage
        with closing(self._scheduler.launches(spec, count)) as launches:
            while not stage.is_over(stop_early) and (launch := next(launches, None)):
                if launch.index == len(stage.launches):
                    stage.add(launch)
        return stage.result()

    @property
    def warnings(self) -> list[str]:
        """What a resume would otherwise hide: a crash, or a pass that rests on old launches."""
        warnings = [
            f"{name} {launch.failure}, and a resume launched it again"
            for name, launch in self._scheduler.superseded.items()
        ]
        used = [launch for stage in self._stages.values() for launch in stage.launches]
        ended = self._scheduler.ended
        results = [launch for launch in used if not launch.failure]
        if not ended or (results and not any(launch in ended for launch in results)):
            warnings.append(
                f"{'no new launch gave a result' if ended else 'nothing was launched'}: this is "
                f"what the launches already in {self.root} gave. "
                "After a change to modules, weights or data, give a new --dir"
            )
        return warnings

    def compare(self, baseline: Launch, candidate: Launch) -> Report:
        """Any two launches that gave a result, of one stage or of two."""
        sides = collect_outputs(baseline, self._options), collect_outputs(candidate, self._options)
        return compare_collections(*sides, self._criteria)


@contextmanager
def open_session(
    purpose: str,
    command: Sequence[str],
    criteria: Criteria,
    options: LaunchOptions,
    *,
    frozen: Mapping[str, object] | None = None,
) -> Iterator[Session]:
    """Lock `options.dir` for one of twinrun's commands, named by `purpose`.

    A resume is refused if the command, the contract or anything in `frozen` has changed. The keys
    of `frozen` name its values in that message: `{"the plan": plan}`.
    """
    if (home := working_folder()) is None:
        raise TwinrunError("the working folder was deleted. Change to one that exists.")
    if criteria.contract.maps and purpose != "locate":
        raise TwinrunError(
            f"{purpose} compares a job with itself, so its rows pair as they are named. "
            "Give a contract without [[map]]."
        )
    folder = options.dir or DEFAULT_PARENT / _new_name(purpose)
    root = Path(os.path.abspath(folder))
    for source in options.collect:
        if root.resolve().is_relative_to(source.resolve()) or source.is_relative_to(root):
            raise TwinrunError(
                f"--collect {source} and the launches' own folder, {folder}, overlap. "
                "Collect a narrower path, or give a --dir elsewhere."
            )
    parts = {"the twinrun command": purpose, **_identity(command, criteria, options)}
    fingerprint = {name: digest_of(value) for name, value in {**parts, **(frozen or {})}.items()}
    with (
        closing(Journal(root, fingerprint)) as journal,
        closing(Scheduler(root, journal, options)) as scheduler,
    ):
        done = sum(bool(each.result) and not each.abandoned for each in journal.attempts.values())
        if journal.attempts:
            options.announce(f"resuming in {folder}; finished launches: {done}")
        else:
            options.announce(f"launching in {folder}")
        try:
            yield Session(root, scheduler, criteria, options, journal.edition)
        except KeyboardInterrupt:
            options.announce(
                f"to resume, run the same command with --dir {shlex.quote(str(folder))}"
            )
            raise
        except (OSError, TwinrunError):
            _require_folders(home, folder, journal)
            raise
        _require_folders(home, folder, journal)


def _require_folders(home: str, folder: Path, journal: Journal) -> None:
    """When one has gone, that is the cause, whatever failed first."""
    if working_folder() is None:
        raise TwinrunError(
            f"the working folder {home} was deleted while launches ran. "
            "Restore it, change to it again, and run the same command."
        ) from None
    if journal.is_deleted:
        raise TwinrunError(
            f"{folder} was deleted while launches ran, and their results with it. "
            "Run the same command to start again."
        ) from None


def _new_name(purpose: str) -> str:
    return f"{time.strftime('%Y%m%d-%H%M%S')}-{purpose}-{os.urandom(2).hex()}"


def _identity(
    command: Sequence[str], criteria: Criteria, options: LaunchOptions
) -> dict[str, object]:
    """Whatever would make old launches answer another question than the one now asked."""
    selection = [criteria.include, criteria.exclude, criteria.allow_dtype_change]
    switches = {"--stdout": options.stdout, "--shuffle-listings": options.shuffle_listings}
    return {
        "the command": [*options.wrapper, *command],
        "the contract": criteria.contract.sha256,
        "the choice of outputs": [selection, options.collect, options.outputs, options.manifest],
        "the working directory": os.getcwd(),
        "the launcher or its resources": [options.launcher, options.gpus, options.cpus],
        "--env": dict(options.env),
        "--warm-caches": options.warm_caches,
        # Left out when off, as they are in journals from before these options.
        **{option: True for option, given in switches.items() if given},
        **{f"${name}": value for name, value in numeric_variables(os.environ).items()},
        **{word: _script_digest(word) for word in command if word.endswith((".py", ".sh"))},
    }


def _script_digest(word: str) -> str | None:
    readable = os.path.isfile(word) and os.access(word, os.R_OK)
    return xxhash.xxh3_128_hexdigest(Path(word).read_bytes()) if readable else None
